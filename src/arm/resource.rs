//! One writable resource, and the answers in which it can be found.

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{
    page::Envelope,
    path::ArmPath,
    route::Route,
    types::{Class, SameBodyIn, TypeId},
};

#[derive(Clone)]
pub(crate) struct Resource {
    pub(crate) path: ArmPath,
    pub(crate) kind: TypeId,
}

impl Resource {
    /// The resource that the first `segments` of `path` name.
    fn at(path: &ArmPath, segments: usize) -> Option<Self> {
        let path = ArmPath::parse(path.prefix(segments));
        let kind = path.resource_type().filter(|kind| !kind.is_read_only && path.is_clean())?;
        Some(Self { path, kind })
    }

    /// The resources that `route` names or lies under, outermost first.
    pub(crate) fn along(route: &Route) -> Vec<Self> {
        let path = &route.path;
        // Only the route knows the types that config adds.
        let extra = route.kind.filter(|kind| kind.class == Class::Extra && route.is_resource());
        let known = (2..=path.segments().len()).step_by(2).filter_map(|segments| Self::at(path, segments));
        known.chain(extra.map(|kind| Self { path: path.clone(), kind })).collect()
    }

    /// The resource whose body holds this one's.
    pub(crate) fn embedding_parent(&self) -> Option<Self> {
        self.kind.embedded_at.and_then(|_| Self::at(&self.path, self.path.segments().len() - 2))
    }

    /// Its own path, and those of the lists that hold it.
    pub(crate) fn paths(&self) -> Vec<String> {
        let (path, length) = (&self.path, self.path.segments().len());
        let mut paths = vec![path.as_str().to_owned(), path.prefix(length - 1).to_owned()];
        if let Some(provided) = path.provided().filter(|provided| provided.segments.len() == 2) {
            paths.push(format!("{}/providers/{}/{}", path.prefix(2), provided.namespace, provided.segments[0]));
        }
        if let SameBodyIn::ZoneLists(names) = self.kind.same_body_in {
            paths.extend(names.iter().map(|name| format!("{}/{}", path.prefix(length - 2), name.to_ascii_lowercase())));
        }
        paths
    }

    /// This resource in the answer for `path`: its own, a list's, or its parent's in either form.
    pub(crate) fn find(&self, path: &str, body: &[u8]) -> Option<Value> {
        #[derive(Deserialize)]
        struct Item {
            id: String,
        }
        if path == self.path.as_str() {
            return serde_json::from_slice(body).ok();
        }
        if self.paths().iter().any(|own| own == path) {
            let list: Envelope<Vec<&RawValue>> = serde_json::from_slice(body).ok()?;
            let is_own = |item: &&str| {
                serde_json::from_str(item).is_ok_and(|Item { id }| id.eq_ignore_ascii_case(self.path.as_str()))
            };
            return serde_json::from_str(list.value.into_iter().map(RawValue::get).find(is_own)?).ok();
        }
        let parent = self.embedding_parent()?;
        self.in_version(&parent, &parent.find(path, body)?)
    }

    /// This resource in a version of `holder`, which is itself or its parent.
    pub(crate) fn in_version(&self, holder: &Self, version: &Value) -> Option<Value> {
        if holder.kind == self.kind {
            return Some(version.clone());
        }
        let name = self.path.segments().next_back()?;
        let mut children = version.pointer(self.kind.embedded_at?)?.as_array()?.iter();
        children.find(|child| child["name"].as_str().is_some_and(|own| own.eq_ignore_ascii_case(name))).cloned()
    }
}

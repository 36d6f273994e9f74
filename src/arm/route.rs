//! What a request is, worked out from its method and URL alone.

use http::Method;

use super::{
    digest::Digest,
    effect::Effect,
    operation,
    path::ArmPath,
    query::Query,
    stamp::Stamp,
    types::{METADATA, PROVIDERS, SameBodyIn, TypeId},
};

/// For resource groups and providers.
const RESOURCES_API_VERSION: &str = "2021-04-01";

/// The most sources that one read has: itself, its list, its parent and its parent's list.
pub(crate) const MAX_SOURCES: usize = 4;

#[derive(Debug)]
pub(crate) struct Route {
    pub(crate) path: ArmPath,
    /// The digest of `path`.
    pub(crate) id: Digest,
    /// The digest of its subscription's id.
    pub(crate) subscription: Option<Digest>,
    pub(crate) kind: Option<TypeId>,
    pub(crate) action: Action,
    /// The stamps of the answer to a GET of `path`; none outside the table.
    pub(crate) stamps: Box<[Stamp]>,
    /// The VM and scale set that `path` names or sits under, outermost first.
    pub(crate) tracked: Box<[TrackedResource]>,
    /// Whether `path` names a collection.
    pub(crate) is_list: bool,
    /// Whether the query asks for a later page of a list.
    pub(crate) continues_a_list: bool,
}

#[derive(Debug)]
pub(crate) enum Action {
    /// A GET that may be cached.
    Read(Read),
    /// Any other request that changes nothing.
    Forward,
    /// Polls an operation, which has this effect when it ends.
    Poll(Effect),
    Write(Effect),
}

#[derive(Debug)]
pub(crate) struct Read {
    /// The normalised path and query.
    pub(crate) url: Box<str>,
    /// The URLs whose answers can answer this one: its own, then its list if it has one.
    pub(crate) sources: Box<[Source]>,
    /// Whether a list with this query holds all of its members.
    pub(crate) lists_everything: bool,
    /// Whether the answer's members equal their own GETs.
    pub(crate) may_answer_members: bool,
    list: Option<ListPath>,
}

#[derive(Debug)]
pub(crate) struct Source {
    pub(crate) url: Digest,
    pub(crate) stamps: Box<[Stamp]>,
}

/// A resource of a type that gets tombstones.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TrackedResource {
    pub(crate) collection: Digest,
    pub(crate) id: Digest,
}

/// How to make a list's path from its member's: keep the first `parent_segments`, and the one at `type_segment`.
#[derive(Clone, Copy, Debug)]
struct ListPath {
    parent_segments: usize,
    type_segment: usize,
}

impl Route {
    /// `target` is the path and query as sent, less any poll tag; `tag` is that tag's effect.
    pub(crate) fn new(method: &Method, target: &str, tag: Option<Effect>) -> Self {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let (path, query) = (ArmPath::parse(path), Query::parse(query));
        let kind = path.resource_type().filter(|_| path.is_clean());
        let is_list = path.segments().len() % 2 == 1 && kind.is_none_or(|kind| !kind.is_view);
        let action = if !method.is_safe() {
            Action::Write(Effect::of_write(method, &path))
        } else if let Some(effect) = tag {
            Action::Poll(effect)
        } else if operation::is_poll(&path) {
            let subscription = path.subscription().filter(|_| path.is_clean());
            Action::Poll(subscription.map_or(Effect::Everything, |id| Effect::Subscription(id.into())))
        } else {
            let kind = kind.filter(|_| method == Method::GET && is_storable(&query));
            kind.map_or(Action::Forward, |kind| Action::Read(Read::new(&path, &query, kind, is_list)))
        };
        Self {
            id: Digest::of(&[path.as_str()]),
            subscription: path.subscription().map(|id| Digest::of(&[id])),
            stamps: kind.map(|kind| Stamp::read_by(&path, kind)).unwrap_or_default(),
            tracked: kind.map(|kind| tracked(&path, kind)).unwrap_or_default(),
            continues_a_list: query.continues_a_list(),
            path,
            kind,
            action,
            is_list,
        }
    }

    pub(crate) fn read(&self) -> Option<&Read> {
        match &self.action {
            Action::Read(read) => Some(read),
            _ => None,
        }
    }

    pub(crate) fn is(&self, type_name: &str) -> bool {
        self.kind.is_some_and(|kind| kind.name == type_name)
    }

    pub(crate) fn is_metadata(&self) -> bool {
        self.is(METADATA)
    }

    /// Whether `path` names one resource of the table.
    pub(crate) fn is_resource(&self) -> bool {
        !self.is_list && self.kind.is_some_and(|kind| !kind.is_view && kind.name != PROVIDERS)
    }

    /// The VM or scale set that `path` itself names.
    pub(crate) fn own_tracked(&self) -> Option<TrackedResource> {
        self.tracked.last().copied().filter(|owner| owner.id == self.id)
    }

    /// The request target of what holds the list at `target`: its parent, its group or its provider.
    pub(crate) fn scope_target(&self, target: &str) -> Option<String> {
        let provided = self.path.provided().filter(|_| self.is_list)?;
        let (path, query) = target.split_once('?')?;
        let query = Query::parse(query);
        let is_child = provided.segments.len() > 1 && self.path.group().is_some();
        let (segments, version) = match is_child {
            true => (provided.offset + provided.segments.len() - 1, query.api_version()?),
            // Both a group and a provider are four segments long.
            false => (4, RESOURCES_API_VERSION),
        };
        let scope: String =
            path.trim_start_matches('/').split('/').take(segments).flat_map(|name| ["/", name]).collect();
        Some(format!("{scope}?api-version={}", form_urlencoded::byte_serialize(version.as_bytes()).collect::<String>()))
    }

    /// Whether a 2xx shows that ARM checked the caller's token.
    pub(crate) fn proves_token(&self, method: &Method) -> bool {
        method == Method::GET && self.path.is_clean() && self.path.subscription().is_some()
    }

    /// Roughly the bytes that this route holds.
    pub(crate) fn weight(&self) -> usize {
        let sources = self.read().map_or(0, |read| read.url.len() + read.sources.len() * 96);
        size_of::<Self>() + self.path.as_str().len() + 4 * self.path.segments().len() + sources + 192
    }
}

impl Read {
    fn new(path: &ArmPath, query: &Query, kind: TypeId, is_list: bool) -> Self {
        let canonical = query.canonical();
        let source = |path: &ArmPath| Source {
            url: Digest::of(&[path.as_str(), &canonical]),
            stamps: Stamp::read_by(path, kind),
        };
        let is_plain = query.is_bare() && path.group().is_some();
        let length = path.segments().len();
        let list = match kind.same_body_in {
            _ if is_list || !is_plain => None,
            SameBodyIn::None => None,
            SameBodyIn::List | SameBodyIn::ListAndParent => {
                Some(ListPath { parent_segments: length - 2, type_segment: length - 2 })
            }
            SameBodyIn::ScaleSetList => Some(ListPath { parent_segments: length - 4, type_segment: length - 2 }),
        };
        let mut sources = vec![source(path)];
        if let Some(list) = list {
            sources.push(source(&ArmPath::parse(&list.within(path.as_str()))));
            if kind.same_body_in == SameBodyIn::ListAndParent {
                sources.extend([2, 3].map(|cut| source(&ArmPath::parse(path.prefix(length - cut)))));
            }
        }
        Self {
            url: format!("{}?{canonical}", path.as_str()).into(),
            sources: sources.into(),
            lists_everything: query.lists_everything(),
            may_answer_members: is_plain,
            list,
        }
    }

    pub(crate) fn own(&self) -> &Source {
        &self.sources[0]
    }

    /// The list that can answer this read.
    pub(crate) fn list(&self) -> Option<&Source> {
        self.sources.get(1)
    }

    /// The request target of that list, spelled as the caller spelled `target`.
    pub(crate) fn list_target(&self, target: &str) -> Option<String> {
        let (path, query) = target.split_once('?')?;
        Some(format!("{}?{query}", self.list?.within(path)))
    }
}

impl ListPath {
    fn within(self, member_path: &str) -> String {
        let segments = member_path.trim_start_matches('/').split('/').enumerate();
        let kept = segments.filter(|(at, _)| *at < self.parent_segments || *at == self.type_segment);
        kept.flat_map(|(_, segment)| ["/", segment]).collect()
    }
}

fn is_storable(query: &Query) -> bool {
    query.is_text() && !query.asks_for_user_data() && !query.continues_a_list() && !query.has("top")
}

fn tracked(path: &ArmPath, kind: TypeId) -> Box<[TrackedResource]> {
    let (offset, length) = path.provided().map_or((0, 0), |provided| (provided.offset, provided.segments.len()));
    let kinds = kind.lineage().filter(|kind| kind.gets_tombstones);
    let mut ends: Vec<_> = kinds.map(|kind| kind.name.matches('/').count() * 2).filter(|end| *end <= length).collect();
    ends.reverse();
    let digest = |segments| Digest::of(&[path.prefix(offset + segments)]);
    ends.into_iter().map(|end| TrackedResource { collection: digest(end - 1), id: digest(end) }).collect()
}

#[cfg(test)]
pub(super) mod samples;
#[cfg(test)]
mod tests;

//! A resource's writable fields, in a form in which two versions can be compared.

mod provider_owned;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde_json::Value;
use unicase::UniCase;

use self::provider_owned::ProviderOwned;
use super::types::TypeId;

/// ARM ignores the case of field names, tag names and resource names.
type Name = UniCase<String>;

/// The way to one field. An array's element is named as `[key]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Field(Vec<Name>);

/// An array whose elements have distinct keys is a group too, so that each element is a field.
#[derive(Debug, PartialEq)]
pub(crate) enum Fields {
    Value(Value),
    Group(BTreeMap<Name, Fields>),
}

impl Fields {
    /// Leaves out what is null or empty, and what the provider changes by itself.
    pub(crate) fn of(kind: TypeId, resource: &Value) -> Self {
        let owned = ProviderOwned::of(kind);
        Self::object(resource, &owned, &owned.root, true)
    }

    /// `path` leads from the top-level resource, with dots, and with neither `properties` nor keys.
    fn new(value: &Value, owned: &ProviderOwned, path: &str) -> Option<Self> {
        match value {
            Value::Null => None,
            Value::String(text) if text.is_empty() || owned.is_default(path, text) => None,
            Value::String(text) if is_id(text) => Some(Self::Value(text.to_ascii_lowercase().into())),
            Value::Object(_) => Some(Self::object(value, owned, path, false)),
            Value::Array(items) => Some(Self::array(items, owned, path)),
            _ => Some(Self::Value(value.clone())),
        }
    }

    /// `is_named` tells that its own name and id are implied by its place.
    fn object(object: &Value, owned: &ProviderOwned, path: &str, is_named: bool) -> Self {
        let field = |(name, value): (&String, &Value)| {
            let is = |names: &[&str]| names.iter().any(|own| own.eq_ignore_ascii_case(name));
            if is(&["properties"]) {
                return Some((Name::new(name.clone()), Self::new(value, owned, path)?));
            }
            let path = format!("{path}.{name}");
            let fields = match value.as_object().filter(|_| is(&["tags"])) {
                Some(tags) => Self::Group(
                    tags.iter().map(|(tag, text)| (Name::new(tag.clone()), Self::Value(text.clone()))).collect(),
                ),
                None if is_named && is(&["id", "name", "type"]) || owned.has_field(&path) => return None,
                None => Self::new(value, owned, &path)?,
            };
            Some((Name::new(name.clone()), fields))
        };
        Self::Group(object.as_object().into_iter().flatten().filter_map(field).collect())
    }

    fn array(items: &[Value], owned: &ProviderOwned, path: &str) -> Self {
        let items: Vec<_> = items.iter().filter(|item| !owned.has_element(path, item)).collect();
        let element = |item: &&Value| {
            let key = ["lun", "name", "id"].iter().find_map(|key| item.get(key)).unwrap_or(item);
            let key = key.as_str().map(str::to_owned).or_else(|| Some(key.as_number()?.to_string()))?;
            let fields = match item.get("name").filter(|_| item.get("lun").is_none()) {
                Some(_) => Self::object(item, owned, path, true),
                None => Self::new(item, owned, path)?,
            };
            Some((Name::new(format!("[{key}]")), fields))
        };
        let elements: BTreeMap<_, _> = items.iter().filter_map(element).collect();
        match elements.len() == items.len() {
            true => Self::Group(elements),
            false => Self::Value(items.into_iter().cloned().collect()),
        }
    }

    pub(crate) fn get(&self, field: &Field) -> Option<&Self> {
        field.0.iter().try_fold(self, |fields, name| fields.group()?.get(name))
    }

    fn group(&self) -> Option<&BTreeMap<Name, Self>> {
        if let Self::Group(group) = self { Some(group) } else { None }
    }

    /// The smallest fields in which the two differ. An element that only one has is one field.
    pub(crate) fn differences(&self, other: &Self) -> Vec<Field> {
        let mut found = Vec::new();
        compare(Some(self), Some(other), &mut Vec::new(), &mut found);
        found
    }
}

fn compare(one: Option<&Fields>, other: Option<&Fields>, path: &mut Vec<Name>, found: &mut Vec<Field>) {
    if one == other {
        return;
    }
    // Managed identities are listed as names in an object, each with an empty value.
    let is_element = path.last().is_some_and(|name| name.starts_with('[') || is_id(name));
    let is_group = |side: Option<&Fields>| side.map_or(!is_element, |fields| fields.group().is_some());
    if !is_group(one) || !is_group(other) {
        return found.push(Field(path.clone()));
    }
    let [one, other] = [one, other].map(|side| side.and_then(Fields::group));
    for name in one.into_iter().chain(other).flat_map(BTreeMap::keys).collect::<BTreeSet<_>>() {
        path.push(name.clone());
        compare(one.and_then(|group| group.get(name)), other.and_then(|group| group.get(name)), path, found);
        path.pop();
    }
}

fn is_id(text: &str) -> bool {
    const START: &str = "/subscriptions/";
    text.get(..START.len()).is_some_and(|start| start.eq_ignore_ascii_case(START))
}

impl Field {
    /// Whether a body that ARM merges into the resource sets this field. An array, or `tags`, is replaced whole.
    pub(crate) fn is_named_by(&self, mut body: &Value) -> bool {
        for name in &self.0 {
            let Some(object) = body.as_object() else { break };
            match object.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)) {
                None => return false,
                Some(_) if name.eq_ignore_ascii_case("tags") => break,
                Some((_, value)) => body = value,
            }
        }
        true
    }

    /// The array elements that it is, or lies in.
    pub(crate) fn elements(&self) -> impl Iterator<Item = Self> {
        (0..self.0.len()).filter(|last| self.0[*last].starts_with('[')).map(|last| Self(self.0[..=last].to_vec()))
    }

    /// Whether it is the field that prints as `other`, or lies inside that one.
    pub(crate) fn is_within(&self, other: &str) -> bool {
        (1..=self.0.len()).any(|length| Self(self.0[..length].to_vec()).to_string().eq_ignore_ascii_case(other))
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, name)| {
            write!(f, "{}{name}", if position == 0 || name.starts_with('[') { "" } else { "." })
        })
    }
}

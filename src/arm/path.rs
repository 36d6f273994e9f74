//! A request path, normalised and taken apart.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::types::{METADATA, PROVIDERS, RESOURCE_GROUP, TypeId};

/// A decoded, lower-case path with one leading slash and no trailing one.
#[derive(Clone, Debug)]
pub(crate) struct ArmPath {
    text: Box<str>,
    /// Where each segment of `text` ends.
    ends: Box<[u32]>,
    is_clean: bool,
}

/// The part of a path from `providers/{namespace}/{type}` on.
pub(crate) struct Provided<'a> {
    pub(crate) namespace: &'a str,
    /// Types and names in turn, at least one.
    pub(crate) segments: Vec<&'a str>,
    /// How many segments of the whole path come before `segments`.
    pub(crate) offset: usize,
}

impl ArmPath {
    pub(crate) fn parse(raw: &str) -> Self {
        let raw = raw.trim_start_matches('/');
        let mut text = String::with_capacity(raw.len() + 1);
        let mut is_clean = true;
        for segment in raw.strip_suffix('/').unwrap_or(raw).split('/') {
            let segment = percent_decode_str(segment).decode_utf8_lossy();
            is_clean &= is_plain_segment(&segment);
            text.push('/');
            text.push_str(&segment);
        }
        text.make_ascii_lowercase();
        let ends = memchr::memchr_iter(b'/', text.as_bytes()).skip(1).chain([text.len()]);
        Self { ends: ends.map(|end| end as u32).collect(), text: text.into(), is_clean }
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    /// The path as a request carries it.
    pub(crate) fn encoded(&self) -> String {
        self.segments().map(|segment| format!("/{}", encode(segment))).collect()
    }

    /// False if ARM might read the path as naming something other than we do.
    pub(crate) fn is_clean(&self) -> bool {
        self.is_clean
    }

    pub(crate) fn segments(&self) -> impl DoubleEndedIterator<Item = &str> + ExactSizeIterator {
        (0..self.ends.len()).map(|position| self.segment(position).unwrap_or_default())
    }

    fn segment(&self, position: usize) -> Option<&str> {
        self.text.get(self.prefix(position).len() + 1..*self.ends.get(position)? as usize)
    }

    /// The path cut to its first `count` segments.
    pub(crate) fn prefix(&self, count: usize) -> &str {
        let end = self.ends.get(..count).map_or(self.text.len(), |ends| ends.last().map_or(0, |end| *end as usize));
        &self.text[..end]
    }

    pub(crate) fn subscription(&self) -> Option<&str> {
        self.name_after(0, "subscriptions")
    }

    pub(crate) fn group(&self) -> Option<&str> {
        self.subscription().and(self.name_after(2, "resourcegroups"))
    }

    /// Whether the path names a resource group, and nothing in it.
    pub(crate) fn is_group(&self) -> bool {
        self.ends.len() == 4 && self.group().is_some()
    }

    pub(crate) fn is_batch(&self) -> bool {
        self.as_str() == "/batch"
    }

    fn name_after(&self, position: usize, keyword: &str) -> Option<&str> {
        self.segment(position + 1).filter(|_| self.segment(position) == Some(keyword))
    }

    pub(crate) fn provided(&self) -> Option<Provided<'_>> {
        self.subscription()?;
        let scope = if self.group().is_some() { 4 } else { 2 };
        let namespace = self.name_after(scope, "providers")?;
        let offset = scope + 2;
        let segments: Vec<_> = self.segments().skip(offset).collect();
        (!segments.is_empty()).then_some(Provided { namespace, segments, offset })
    }

    /// The provider and types after the last `providers`, in the table or not. Empty if there is none.
    pub(crate) fn type_name(&self) -> String {
        let mut keywords = (0..self.ends.len()).step_by(2);
        let Some(start) = keywords.rfind(|position| self.name_after(*position, "providers").is_some()) else {
            return String::new();
        };
        let (provider, types) = (self.segment(start + 1), self.segments().skip(start + 2).step_by(2));
        provider.into_iter().chain(types).collect::<Vec<_>>().join("/")
    }

    /// The table's rows for all that this path names or sits under.
    pub(crate) fn types(&self) -> impl Iterator<Item = TypeId> {
        let provided = self.provided();
        (1..self.ends.len()).step_by(2).filter_map(move |count| provided.as_ref()?.type_at(count))
    }

    /// The table's row for what this path names or lists.
    pub(crate) fn resource_type(&self) -> Option<TypeId> {
        if let Some(provided) = self.provided() {
            return provided.type_at(provided.segments.len());
        }
        match self.segments().collect::<Vec<_>>()[..] {
            ["metadata", "endpoints"] => TypeId::named(METADATA),
            ["subscriptions", _, "providers"] | ["subscriptions", _, "providers", _] => TypeId::named(PROVIDERS),
            ["subscriptions", _, "resourcegroups"] | ["subscriptions", _, "resourcegroups", _] => {
                TypeId::named(RESOURCE_GROUP)
            }
            _ => None,
        }
    }
}

impl Provided<'_> {
    /// The type named by the first `count` segments.
    pub(crate) fn type_at(&self, count: usize) -> Option<TypeId> {
        let mut name = self.namespace.to_owned();
        for segment in self.segments.iter().take(count).step_by(2) {
            name.push('/');
            name.push_str(segment);
        }
        TypeId::named(&name)
    }
}

/// Text as one segment of a path, or one value in a query.
pub(crate) fn encode(text: &str) -> impl std::fmt::Display {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, ESCAPED)
}

/// Servers differ on dot segments, encoded separators, double encoding and trailing blanks.
fn is_plain_segment(segment: &str) -> bool {
    let is_odd =
        |c: char| matches!(c, '/' | '\\' | '%' | ';' | '?' | '#' | char::REPLACEMENT_CHARACTER) || c.is_control();
    !segment.is_empty() && !segment.ends_with(['.', ' ']) && !segment.starts_with(' ') && !segment.contains(is_odd)
}

#[cfg(test)]
mod tests;

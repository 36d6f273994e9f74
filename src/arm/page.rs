//! The pages of a list.

use std::ops::Range;

use ahash::AHashSet;
use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};

use super::{digest::Digest, document::range_in, link_scanner::is_link_field, origin::Origin};

/// The top level of a list's body.
#[derive(Deserialize)]
pub(crate) struct Envelope<Members> {
    pub(crate) value: Members,
    #[serde(flatten)]
    others: Map<String, Value>,
}

impl<Members> Envelope<Members> {
    /// Whether there is a link, under any spelling that a client might follow.
    pub(crate) fn has_link(&self) -> bool {
        self.link().is_some()
    }

    pub(crate) fn link(&self) -> Option<&Value> {
        self.others
            .iter()
            .find(|(name, link)| is_link_field(name) && !link.is_null() && *link != "")
            .map(|(_, link)| link)
    }
}

pub(crate) struct Page {
    /// The members, with their commas but without the brackets. Empty for an empty page.
    pub(crate) members: Range<usize>,
    pub(crate) next_link: Option<String>,
    /// False if the page has other fields, which a merge would lose.
    pub(crate) is_mergeable: bool,
}

impl Page {
    /// A quick test that spares most one-page lists a parse. A list whose link it misses is not stored.
    pub(crate) fn may_continue(body: &[u8]) -> bool {
        memchr::memmem::find(body, b"extLink\"").is_some()
    }

    /// `None` for a body that is no list, or that goes on in some other way than by `nextLink`.
    pub(crate) fn parse(body: &[u8]) -> Option<Self> {
        let mut envelope: Envelope<&RawValue> = serde_json::from_slice(body).ok()?;
        let members = envelope.value.get().strip_prefix('[')?.strip_suffix(']')?.trim();
        let next_link: Option<String> =
            serde_json::from_value(envelope.others.remove("nextLink").unwrap_or_default()).ok()?;
        (!envelope.has_link()).then(|| Self {
            members: range_in(body, members),
            next_link: next_link.filter(|link| !link.is_empty()),
            is_mergeable: envelope.others.is_empty(),
        })
    }
}

/// One list from the members of each page, with the link to any that remain. Each page is freed once it is copied.
pub(crate) fn merge(pages: Vec<impl AsRef<[u8]>>, next_link: Option<&str>) -> Vec<u8> {
    let mut list = Vec::with_capacity(pages.iter().map(|members| members.as_ref().len() + 1).sum::<usize>() + 12);
    list.extend(b"{\"value\":[");
    for (position, members) in pages.into_iter().filter(|members| !members.as_ref().is_empty()).enumerate() {
        if position > 0 {
            list.push(b',');
        }
        list.extend(members.as_ref());
    }
    match next_link {
        Some(link) => list.extend(format!(r#"],"nextLink":{}}}"#, Value::from(link)).bytes()),
        None => list.extend(b"]}"),
    }
    list
}

/// The links of one list that have been followed.
#[derive(Default)]
pub(crate) struct FollowedLinks(AHashSet<Digest>);

impl FollowedLinks {
    const MOST: usize = 2_000;

    /// The request target of the next page, or why the link must not be followed.
    pub(crate) fn follow<'a>(&mut self, upstream: &Origin, link: &'a str) -> Result<&'a str, &'static str> {
        let target = upstream.strip(link).filter(|target| target.starts_with('/'));
        let target = target.ok_or("its nextLink leaves the upstream")?;
        (self.0.insert(Digest::of(&[target])) && self.0.len() < Self::MOST)
            .then_some(target)
            .ok_or("its pages do not end")
    }
}

#[cfg(test)]
mod tests;

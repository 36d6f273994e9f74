//! The pages of a list.

use std::ops::Range;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::document::range_in;

pub(crate) struct Page {
    /// The members, with their commas but without the brackets. Empty for an empty page.
    pub(crate) members: Range<usize>,
    pub(crate) next_link: Option<String>,
}

impl Page {
    /// A quick test that spares most one-page lists a parse.
    pub(crate) fn may_continue(body: &[u8]) -> bool {
        ["extLink\"", "extlink\""].iter().any(|name| memchr::memmem::find(body, name.as_bytes()).is_some())
    }

    /// `None` for a body that could not be merged without loss.
    pub(crate) fn parse(body: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Shape<'a> {
            #[serde(borrow)]
            value: &'a RawValue,
            #[serde(rename = "nextLink")]
            next_link: Option<String>,
        }
        let shape: Shape = serde_json::from_slice(body).ok()?;
        let members = shape.value.get().strip_prefix('[')?.strip_suffix(']')?.trim();
        Some(Self { members: range_in(body, members), next_link: shape.next_link.filter(|link| !link.is_empty()) })
    }
}

/// One list from the members of each page.
pub(crate) fn merge(pages: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let pages = || pages.iter().map(AsRef::as_ref).filter(|members| !members.is_empty());
    let mut list = Vec::with_capacity(pages().map(|members| members.len() + 1).sum::<usize>() + 12);
    list.extend(b"{\"value\":[");
    for (position, members) in pages().enumerate() {
        if position > 0 {
            list.push(b',');
        }
        list.extend(members);
    }
    list.extend(b"]}");
    list
}

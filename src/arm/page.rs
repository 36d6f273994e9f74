//! The pages of a list.

use std::{fmt, marker::PhantomData, ops::Range};

use ahash::AHashSet;
use serde::{
    Deserialize, Deserializer,
    de::{Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

use super::{digest::Digest, document::range_in, link_scanner::is_link_field, origin::Origin};

/// An array of more items than this is indexed only while they average [`SMALLEST_ITEM`] bytes.
const ANY_ITEMS: usize = 4096;
/// About what indexing one item takes.
const SMALLEST_ITEM: usize = 384;

/// The top level of a list's body. Other fields are skipped, since parsed JSON can take 30 times its size.
pub(crate) struct Envelope<Members> {
    pub(crate) value: Members,
    /// Under any spelling that a client might follow. Empty if it is not text.
    pub(crate) link: Option<String>,
    /// Whether a link is anything but a `nextLink` in text.
    has_odd_link: bool,
    has_other_fields: bool,
}

impl<'de, Members: Deserialize<'de>> Deserialize<'de> for Envelope<Members> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(EnvelopeVisitor(PhantomData))
    }
}

struct EnvelopeVisitor<Members>(PhantomData<Members>);

impl<'de, Members: Deserialize<'de>> Visitor<'de> for EnvelopeVisitor<Members> {
    type Value = Envelope<Members>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        let (mut value, mut link, mut has_odd_link, mut has_other_fields) = (None, None, false, false);
        while let Some(name) = fields.next_key::<String>()? {
            if name == "value" {
                if value.replace(fields.next_value()?).is_some() {
                    return Err(Error::duplicate_field("value"));
                }
                continue;
            }
            has_other_fields |= name != "nextLink";
            let json = fields.next_value::<&RawValue>()?.get();
            if is_link_field(&name) && !matches!(json, "null" | r#""""#) {
                let text = serde_json::from_str::<String>(json).ok();
                has_odd_link |= name != "nextLink" || text.is_none() || link.is_some();
                link = Some(text.unwrap_or_default());
            }
        }
        Ok(Envelope {
            value: value.ok_or_else(|| Error::missing_field("value"))?,
            link,
            has_odd_link,
            has_other_fields,
        })
    }
}

/// The items of an array, or `None` if they are so many and so small that their index would outweigh them.
#[derive(Default)]
pub(crate) struct Items<'a>(pub(crate) Option<Vec<&'a RawValue>>);

impl<'de> Deserialize<'de> for Items<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Items<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Self, A::Error> {
        let (mut items, mut bytes) = (Vec::new(), 0);
        while let Some(item) = array.next_element::<&RawValue>()? {
            items.push(item);
            bytes += item.get().len();
            if items.len() > ANY_ITEMS.max(bytes / SMALLEST_ITEM) {
                while array.next_element::<IgnoredAny>()?.is_some() {}
                return Ok(Self(None));
            }
        }
        Ok(Self(Some(items)))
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
        let envelope: Envelope<&RawValue> = serde_json::from_slice(body).ok()?;
        let members = envelope.value.get().strip_prefix('[')?.strip_suffix(']')?.trim();
        (!envelope.has_odd_link).then(|| Self {
            members: range_in(body, members),
            next_link: envelope.link,
            is_mergeable: !envelope.has_other_fields,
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

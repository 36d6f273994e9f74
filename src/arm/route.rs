//! What a request is, worked out from its method and URL alone.

use std::{ops::Range, time::Duration};

use http::Method;

use super::{
    batch::Batch,
    digest::Digest,
    effect::Effect,
    operation::{self, PollLink},
    path::ArmPath,
    query::Query,
    stamp::Stamp,
    types::{EXTRA, METADATA, PROVIDERS, SameBodyIn, TypeId},
};

/// For resource groups and providers.
const RESOURCES_API_VERSION: &str = "2021-04-01";

/// The most sources that one read has: itself, its list, its parent and its parent's two lists.
pub(crate) const MAX_SOURCES: usize = 5;

/// The positions in [`Read::sources`] of the read's own URL, and of its list.
pub(crate) const OWN: usize = 0;
pub(crate) const LIST: usize = 1;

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
    /// Set for a poll.
    pub(crate) poll_link: Option<PollLink>,
    /// Set for a type that config adds, since they all share one row.
    pub(crate) extra_ttl: Option<Duration>,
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
    /// The URLs whose answers can answer this one: its own, then its list if it has one, then any others.
    pub(crate) sources: Box<[Source]>,
    /// Whether a list with this query holds all of its members.
    pub(crate) lists_everything: bool,
    /// Whether the answer's members equal their own GETs.
    pub(crate) may_answer_members: bool,
    list: Option<SourcePath>,
    subscription_list: Option<SourcePath>,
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

/// How to make the path of a list or a parent from its member's.
#[derive(Clone, Debug)]
struct SourcePath {
    /// The member's segments to keep.
    kept: [Range<usize>; 2],
    /// A segment to add.
    last: Option<&'static str>,
}

impl Route {
    /// `target` is the path and query as sent, less any poll tag; `tag` is that tag's effect.
    pub(crate) fn new(method: &Method, target: &str, tag: Option<Effect>) -> Self {
        Self::with_extra_types(method, target, tag, |_| None)
    }

    /// `ttl_of` gives the TTL of a type that config adds, by its lower-case name.
    pub(crate) fn with_extra_types(
        method: &Method,
        target: &str,
        tag: Option<Effect>,
        ttl_of: impl Fn(&str) -> Option<Duration>,
    ) -> Self {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let (path, query) = (ArmPath::parse(path), Query::parse(query));
        let (row, is_tagged) = (path.resource_type(), tag.is_some());
        let may_be_extra = row.is_none() && path.is_clean() && path.subscription().is_some();
        let extra_ttl = may_be_extra.then(|| ttl_of(&path.type_name())).flatten();
        let kind = row.filter(|_| path.is_clean()).or_else(|| extra_ttl.and_then(|_| TypeId::named(EXTRA)));
        let is_list = path.segments().len() % 2 == 1 && kind.is_none_or(|kind| !kind.is_view);
        let action = if !method.is_safe() {
            Action::Write(Effect::of_write(method, &path))
        } else if let Some(effect) = tag {
            Action::Poll(effect)
        } else if operation::is_poll(&path) {
            Action::Poll(Effect::of_untagged_poll(&path))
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
            poll_link: matches!(action, Action::Poll(_)).then(|| PollLink::of(&path, &query, is_tagged)),
            extra_ttl,
            path,
            kind,
            action,
            is_list,
        }
    }

    /// Corrects a write's effect by what its body says.
    pub(crate) fn read_body(&mut self, body: &[u8]) {
        match &mut self.action {
            Action::Write(effect) if self.path.is_batch() => *effect = Batch::effect(body),
            Action::Write(effect) => effect.widen_by_body(body),
            _ => {}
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
        let is_member = !is_list && query.is_bare() && path.group().is_some();
        let holders = if is_member { SourcePath::all_in_group(kind, path.segments().len()) } else { Vec::new() };
        let listed = if kind.same_body_in == SameBodyIn::ListAndParent { kind.parent() } else { Some(kind) };
        let subscription_list = (is_member && listed.is_some_and(|kind| kind.same_body_in_subscription_list))
            .then_some(SourcePath::SUBSCRIPTION_LIST);
        let others = holders.iter().chain(&subscription_list).map(|other| ArmPath::parse(&other.within(path.as_str())));
        Self {
            url: format!("{}?{canonical}", path.as_str()).into(),
            sources: std::iter::once(source(path)).chain(others.map(|path| source(&path))).collect(),
            lists_everything: query.lists_everything(),
            may_answer_members: query.is_bare() && (path.group().is_some() || kind.same_body_in_subscription_list),
            list: holders.into_iter().next(),
            subscription_list,
        }
    }

    pub(crate) fn own(&self) -> &Source {
        &self.sources[OWN]
    }

    /// The list that can answer this read.
    pub(crate) fn list(&self) -> Option<&Source> {
        self.sources.get(LIST)
    }

    /// The request target of that list, spelled as the caller spelled `target`.
    pub(crate) fn list_target(&self, target: &str) -> Option<String> {
        self.list.as_ref()?.target(target)
    }

    /// The request target of the subscription's list, which is then the last source, spelled as the caller spelled `target`.
    pub(crate) fn subscription_list_target(&self, target: &str) -> Option<String> {
        self.subscription_list.as_ref()?.target(target)
    }
}

impl SourcePath {
    /// Leaves out `resourceGroups/{name}`, and all after the top-level type.
    const SUBSCRIPTION_LIST: Self = Self { kept: [0..2, 4..7], last: None };

    /// What holds a member whose path has `length` segments, below subscription scope. The list to fetch comes first.
    fn all_in_group(kind: TypeId, length: usize) -> Vec<Self> {
        let up = |cut: usize| Self { kept: [0..length - cut, 0..0], last: None };
        match kind.same_body_in {
            SameBodyIn::None => Vec::new(),
            SameBodyIn::List => vec![up(1)],
            SameBodyIn::ListAndParent => vec![up(1), up(2), up(3)],
            SameBodyIn::ScaleSetList => vec![Self { kept: [0..length - 4, length - 2..length - 1], last: None }],
            SameBodyIn::ZoneLists(names) => {
                names.iter().map(|name| Self { last: Some(name), ..up(2) }).chain([up(1)]).collect()
            }
        }
    }

    fn within(&self, member_path: &str) -> String {
        let segments = member_path.trim_start_matches('/').split('/').enumerate();
        let kept = segments.filter(|(at, _)| self.kept.iter().any(|range| range.contains(at)));
        kept.map(|(_, segment)| segment).chain(self.last).flat_map(|segment| ["/", segment]).collect()
    }

    fn target(&self, member_target: &str) -> Option<String> {
        let (path, query) = member_target.split_once('?')?;
        Some(format!("{}?{query}", self.within(path)))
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

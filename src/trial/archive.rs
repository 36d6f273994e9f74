//! What ARM's answers to callers show of each resource and list, before and after the moment that is being played.

use std::{collections::VecDeque, time::Duration};

use ahash::{AHashMap, RandomState};
use bytes::Bytes;
use http::StatusCode;
use parking_lot::Mutex;
use quick_cache::{Weighter, unsync::Cache};
use tokio::time::Instant;

use super::{Exchange, LAG, Recording};
use crate::{
    Origin,
    arm::{
        claims::Principal,
        difference::id_of,
        digest::Digest,
        page::{Envelope, FollowedLinks, Items, Page},
        path::ArmPath,
        query::Query,
        route::Route,
        types::SameBodyIn,
    },
    store::Key,
    usage::push_within,
};

/// A resource that nobody has read for this long may be gone.
const MEMBER_LIFE: Duration = Duration::from_hours(1);
const MAX_VERSIONS: usize = 64;

pub(super) struct Archive {
    pub(super) upstream: Origin,
    versions: Mutex<Cache<Key, Versions, Weight, RandomState>>,
    members: Mutex<Cache<Key, Members, Weight, RandomState>>,
}

/// Each distinct answer to a URL, and when it was last given.
type Versions = VecDeque<(Instant, Recording)>;
/// The resources that a list could have answered: each one's id, and its own URL.
type Members = AHashMap<Digest, Digest>;

struct Weight;

impl Weighter<Key, Versions> for Weight {
    fn weight(&self, _: &Key, versions: &Versions) -> u64 {
        versions.iter().map(|(_, answer)| 1024 + answer.body.len() as u64).sum()
    }
}

impl Weighter<Key, Members> for Weight {
    fn weight(&self, _: &Key, members: &Members) -> u64 {
        256 + 40 * members.capacity() as u64
    }
}

impl Archive {
    pub(super) fn new(upstream: Origin, max_bytes: u64) -> Self {
        Self {
            upstream,
            versions: Cache::with(max_bytes, Weight, RandomState::new(), Default::default()).into(),
            members: Cache::with(max_bytes / 8, Weight, RandomState::new(), Default::default()).into(),
        }
    }

    /// Learns from an exchange. If its answer is nothing new, the two share one body.
    pub(super) fn note(&self, exchange: &mut Exchange) {
        let (call, route) = (&exchange.call, &exchange.call.route);
        let shows_resource = |answer: &&mut Recording| matches!(answer.status, StatusCode::OK | StatusCode::NOT_FOUND);
        let principal = call.claimed_principal().filter(|_| call.method == http::Method::GET && route.kind.is_some());
        // A forged token can draw a 404 too.
        let principal = principal.filter(|_| exchange.was_let_in());
        let (Some(principal), Some(answer)) = (principal, exchange.answer.as_mut().filter(shows_resource)) else {
            return;
        };
        let url = url_of(call.target.as_str());
        exchange.is_repeat = self.store(Key(principal, url), call.arrived, answer);
        // The other sources of such a child hold it as a part of its parent.
        let is_child = route.kind.is_some_and(|kind| kind.same_body_in == SameBodyIn::ListAndParent);
        let sources = route.read().filter(|_| !route.is_list).map_or(&[][..], |read| &read.sources[1..]);
        let mut lists = self.members.lock();
        for list in sources.iter().take(if is_child { 1 } else { usize::MAX }) {
            let key = Key(principal, list.url);
            let mut members = lists.remove(&key).map(|(_, members)| members).unwrap_or_default();
            members.insert(route.id, url);
            lists.insert(key, members);
        }
    }

    /// Tells whether it repeats the last answer.
    pub(super) fn store(&self, key: Key, at: Instant, answer: &mut Recording) -> bool {
        let mut all = self.versions.lock();
        let mut versions = all.remove(&key).map(|(_, versions)| versions).unwrap_or_default();
        let same = versions.pop_back_if(|(_, last)| last.status == answer.status && last.body == answer.body);
        versions.retain(|(given, _)| given.elapsed() < 2 * LAG);
        if let Some((_, last)) = &same {
            answer.body = last.body.clone();
        }
        let at = same.as_ref().map_or(at, |(given, _)| at.max(*given));
        push_within(&mut versions, (at, answer.clone()), MAX_VERSIONS);
        all.insert(key, versions);
        same.is_some()
    }

    /// The first answer from `time` on, since that is what the twin's will be compared with. Failing that, the last.
    pub(super) fn answer(&self, key: Key, time: Instant) -> Option<Recording> {
        let all = self.versions.lock();
        let versions = all.get(&key)?;
        let last = || versions.back().filter(|(given, _)| given.elapsed() < MEMBER_LIFE);
        versions.iter().find(|(given, _)| *given >= time).or_else(last).map(|(_, answer)| answer.clone())
    }

    /// The members on a page and on those that follow it. `None` if nobody read them all.
    pub(super) fn whole_list(&self, principal: Principal, mut page: Bytes, time: Instant) -> Option<Vec<Bytes>> {
        let (mut members, mut followed) = (Vec::new(), FollowedLinks::default());
        loop {
            let list: Envelope<Items> = serde_json::from_slice(&page).ok()?;
            members.extend(list.value.0?.iter().map(|member| page.slice_ref(member.get().as_bytes())));
            let Some(link) = list.link else { return Some(members) };
            let url = url_of(followed.follow(&self.upstream, &link).ok()?);
            page = self.answer(Key(principal, url), time)?.body;
        }
    }

    /// The URL of the page after this one.
    pub(super) fn next_page(&self, page: &[u8]) -> Option<Digest> {
        let link = Page::may_continue(page).then(|| Page::parse(page))??.next_link?;
        self.upstream.strip(&link).map(url_of)
    }

    /// What a list would have held: what callers got of it, if they ever asked, and the members that they read singly.
    pub(super) fn assumed_list(&self, list: Key, time: Instant) -> Option<Vec<Bytes>> {
        let listed = self.answer(list, time).and_then(|first| self.whole_list(list.0, first.body, time));
        let mut singles = self.members.lock().get(&list).cloned().unwrap_or_default();
        let mut members = Vec::new();
        let single = |url| self.answer(Key(list.0, url), time);
        for member in listed.iter().flatten() {
            match id_of(member).and_then(|id| singles.remove(&Digest::of_id(&id))).and_then(single) {
                Some(own) => members.extend(own.status.is_success().then_some(own.body)),
                None => members.push(member.clone()),
            }
        }
        let singles = singles.into_values().filter_map(single).filter(|own| own.status.is_success());
        members.extend(singles.map(|own| own.body));
        (listed.is_some() || !members.is_empty()).then_some(members)
    }

    /// A resource that callers got only as a member of its list.
    pub(super) fn listed_resource(&self, principal: Principal, route: &Route, time: Instant) -> Option<Bytes> {
        let first = self.answer(Key(principal, route.read()?.list()?.url), time)?;
        let is_it = |member: &Bytes| id_of(member).is_some_and(|id| id == route.path.as_str());
        self.whole_list(principal, first.body, time)?.into_iter().find(is_it)
    }
}

/// As a read's sources name it, however a client spells the target.
pub(super) fn url_of(target: &str) -> Digest {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    Digest::of(&[ArmPath::parse(path).as_str(), &Query::parse(query).canonical()])
}

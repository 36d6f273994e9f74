//! How long ARM may be silent before a reader who joined a fetch tries another too.
//!
//! Direct, that reader would not have waited for someone else's call at all. But a list that is always slow should
//! still be fetched once.

use std::time::Duration;

use ahash::AHashMap;
use parking_lot::Mutex;

use crate::{
    arm::{
        route::Route,
        types::{Class, TypeId},
    },
    layer::miss::{Fetched, Miss},
};

const SHORTEST: Duration = Duration::from_millis(1500);
const LONGEST: Duration = Duration::from_secs(15);
/// A silence is a stall at this many times the usual. Each fetch that has stalled already multiplies it again.
const FACTOR: u32 = 2;

/// The usual time for one page, by type and by whether it is listed.
#[derive(Default)]
pub(super) struct Stalls(Mutex<AHashMap<(Option<TypeId>, bool), Duration>>);

pub(super) fn longest(ttl: Duration) -> Duration {
    ttl.clamp(SHORTEST, LONGEST)
}

impl Stalls {
    /// For a fetch that starts beside `stalled` others of its URL.
    pub(super) fn limit(&self, miss: &Miss, stalled: usize) -> Duration {
        let (route, most) = (&miss.call.route, longest(miss.ttl));
        let is_catalog = route.is_list && route.kind.is_some_and(|kind| kind.class == Class::Catalog);
        let limit = match self.0.lock().get(&(route.kind, route.is_list)) {
            Some(&usual) => (usual * FACTOR).max(SHORTEST).saturating_mul(FACTOR.saturating_pow(stalled as u32)),
            // A second fetch tells a slow type from a call that hangs. A catalog is slow, and too large to read twice.
            None if stalled == 0 && !is_catalog => SHORTEST,
            None => most,
        };
        limit.min(most)
    }

    pub(super) fn note_answer(&self, route: &Route, fetched: &Fetched) {
        if let Fetched::Answer(answer) = fetched {
            let time = answer.entry.start.sent.elapsed() / answer.entry.pages.max(1);
            let mut times = self.0.lock();
            let usual = times.entry((route.kind, route.is_list)).or_insert(time);
            *usual = (*usual * 3 + time) / 4;
        }
    }
}

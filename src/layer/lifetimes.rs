//! How long answers live.

use std::time::Duration;

use crate::{
    Config,
    arm::{
        route::Route,
        types::{Class, TypeId},
    },
    config::{Rule, TypeName},
    message::Call,
};

/// The most that an answer lives while its resource is changing.
pub(super) const UNSETTLED: Duration = Duration::from_secs(5);

/// The share of a TTL that jitter may take off, so that entries filled together drift apart.
const JITTER: f64 = 0.1;

pub(crate) struct Lifetimes {
    by_type: Box<[Lifetime]>,
    rules: Vec<Rule>,
    /// How long ARM's 404 is replayed under a tombstone.
    pub(super) absence: Duration,
    pub(super) max_stale: Duration,
}

struct Lifetime {
    ttl: Duration,
    outlives_errors: bool,
}

impl Lifetimes {
    pub(crate) fn new(config: &Config) -> Self {
        let lifetime = |kind: TypeId| Lifetime {
            ttl: config.ttl.of(kind),
            // In shadow mode, callers get ARM's own errors.
            outlives_errors: !config.shadow
                && (kind.class == Class::Catalog
                    || kind.lineage().any(|kind| config.cache.stale_on_error.contains(&TypeName(kind)))),
        };
        Self {
            by_type: TypeId::all().map(lifetime).collect(),
            rules: config.rules.clone(),
            absence: config.ttl.compute,
            max_stale: config.cache.max_stale,
        }
    }

    pub(super) fn ttl(&self, route: &Route) -> Duration {
        route.kind.map_or(Duration::ZERO, |kind| route.extra_ttl.unwrap_or(self.by_type[kind.index()].ttl))
    }

    pub(super) fn jittered_ttl(&self, route: &Route) -> Duration {
        let ttl = self.ttl(route);
        ttl - ttl.mul_f64(JITTER * fastrand::f64())
    }

    pub(super) fn outlives_errors(&self, route: &Route) -> bool {
        route.kind.is_some_and(|kind| self.by_type[kind.index()].outlives_errors)
    }

    /// The shortest TTL among the rules that match a caller.
    pub(super) fn cap_for(&self, call: &Call) -> Duration {
        let is_named = |name: &str| call.token.as_ref().is_some_and(|token| token.is_named(name));
        let matches = |rule: &&Rule| {
            rule.client.is_none_or(|client| client == call.client) && rule.principal.as_deref().is_none_or(is_named)
        };
        self.rules.iter().filter(matches).map(|rule| rule.max_ttl).min().unwrap_or(Duration::MAX)
    }
}

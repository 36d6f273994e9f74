//! How long answers live.

use std::time::Duration;

use crate::{
    Config,
    arm::{
        client_rules::{ClientRule, Freshness},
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
            outlives_errors: kind.class == Class::Catalog
                || kind.lineage().any(|kind| config.cache.stale_on_error.contains(&TypeName(kind))),
        };
        Self {
            by_type: TypeId::all().map(lifetime).collect(),
            rules: config.rules.clone(),
            absence: config.ttl.compute,
            max_stale: config.cache.max_stale,
        }
    }

    /// The type's TTL, or the shortest among the rules that give this caller a longer one.
    pub(super) fn ttl(&self, call: &Call) -> Duration {
        let own = call
            .route
            .kind
            .map_or(Duration::ZERO, |kind| call.route.extra_ttl.unwrap_or(self.by_type[kind.index()].ttl));
        own.max(self.rules_for(call).filter_map(|rule| rule.min_ttl).min().unwrap_or_default())
    }

    pub(super) fn jittered_ttl(&self, call: &Call) -> Duration {
        let ttl = self.ttl(call);
        ttl - ttl.mul_f64(JITTER * fastrand::f64())
    }

    pub(super) fn outlives_errors(&self, route: &Route) -> bool {
        route.kind.is_some_and(|kind| self.by_type[kind.index()].outlives_errors)
    }

    /// The shortest cap among the rules that match a caller.
    pub(super) fn cap_for(&self, call: &Call) -> Duration {
        self.rules_for(call).filter_map(|rule| rule.max_ttl).min().unwrap_or(Duration::MAX)
    }

    /// The built-in rule for a read, unless the config turns that off for its caller.
    pub(super) fn client_rule(&self, call: &Call) -> Option<Freshness> {
        let rule = ClientRule::of(call.client, &call.route)?;
        self.rules_for(call).all(|rule| rule.client_rules != Some(false)).then_some(rule.freshness)
    }

    fn rules_for(&self, call: &Call) -> impl Iterator<Item = &Rule> {
        let is_named = |name: &str| call.token.as_ref().is_some_and(|token| token.is_named(name));
        self.rules.iter().filter(move |rule| {
            rule.client.is_none_or(|client| client == call.client) && rule.principal.as_deref().is_none_or(is_named)
        })
    }
}

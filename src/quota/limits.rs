//! The buckets that reads are paced by, and their sizes until ARM has reported them.

use super::bucket::BucketConfig;
use crate::{
    Cloud, Config,
    arm::{
        digest::Digest,
        quota::{
            levels::{GLOBAL_READS, PRINCIPAL_READS, USER_QUOTA},
            policy::{draws_on_arm, is_graph_query},
        },
        route::Route,
    },
    config::Rate,
    message::Token,
};

/// How many principals' quota ARM grants a subscription.
const PRINCIPALS: u32 = 15;
/// A reserve is taken from no more than this many seconds' refill, since it delays a sweep by its time to refill.
const RESERVE_SECONDS: f64 = 10.0;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Limit {
    Principal,
    Global,
    ResourceGraph,
}

/// One bucket: a limit, and its subscription and identity if it has them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key(pub(super) Limit, Digest, Digest);

pub(super) struct Limits {
    principal: Rate,
    global: Rate,
    urgent_reserve: f64,
    poll_reserve: f64,
    replicas: u32,
}

impl Limit {
    /// As [`Levels`](crate::arm::quota::levels::Levels) calls it.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Principal => PRINCIPAL_READS,
            Self::Global => GLOBAL_READS,
            Self::ResourceGraph => USER_QUOTA,
        }
    }
}

/// The buckets of one read. The narrowest is first, so that a read that waits holds nothing that others need.
pub(super) fn keys(route: &Route, token: &Token) -> [Option<Key>; 2] {
    let nobody = Digest::default();
    match route.subscription.filter(|_| draws_on_arm(route)) {
        Some(id) => [Some(Key(Limit::Principal, id, token.identity)), Some(Key(Limit::Global, id, nobody))],
        None => [is_graph_query(route).then_some(Key(Limit::ResourceGraph, nobody, token.identity)), None],
    }
}

impl Limits {
    pub(super) fn new(config: &Config) -> Self {
        let quota = &config.quota;
        let principal = quota.principal.unwrap_or(match config.cloud {
            Cloud::Public => Rate::new(250, 25 * 60),
            Cloud::UsGov | Cloud::China => Rate::new(12_000, 12_000 / 60),
        });
        let [capacity, per_minute] =
            [principal.capacity, principal.per_minute].map(|own| own.get().saturating_mul(PRINCIPALS));
        Self {
            principal,
            global: quota.subscription.unwrap_or(Rate::new(capacity, per_minute)),
            urgent_reserve: quota.urgent_reserve_percent.share(),
            poll_reserve: quota.poll_reserve_percent.share(),
            replicas: config.replicas(),
        }
    }

    pub(super) fn of(&self, limit: Limit) -> BucketConfig {
        let rate = match limit {
            Limit::Principal => self.principal,
            Limit::Global => self.global,
            Limit::ResourceGraph => Rate::new(15, 15 * 12),
        };
        let (capacity, per_second) = (f64::from(rate.capacity.get()), f64::from(rate.per_minute.get()) / 60.0);
        let reservable = if limit == Limit::ResourceGraph { 0.0 } else { capacity.min(per_second * RESERVE_SECONDS) };
        BucketConfig {
            capacity,
            per_second,
            urgent_reserve: reservable * self.urgent_reserve,
            poll_reserve: reservable * self.poll_reserve,
            replicas: self.replicas.into(),
        }
    }
}

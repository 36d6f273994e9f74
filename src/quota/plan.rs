//! Which buckets a call draws on, and their sizes.

use std::hash::Hash;

use strum::VariantArray;

use super::bucket::BucketConfig;
use crate::{
    Cloud, Config,
    arm::{
        digest::Digest,
        quota::{
            levels::{GLOBAL_READS, Levels, PRINCIPAL_READS},
            policy::{PER_RESOURCE, PER_SUBSCRIPTION, Policy, charged_resource},
        },
        route::Route,
    },
    config::{ComputeRates, Rate},
    message::Token,
};

/// The reads that unproven tokens may have under way in the name of one principal.
const UNPROVEN_PER_PRINCIPAL: u32 = 64;
const UNPROVEN_PER_SUBSCRIPTION: u32 = 256;
/// How many principals' quota ARM grants a subscription.
const PRINCIPALS: u32 = 15;

pub(super) const MAX_DRAWS: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Limit {
    /// Our own, and never charged: keeps forged tokens from tying up the buckets that they claim.
    UnprovenOfPrincipal,
    UnprovenOfSubscription,
    Resource(Policy),
    Policy(Policy),
    Global,
    Principal,
}

impl Limit {
    pub(super) fn is_for_unproven(self) -> bool {
        matches!(self, Self::UnprovenOfPrincipal | Self::UnprovenOfSubscription)
    }

    pub(super) fn is_computes(self) -> bool {
        matches!(self, Self::Resource(_) | Self::Policy(_))
    }

    pub(super) fn left(self, levels: &Levels) -> Option<u32> {
        match self {
            Self::UnprovenOfPrincipal | Self::UnprovenOfSubscription => None,
            Self::Resource(_) => levels.resource,
            Self::Policy(_) => levels.policy,
            Self::Global => levels.global,
            Self::Principal => levels.principal,
        }
    }

    pub(super) fn name(self) -> String {
        match self {
            Self::UnprovenOfPrincipal | Self::UnprovenOfSubscription => "tokens that ARM has yet to accept".into(),
            Self::Resource(policy) => [policy.into(), PER_RESOURCE].concat(),
            Self::Policy(policy) => [policy.into(), PER_SUBSCRIPTION].concat(),
            Self::Global => GLOBAL_READS.into(),
            Self::Principal => PRINCIPAL_READS.into(),
        }
    }
}

/// The buckets of one call.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    subscription: Digest,
    principal: Digest,
    resource: Digest,
    pub(super) is_later_page: bool,
    /// Narrowest first, so that a read that waits holds nothing that other routes need.
    pub(super) limits: [Option<Limit>; MAX_DRAWS],
}

/// One bucket: a limit, its subscription, and its principal or resource if it has one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key(pub(super) Limit, Digest, Digest);

impl Key {
    /// The same on every replica.
    pub(super) fn name(self) -> Digest {
        Digest::of(&[self.0.name(), self.1.to_string(), self.2.to_string()])
    }
}

impl Plan {
    /// `None` outside a subscription.
    pub(super) fn new(route: &Route, token: &Token, needs_proof: bool) -> Option<Self> {
        let (policy, resource) = (Policy::of(route), charged_resource(route));
        Some(Self {
            subscription: route.subscription?,
            principal: token.principal.0,
            resource: resource.unwrap_or_default(),
            is_later_page: route.continues_a_list,
            limits: [
                needs_proof.then_some(Limit::UnprovenOfPrincipal),
                needs_proof.then_some(Limit::UnprovenOfSubscription),
                resource.and(policy).map(Limit::Resource),
                policy.map(Limit::Policy),
                Some(Limit::Global),
                Some(Limit::Principal),
            ],
        })
    }

    /// The bucket whose level replicas share, if the call draws on it.
    pub(super) fn shared_key(&self) -> Option<Key> {
        (0..MAX_DRAWS).filter_map(|step| self.key(step)).find(|key| key.0 == Limit::Resource(Policy::ScaleSetList))
    }

    pub(super) fn key(&self, step: usize) -> Option<Key> {
        let limit = self.limits[step]?;
        let holder = match limit {
            Limit::UnprovenOfPrincipal | Limit::Principal => self.principal,
            Limit::Resource(_) => self.resource,
            Limit::UnprovenOfSubscription | Limit::Policy(_) | Limit::Global => Digest::default(),
        };
        Some(Key(limit, self.subscription, holder))
    }
}

pub(super) struct BucketConfigs {
    principal: Rate,
    global: Rate,
    compute: ComputeRates,
    urgent_reserve: f64,
    poll_reserve: f64,
    replicas: u32,
}

impl BucketConfigs {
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
            compute: quota.compute.clone(),
            urgent_reserve: quota.urgent_reserve_percent.share(),
            poll_reserve: quota.poll_reserve_percent.share(),
            replicas: config.replicas(),
        }
    }

    pub(super) fn of(&self, limit: Limit) -> BucketConfig {
        let rate = self.rate(limit);
        let (urgent_reserve, poll_reserve, replicas) = match limit {
            Limit::UnprovenOfPrincipal | Limit::UnprovenOfSubscription => (0.0, 0.0, 1),
            // Polls have a Compute policy of their own.
            Limit::Resource(_) | Limit::Policy(_) => (self.urgent_reserve, 0.0, self.replicas),
            Limit::Global | Limit::Principal => (self.urgent_reserve, self.poll_reserve, self.replicas),
        };
        BucketConfig {
            capacity: rate.capacity.get().into(),
            per_second: f64::from(rate.per_minute.get()) / 60.0,
            reserve: urgent_reserve + poll_reserve,
            last_reserve: poll_reserve,
            replicas: replicas.into(),
            is_charged: matches!(limit, Limit::Global | Limit::Principal),
        }
    }

    fn rate(&self, limit: Limit) -> Rate {
        match limit {
            Limit::UnprovenOfPrincipal => Rate::new(UNPROVEN_PER_PRINCIPAL, 1),
            Limit::UnprovenOfSubscription => Rate::new(UNPROVEN_PER_SUBSCRIPTION, 1),
            Limit::Resource(Policy::Vm | Policy::VmList) => self.compute.vm_resource,
            Limit::Resource(Policy::ScaleSet) => self.compute.scale_set_resource,
            Limit::Resource(Policy::ScaleSetList) => self.compute.scale_set_list_resource,
            Limit::Resource(Policy::ScaleSetVm) => self.compute.scale_set_vm_resource,
            Limit::Policy(Policy::Vm) => self.compute.vm,
            Limit::Policy(Policy::VmList) => self.compute.vm_list,
            Limit::Policy(Policy::ScaleSet) => self.compute.scale_set,
            Limit::Policy(Policy::ScaleSetList) => self.compute.scale_set_list,
            Limit::Policy(Policy::ScaleSetVm) => self.compute.scale_set_vm,
            Limit::Global => self.global,
            Limit::Principal => self.principal,
        }
    }

    /// The name and capacity of each of ARM's and Compute's buckets for reads.
    pub(super) fn capacities(&self) -> impl Iterator<Item = (String, u32)> {
        let compute = Policy::VARIANTS.iter().flat_map(|&policy| [Limit::Policy(policy), Limit::Resource(policy)]);
        let limits = compute.filter(|limit| *limit != Limit::Resource(Policy::VmList));
        limits.chain([Limit::Global, Limit::Principal]).map(|limit| (limit.name(), self.rate(limit).capacity.get()))
    }
}

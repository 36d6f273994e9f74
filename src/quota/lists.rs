//! What providers last said of the buckets that lists draw on, and so whether we may fetch a list that nobody asked for.
//!
//! They refill in lumps, at moments that we do not know. So only what must have come back by now is counted.

use std::time::Duration;

use parking_lot::Mutex;
use quick_cache::unsync::Cache;
use strum::VariantArray;
use tokio::time::Instant;

use crate::{
    Config,
    arm::{
        digest::Digest,
        quota::{
            gate::{Reach, RouteGates},
            levels::{Levels, RESOURCE_REQUESTS},
            policy::{PER_RESOURCE, PER_SUBSCRIPTION, Policy},
        },
        route::Route,
    },
    config::{ComputeRates, Rate},
};

const MAX_RECORDS: usize = 8192;
const MINUTE: Duration = Duration::from_secs(60);
/// Left for those who ask: this many whole lists, and at least this part of the bucket.
const SPARE_LISTS: u32 = 2;
const SPARE_PART: u32 = 3;
/// What a list that has never been fetched may take.
const PRICE_IF_UNKNOWN: u32 = 10;
/// A list may have shrunk since it cost the most.
const PRICE_MEMORY: Duration = Duration::from_mins(30);
/// A list whose last page left this lately may have more to come.
const BETWEEN_PAGES: Duration = Duration::from_millis(500);

pub(super) struct ListQuota {
    rates: ComputeRates,
    /// By the name of the gate that a 429 from them would close.
    buckets: Mutex<Cache<Digest, Vec<Reported>>>,
    /// By path.
    prices: Mutex<Cache<Digest, Price>>,
}

struct Reported {
    policy: Box<str>,
    left: u32,
    at: Instant,
    capacity: u32,
    /// What comes back in each `period`.
    lump: u32,
    period: Duration,
}

/// The pages of a list that its provider charges for.
#[derive(Clone, Copy)]
struct Price {
    most: u32,
    since: Instant,
    /// Of the latest fetch: its token, its pages, and the lowest level on the last of them.
    token: Digest,
    so_far: u32,
    left: u32,
    departed: Option<Instant>,
}

/// Names the flag by which a replica tells the others that a list has no room.
pub(super) fn flag(list: Digest) -> Digest {
    Digest(!list.0)
}

/// The [`flag`] of the list that holds a member.
pub(super) fn flag_above(member: &Route) -> Option<Digest> {
    let list = member.read()?.list().map(|_| member.path.prefix(member.path.segments().len() - 1))?;
    Some(flag(Digest::of(&[list])))
}

impl ListQuota {
    pub(super) fn new(config: &Config) -> Self {
        let (buckets, prices) = (Cache::new(MAX_RECORDS).into(), Cache::new(MAX_RECORDS).into());
        Self { rates: config.quota.compute.clone(), buckets, prices }
    }

    /// Whether an answer tells of a bucket that a list draws on.
    pub(super) fn concerns(route: &Route, levels: &Levels) -> bool {
        (route.is_list || Policy::of(route) == Some(Policy::ScaleSetList)) && scarce(levels).next().is_some()
    }

    pub(super) fn note_departure(&self, route: &Route) {
        if route.is_list
            && let Some(mut price) = self.prices.lock().get_mut(&route.id)
        {
            price.departed = Some(Instant::now());
        }
    }

    pub(super) fn note_answer(&self, route: &Route, token: Digest, gates: &RouteGates, levels: &Levels) {
        let (mut buckets, now) = (self.buckets.lock(), Instant::now());
        for reach in Reach::PROVIDERS {
            let name = gates.name(reach, Digest::default());
            let earlier = buckets.remove(&name).map(|(_, earlier)| earlier).unwrap_or_default();
            let here = scarce(levels).filter(|(policy, _)| is_per_resource(policy) == (reach == Reach::Resource));
            let reports = here.map(|(policy, left)| {
                let known = earlier.iter().find(|known| &*known.policy == policy).map_or(0, |known| known.capacity);
                let rate = Policy::of(route).and_then(|own| self.rate(own, policy.strip_prefix(<&str>::from(own))?));
                let capacity = left.saturating_add(1).max(rate.map_or(known, |rate| rate.capacity.get()));
                let lump = rate.map_or(capacity, |rate| rate.per_minute.get());
                Reported { policy: policy.into(), left, at: now, capacity, lump, period: window(policy) }
            });
            buckets.insert(name, reports.collect());
        }
        let mut prices = self.prices.lock();
        let left = scarce(levels).map(|(_, left)| left).min().unwrap_or_default();
        let known = prices.get(&route.id).copied().filter(|known| known.since + PRICE_MEMORY > now);
        let mut price = known.unwrap_or(Price { most: 0, since: now, token, so_far: 0, left, departed: None });
        if route.continues_a_list && token != price.token {
            return;
        }
        price.so_far = if route.continues_a_list { price.so_far + u32::from(left != price.left) } else { 1 };
        if price.so_far >= price.most {
            (price.most, price.since) = (price.so_far.max(1), now);
        }
        prices.insert(route.id, Price { token, left, ..price });
    }

    /// How long until the list fits in every bucket beside what is left for others. Zero if it does now.
    pub(super) fn time_to_room(&self, route: &Route, gates: &RouteGates) -> Duration {
        let price = self.prices.lock().get(&route.id).copied().filter(|price| price.since.elapsed() < PRICE_MEMORY);
        let (pages, spare) = price.map_or((PRICE_IF_UNKNOWN, 0), |price| (price.most, price.most * SPARE_LISTS));
        let is_under_way = |price: &Price| price.departed.is_some_and(|at| at.elapsed() < BETWEEN_PAGES);
        let owed = price.filter(is_under_way).map_or(0, |price| price.most.saturating_sub(price.so_far));
        let buckets = self.buckets.lock();
        let reports =
            Reach::PROVIDERS.into_iter().filter_map(|reach| buckets.get(&gates.name(reach, Digest::default())));
        let wait = |bucket: &Reported| bucket.time_to(pages + owed + spare.max(bucket.capacity / SPARE_PART));
        reports.flatten().map(wait).max().unwrap_or_default()
    }

    /// The bucket of `policy` whose name has this ending.
    fn rate(&self, policy: Policy, ending: &str) -> Option<Rate> {
        let rates = &self.rates;
        let (subscription, resource) = match policy {
            Policy::Vm => (rates.vm, Some(rates.vm_resource)),
            Policy::VmList => (rates.vm_list, None),
            Policy::ScaleSet => (rates.scale_set, Some(rates.scale_set_resource)),
            Policy::ScaleSetList => (rates.scale_set_list, Some(rates.scale_set_list_resource)),
            Policy::ScaleSetVm => (rates.scale_set_vm, Some(rates.scale_set_vm_resource)),
        };
        if ending == PER_SUBSCRIPTION { Some(subscription) } else { resource.filter(|_| ending == PER_RESOURCE) }
    }

    /// The name and size of each of Compute's buckets for reads.
    pub(super) fn capacities(&self) -> impl Iterator<Item = (String, u32)> {
        let all = Policy::VARIANTS.iter().flat_map(|&policy| [(policy, PER_SUBSCRIPTION), (policy, PER_RESOURCE)]);
        all.filter_map(|(policy, end)| Some(([policy.into(), end].concat(), self.rate(policy, end)?.capacity.get())))
    }
}

impl Reported {
    fn time_to(&self, level: u32) -> Duration {
        if level > self.capacity {
            // Not before the list has shrunk, or the bucket has been seen fuller.
            return PRICE_MEMORY.saturating_sub(self.at.elapsed()).min(self.period);
        }
        (self.period * level.saturating_sub(self.left).div_ceil(self.lump)).saturating_sub(self.at.elapsed())
    }
}

fn scarce(levels: &Levels) -> impl Iterator<Item = (&str, u32)> {
    levels.of_provider().chain(levels.left(RESOURCE_REQUESTS).map(|left| (RESOURCE_REQUESTS, left)))
}

fn is_per_resource(policy: &str) -> bool {
    policy.ends_with(PER_RESOURCE) || policy == RESOURCE_REQUESTS
}

/// Disks count over the minutes that end a policy's name, as in `HighCostGet3Min`.
fn window(policy: &str) -> Duration {
    let digits = policy.strip_suffix("Min").map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_alphabetic()));
    MINUTE * digits.and_then(|digits| digits.parse::<u8>().ok()).map_or(1, u32::from)
}

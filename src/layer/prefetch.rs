//! Fetches a list in place of a run of its members. [`ledger`] decides when that pays.

mod allowance;
mod history;
mod ledger;
mod planner;

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use prometheus::IntCounterVec;
use tokio::time::{Instant, timeout, timeout_at};
use tower::{Layer, Service, ServiceExt, layer::layer_fn};

use self::{
    ledger::Order,
    planner::{Candidate, Planner, Step, Wait},
};
use super::{
    lifetimes::Lifetimes,
    miss::{Demand, Fetched, FetchedAnswer, Miss},
    verify::ListChecks,
};
use crate::{
    Config,
    arm::route::{LIST, OWN},
    message::{Answer, Call, Failure, Fetch, Inner, Outcome, forward_to_inner},
    metrics::Metrics,
    quota::Quota,
    store::{Entries, SourceState, Stored},
    tombstones::Tombstones,
};

/// How long a member waits for its list, if the TTL is longer.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// Not even a crowd waits for a page that takes longer.
const LONGEST_SILENCE: Duration = Duration::from_millis(1500);

#[derive(Clone)]
pub(crate) struct Prefetch<S> {
    /// `None` if prefetch is off.
    prefetcher: Option<Arc<Prefetcher>>,
    inner: S,
}

enum Waited {
    For(Fetched),
    /// A prefetch has ended, so the planner may decide otherwise now.
    ForEnd,
    InVain,
}

struct Prefetcher {
    planner: Planner,
    entries: Arc<dyn Entries>,
    tombstones: Arc<Tombstones>,
    lifetimes: Arc<Lifetimes>,
    checks: Arc<ListChecks>,
    quota: Arc<Quota>,
    started: IntCounterVec,
}

impl<S> Prefetch<S> {
    pub(crate) fn layer(
        config: &Config,
        entries: Arc<dyn Entries>,
        tombstones: Arc<Tombstones>,
        lifetimes: Arc<Lifetimes>,
        checks: Arc<ListChecks>,
        quota: Arc<Quota>,
        metrics: &Metrics,
    ) -> impl Layer<S, Service = Self> + use<S> {
        let started = metrics.counters("prefetches_total", "Lists fetched in place of members.", &["reason"]);
        let planner = Planner::new(config.replicas(), metrics);
        let prefetcher = config
            .cache
            .prefetch
            .then(|| Arc::new(Prefetcher { planner, entries, tombstones, lifetimes, checks, quota, started }));
        layer_fn(move |inner| Self { prefetcher: prefetcher.clone(), inner })
    }
}

impl<S: Inner<Miss, Fetched>> Service<Miss> for Prefetch<S> {
    forward_to_inner!(Fetched);

    fn call(&mut self, miss: Miss) -> Answer<Fetched> {
        let Some(prefetcher) = self.prefetcher.clone() else { return Box::pin(self.inner.call(miss)) };
        let candidates = prefetcher.candidates(&miss).unwrap_or_default();
        if !candidates.is_empty() {
            Box::pin(prefetcher.member(miss, candidates, self.inner.clone()))
        } else if miss.call.route.is_list {
            Box::pin(prefetcher.list(miss, self.inner.clone()))
        } else {
            Box::pin(self.inner.call(miss))
        }
    }
}

impl Prefetcher {
    /// The lists that could answer a member, the widest first.
    fn candidates(&self, member: &Miss) -> Option<Vec<Candidate>> {
        let call = &member.call;
        let read = call.route.read().filter(|read| read.list().is_some())?;
        // A fresh list has had its say, and a second would say the same.
        let is_fresh = |source: usize| {
            let state = &member.stored.sources[source];
            state.entry.as_ref().is_some_and(|list| list.start.version == state.version && list.is_fresh_for(call))
        };
        let is_free = call.has_trusted_token() && member.may_use_list;
        if !is_free || call.max_age.is_zero() || is_fresh(LIST) || self.is_gone(member) {
            return None;
        }
        let candidate = |(source, target, is_wide): (usize, Option<String>, bool)| {
            let target = target.filter(|_| !is_fresh(source) && !self.checks.rules_out(&call.route, source))?;
            let mut list = self.read_of(&target, member)?;
            list.call.max_age = call.max_age;
            // The answer must also be newer than any other that has shown the member.
            let answered = member.stored.min_sequence();
            list.stored.sources[OWN] = SourceState { answered, ..member.stored.sources[source].clone() };
            Some(Candidate { has_room: self.quota.has_room(&list.call), list, is_wide })
        };
        let target = call.target.as_str();
        let wide = (read.sources.len() - 1, read.subscription_list_target(target), true);
        Some([wide, (LIST, read.list_target(target), false)].into_iter().filter_map(candidate).collect())
    }

    /// The read of a list with the token of `reader`.
    fn read_of(&self, target: &str, reader: &Miss) -> Option<Miss> {
        let (mut call, principal) = (reader.call.get(target)?, reader.principal);
        // No jitter: lists that leave together must expire together, to be missed together again.
        let ttl = self.lifetimes.ttl(&call);
        (call.max_age, call.fetch) = (ttl, Some(Arc::new(Fetch::new(principal))));
        let (stored, demand) = (Stored::default(), Demand::WHOLE);
        Some(Miss { call, principal, is_proven: reader.is_proven, stored, ttl, demand, may_use_list: false })
    }

    fn is_gone(&self, read: &Miss) -> bool {
        self.tombstones.table.cover(read.principal, &read.call.route.tracked)
    }

    /// Answers a member from a list, if one is under way or worth fetching.
    async fn member(
        self: Arc<Self>,
        member: Miss,
        candidates: Vec<Candidate>,
        mut inner: impl Inner<Miss, Fetched>,
    ) -> Result<Fetched, Failure> {
        let undecided = Arc::new(());
        let _reader = self.planner.note_miss(&member, &candidates, &undecided);
        loop {
            // Before the step, so that nothing comes between an order and its fetch.
            let ready = inner.ready().await?;
            let mut join =
                |position: usize, pages, only_if_sent| -> Answer<Fetched> {
                    Box::pin(ready.call(Miss {
                        demand: Demand::Join { pages, only_if_sent },
                        ..candidates[position].list.clone()
                    }))
                };
            let (answer, wait, is_prefetch) = match self.planner.next_step(&member, &candidates) {
                Step::Alone => break,
                Step::LookAgain => return Ok(Fetched::LookAgain),
                Step::Hold(wait) => (None, wait, true),
                // A list that waits for quota must not hold up members, which have buckets of their own.
                Step::Share { position, wait } => {
                    (Some(join(position, 0, !candidates[position].has_room)), wait, false)
                }
                Step::Join { position, pages, wait } => (Some(join(position, pages, false)), wait, true),
                Step::Start { position, own, others, wait } => {
                    let answer = self.clone().start(candidates[position].list.clone(), &own, ready);
                    self.start_others(others, &member, &inner);
                    let Some(wait) = wait else { break };
                    (Some(answer), wait, true)
                }
            };
            match self.wait(&member, answer, wait, is_prefetch).await {
                Waited::For(Fetched::Answer(list))
                    if list.entry.document.members.contains_key(&member.call.route.id) =>
                {
                    return Ok(Fetched::Answer(FetchedAnswer { outcome: Outcome::Listed, ..list }));
                }
                Waited::ForEnd => {}
                Waited::For(Fetched::Unshared) => break,
                Waited::For(_) | Waited::InVain => return Ok(Fetched::LookAgain),
            }
        }
        drop(undecided);
        let began = Instant::now();
        let fetched = inner.oneshot(member.clone()).await?;
        self.planner.note_latency(&member, began.elapsed());
        Ok(fetched)
    }

    /// Waits for a list's answer. With none, or only a prefetch's first pages, it waits for the next prefetch to end.
    async fn wait(&self, member: &Miss, answer: Option<Answer<Fetched>>, wait: Wait, is_prefetch: bool) -> Waited {
        let Wait { until, ended, waiter } = wait;
        let answered = async {
            match futures_util::future::OptionFuture::from(answer).await {
                Some(Ok(Fetched::Answer(list))) if is_prefetch && !list.is_complete && list.entry.status == 200 => {}
                // It has yet to start, or has ended and is yet to be settled.
                Some(Ok(Fetched::Unshared)) if is_prefetch => {}
                Some(fetched) => return fetched.map_or(Waited::InVain, Waited::For),
                None => {}
            }
            ended.await;
            Waited::ForEnd
        };
        let fetches = self.planner.awaited_fetches(member);
        let mut stalls: FuturesUnordered<_> = fetches.iter().map(|fetch| fetch.stalled(LONGEST_SILENCE)).collect();
        let mut result = pin!(async {
            tokio::select! {
                biased;
                waited = answered => waited,
                Some(()) = stalls.next() => Waited::InVain,
            }
        });
        let mut waited = timeout_at(until, &mut result).await;
        if waited.is_err() && waiter.is_in_crowd() {
            waited = timeout_at(member.call.arrived + member.call.max_age.min(LONGEST_WAIT), result).await;
        }
        self.planner.end_wait(member, waiter);
        waited.unwrap_or(Waited::InVain)
    }

    /// Fetches a list for a reader who asked for it, and with it those that were read beside it.
    async fn list(self: Arc<Self>, mut list: Miss, inner: impl Inner<Miss, Fetched>) -> Result<Fetched, Failure> {
        let is_free = list.call.has_trusted_token() && list.may_use_list;
        let others = if is_free { self.planner.note_reader(&list) } else { Vec::new() };
        if !others.is_empty() {
            list.ttl = self.lifetimes.ttl(&list.call);
            self.start_others(others, &list, &inner);
        }
        let fetched = inner.oneshot(list.clone()).await?;
        if let Fetched::Answer(FetchedAnswer { entry, is_complete: true, outcome: Outcome::Miss, .. }) = &fetched {
            self.planner.note_answer(&list, entry);
        }
        Ok(fetched)
    }

    /// Starts each list that has quota and is not fresh for long, and waits for none.
    fn start_others(self: &Arc<Self>, orders: Vec<Order>, reader: &Miss, inner: &impl Inner<Miss, Fetched>) {
        for order in orders {
            let Some(mut list) = self.read_of(&order.target, reader).filter(|list| !self.is_gone(list)) else {
                self.planner.cancel(reader, &order);
                continue;
            };
            let (prefetcher, mut inner) = (self.clone(), inner.clone());
            list.call.max_age /= 4;
            tokio::spawn(async move {
                list.stored = prefetcher.entries.lookup(list.principal, &list.call.route).await;
                let is_fresh = list.stored.latest().is_some_and(|(_, entry)| entry.is_fresh_for(&list.call));
                if !is_fresh
                    && prefetcher.quota.has_room(&list.call)
                    && let Ok(inner) = inner.ready().await
                {
                    drop(prefetcher.start(list, &order, inner));
                } else {
                    prefetcher.planner.cancel(&list, &order);
                }
            });
        }
    }

    /// Detached, so that the order is settled even if all who waited have hung up.
    fn start(self: Arc<Self>, list: Miss, order: &Order, ready: &mut impl Inner<Miss, Fetched>) -> Answer<Fetched> {
        self.started.with_label_values(&[<&str>::from(order.reason)]).inc();
        self.planner.note_start(&list);
        // Behind members that queue for quota, it would come too late for all others.
        let call = Call { is_urgent: true, ..list.call.clone() };
        let answer = ready.call(Miss { call, demand: Demand::Pages(order.pages), ..list.clone() });
        let task = tokio::spawn(async move {
            let fetched = timeout(list.ttl, answer).await.unwrap_or(Err(Failure::Timeout));
            if let Ok(Fetched::LookAgain) = fetched {
                // Another replica has fetched it, and its hits here count all the same.
                let stored = self.entries.lookup(list.principal, &list.call.route).await;
                stored.latest().into_iter().for_each(|(_, entry)| self.planner.note_answer(&list, entry));
            }
            self.planner.note_prefetch(&list, &fetched);
            fetched
        });
        Box::pin(async { task.await.map_err(|error| Failure::upstream(&error))? })
    }
}

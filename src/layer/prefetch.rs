//! Fetches a list in place of a run of its members. [`accounts`] decides when that pays.

mod accounts;

use std::{sync::Arc, time::Duration};

use prometheus::IntCounterVec;
use tokio::time::{timeout, timeout_at};
use tower::{Layer, Service, ServiceExt, layer::layer_fn};

use self::accounts::{Accounts, Order};
use super::{
    lifetimes::Lifetimes,
    miss::{Demand, Fetched, FetchedAnswer, Miss},
};
use crate::{
    Config,
    message::{Answer, Failure, Fetch, Inner, Outcome, forward_to_inner},
    metrics::Metrics,
    quota::Quota,
    store::{Entries, SourceState, Stored},
    tombstones::Tombstones,
};

/// How long a member waits for its list, if the TTL is longer.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Prefetch<S> {
    /// `None` if prefetch is off.
    prefetcher: Option<Arc<Prefetcher>>,
    inner: S,
}

struct Prefetcher {
    accounts: Accounts,
    entries: Arc<dyn Entries>,
    tombstones: Arc<Tombstones>,
    lifetimes: Arc<Lifetimes>,
    quota: Arc<Quota>,
    started: IntCounterVec,
}

impl<S> Prefetch<S> {
    pub(crate) fn layer(
        config: &Config,
        entries: Arc<dyn Entries>,
        tombstones: Arc<Tombstones>,
        lifetimes: Arc<Lifetimes>,
        quota: Arc<Quota>,
        metrics: &Metrics,
    ) -> impl Layer<S, Service = Self> + use<S> {
        let started = metrics.counters("prefetches_total", "Lists fetched in place of members.", &["reason"]);
        let accounts = Accounts::new(config.replicas(), metrics);
        let prefetcher = config
            .cache
            .prefetch
            .then(|| Arc::new(Prefetcher { accounts, entries, tombstones, lifetimes, quota, started }));
        layer_fn(move |inner| Self { prefetcher: prefetcher.clone(), inner })
    }
}

impl<S: Inner<Miss, Fetched>> Service<Miss> for Prefetch<S> {
    forward_to_inner!(Fetched);

    fn call(&mut self, miss: Miss) -> Answer<Fetched> {
        let Some(prefetcher) = self.prefetcher.clone() else { return Box::pin(self.inner.call(miss)) };
        match prefetcher.list_of(&miss) {
            Some(list) => Box::pin(prefetcher.member(miss, list, self.inner.clone())),
            None if miss.call.route.is_list => Box::pin(prefetcher.list(miss, self.inner.clone())),
            None => Box::pin(self.inner.call(miss)),
        }
    }
}

impl Prefetcher {
    /// The read of the list that could answer a member.
    fn list_of(&self, member: &Miss) -> Option<Miss> {
        let call = &member.call;
        let read = call.route.read().filter(|read| read.list().is_some())?;
        let state = &member.stored.sources[1];
        // A fresh list has had its say, and a second would say the same.
        let is_fresh =
            state.entry.as_ref().is_some_and(|list| list.start.version == state.version && list.is_fresh_for(call));
        if !call.has_trusted_token()
            || !member.may_use_list
            || call.max_age.is_zero()
            || is_fresh
            || self.is_gone(member)
        {
            return None;
        }
        let mut list = self.read_of(&read.list_target(call.target.as_str())?, member)?;
        list.call.max_age = call.max_age;
        // The answer must also be newer than any other that has shown the member.
        list.stored.sources[0] = SourceState { answered: member.stored.min_sequence(), ..state.clone() };
        Some(list)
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

    /// Answers a member from its list, if that is under way or worth fetching.
    async fn member(
        self: Arc<Self>,
        member: Miss,
        list: Miss,
        mut inner: impl Inner<Miss, Fetched>,
    ) -> Result<Fetched, Failure> {
        if self.accounts.is_paused(&list) {
            return inner.oneshot(member).await;
        }
        // A list that waits for quota must not hold up members, which have buckets of their own.
        let has_room = self.quota.has_room(&list.call);
        let deadline = member.call.arrived + member.call.max_age.min(LONGEST_WAIT);
        let join = Miss { demand: Demand::Join { only_if_sent: !has_room }, ..list.clone() };
        let mut fetched = timeout_at(deadline, inner.ready().await?.call(join)).await;
        if let Ok(Ok(Fetched::Unshared)) = fetched {
            let mut orders = self.accounts.note_miss(&list, member.call.route.id, has_room);
            let Some(own) = orders.pop() else { return inner.oneshot(member).await };
            self.start_others(orders, &member, &inner);
            let started = self.clone().start(list, own, inner.ready().await?);
            fetched = timeout_at(deadline, async { started.await.map_err(|error| Failure::upstream(&error))? }).await;
        }
        Ok(match fetched {
            Ok(Ok(Fetched::Answer(list))) if list.entry.document.members.contains_key(&member.call.route.id) => {
                Fetched::Answer(FetchedAnswer { outcome: Outcome::Listed, ..list })
            }
            _ => Fetched::LookAgain,
        })
    }

    /// Fetches a list for a reader who asked for it, and with it those that were read beside it.
    async fn list(self: Arc<Self>, mut list: Miss, inner: impl Inner<Miss, Fetched>) -> Result<Fetched, Failure> {
        let others = if list.call.has_trusted_token() { self.accounts.note_reader(&list) } else { Vec::new() };
        if !others.is_empty() {
            list.ttl = self.lifetimes.ttl(&list.call);
            self.start_others(others, &list, &inner);
        }
        let fetched = inner.oneshot(list.clone()).await?;
        if let Fetched::Answer(FetchedAnswer { entry, is_understood: true, outcome: Outcome::Miss, .. }) = &fetched {
            self.accounts.note_answer(&list, entry);
        }
        Ok(fetched)
    }

    /// Starts each list that has quota and is not fresh for long, and waits for none.
    fn start_others(self: &Arc<Self>, orders: Vec<Order>, reader: &Miss, inner: &impl Inner<Miss, Fetched>) {
        for order in orders {
            let Some(mut list) = self.read_of(&order.target, reader).filter(|list| !self.is_gone(list)) else {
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
                    prefetcher.start(list, order, inner);
                }
            });
        }
    }

    /// Detached, so that the result is accounted for even if all who waited have hung up.
    fn start(
        self: Arc<Self>,
        list: Miss,
        order: Order,
        ready: &mut impl Inner<Miss, Fetched>,
    ) -> tokio::task::JoinHandle<Result<Fetched, Failure>> {
        self.started.with_label_values(&[<&str>::from(order.reason)]).inc();
        let answer = ready.call(Miss { demand: Demand::Pages(order.pages), ..list.clone() });
        tokio::spawn(async move {
            let fetched = timeout(list.ttl.min(LONGEST_WAIT), answer).await.unwrap_or(Err(Failure::Timeout));
            self.accounts.note_prefetch(&list, order.reason, &fetched);
            fetched
        })
    }
}

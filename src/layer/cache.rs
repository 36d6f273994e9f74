//! Answers reads from the store, and shares one fetch among those it cannot answer.

mod asks;
mod fill;
mod flight;
mod lifetimes;
mod promotion;
mod proof;
mod respond;
mod sightings;
mod working_set;

use std::{sync::Arc, time::Duration};

use http::{StatusCode, header};

use self::{
    asks::Asks,
    fill::{Filler, Landing},
    flight::Flights,
    lifetimes::Lifetimes,
    promotion::Promotion,
    working_set::WorkingSets,
};
use super::{Middleware, Stack, throttle::Quota};
use crate::{
    Config,
    arm::claims::Principal,
    call::{Answer, Call, Reply},
    eventual::Eventual,
    failure::Failure,
    metrics::Metrics,
    outcome::Outcome,
    store::{Key, Look, Store, entry::Entry, tombstones::Tombstones},
};

pub(crate) struct Cache {
    store: Arc<dyn Store>,
    tombstones: Arc<Tombstones>,
    lifetimes: Lifetimes,
    filler: Filler,
    flights: Flights,
    promotion: Promotion,
    working_sets: WorkingSets,
    quota: Arc<Quota>,
    read_timeout: Duration,
}

/// A cacheable read, and what its caller may be given.
#[derive(Clone)]
struct Reader {
    call: Call,
    asks: Asks,
    /// Whom the token claims to be.
    principal: Principal,
    /// Whether ARM has vouched for that. If not, the reader gets nothing that is stored.
    is_proven: bool,
    /// The caller's own cap on age, from its request and the rules.
    max_age: Duration,
}

/// A stored answer to a read.
struct Found<'a> {
    entry: &'a Entry,
    outcome: Outcome,
}

impl Middleware for Cache {
    fn handle(self: &Arc<Self>, call: Call, next: &Stack) -> Answer {
        let reader = match self.reader(call) {
            Ok(reader) => reader,
            Err(call) => return self.pass_through(call, next),
        };
        let max_age = if reader.is_proven { self.max_age(&reader) } else { Duration::ZERO };
        match self.store.look_to_serve(reader.principal, &reader.call.route, max_age) {
            Eventual::Now(look) => self.answer(reader, look, next),
            Eventual::Later(look) => {
                let (cache, next) = (self.clone(), next.clone());
                Eventual::later(async move { cache.answer(reader, look.await, &next).await })
            }
        }
    }
}

impl Cache {
    pub(crate) fn new(
        config: &Config,
        store: Arc<dyn Store>,
        tombstones: Arc<Tombstones>,
        quota: Arc<Quota>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            store,
            tombstones,
            lifetimes: Lifetimes::new(config),
            filler: Filler::new(config, metrics),
            flights: Flights::new(config.limits.waiters),
            promotion: Promotion::new(&config.limits),
            working_sets: WorkingSets::new(config.replicas()),
            quota,
            read_timeout: config.limits.read_timeout,
        }
    }

    /// Gives the call back if the cache must not answer it.
    #[inline]
    fn reader(&self, mut call: Call) -> Result<Reader, Call> {
        let asks = call.route.read().filter(|_| call.body.is_empty()).and_then(|_| Asks::of(&call.headers));
        let Some(asks) = asks else { return Err(call) };
        let max_age = asks.max_age.min(self.lifetimes.cap_for(&call));
        let (principal, is_proven) = if call.route.is_metadata() {
            // Fetched with no token, so that the answer is anyone's.
            call.headers.remove(header::AUTHORIZATION);
            call.token = None;
            (Principal::ANONYMOUS, true)
        } else if let Some(token) = &call.token {
            (token.principal, token.is_trusted(call.arrived))
        } else {
            return Err(call);
        };
        Ok(Reader { call, asks, principal, is_proven, max_age })
    }

    #[inline]
    fn answer(self: &Arc<Self>, reader: Reader, look: Look, next: &Stack) -> Answer {
        if let Some(found) = self.find(&reader, &look) {
            return Eventual::Now(Ok(self.serve(reader, &look, found)));
        }
        Eventual::later(self.clone().miss(reader, look, next.clone()))
    }

    #[inline]
    fn serve(&self, reader: Reader, look: &Look, found: Found) -> Reply {
        let is_from_list = match found.outcome {
            Outcome::Hit => reader.call.route.is_list,
            Outcome::Member => look.sources[1].entry.as_deref().is_some_and(|list| std::ptr::eq(list, found.entry)),
            _ => false,
        };
        if is_from_list {
            self.working_sets.count_hit(&reader, found.entry);
        }
        respond::stored(reader, look, found)
    }

    /// The stored answer that is fresh for this reader.
    #[inline]
    fn find<'a>(&self, reader: &Reader, look: &'a Look) -> Option<Found<'a>> {
        let (source, entry) = look.latest().filter(|_| reader.is_proven)?;
        let route = &reader.call.route;
        if !self.is_fresh(entry, reader) {
            return None;
        }
        let outcome = match (source, entry.status) {
            (0, StatusCode::OK) => Outcome::Hit,
            (0, _) if self.tombstones.cover(reader.principal, &route.tracked) => Outcome::Tombstone,
            // Presence answers. Absence answers nothing.
            (1.., _) if entry.document.members.contains_key(&route.id) => Outcome::Member,
            _ => return None,
        };
        Some(Found { entry, outcome })
    }

    fn is_fresh(&self, entry: &Entry, reader: &Reader) -> bool {
        entry.age(reader.call.arrived) < entry.life.min(self.max_age(reader))
    }

    fn max_age(&self, reader: &Reader) -> Duration {
        reader.max_age.min(self.lifetimes.ttl(&reader.call.route))
    }

    async fn miss(self: Arc<Self>, mut reader: Reader, mut look: Look, next: Stack) -> Result<Reply, Failure> {
        let (mut may_prove, mut may_use_list) = (!reader.is_proven, true);
        loop {
            if self.filler.passes_through(reader.key()) {
                return self.pass_through(reader.call, &next).await;
            }
            if std::mem::take(&mut may_prove) && self.prove_cheaply(&reader, &look, &next).await {
                reader.is_proven = true;
            } else if may_use_list && let Some(list) = self.fetch_list_for(&reader, &look, &next).await {
                if let Landing::Answered(list) = &list
                    && list.is_fresh_for(&reader)
                    && list.entry.document.members.contains_key(&reader.call.route.id)
                {
                    return Ok(respond::stored(reader, &look, Found { entry: &list.entry, outcome: Outcome::Listed }));
                }
                may_use_list = false;
            } else {
                let (landing, is_leader) = self.fetch_shared(&reader, &look, &next).await;
                match landing {
                    Landing::Answered(answered) if answered.refuses_another_token(&reader) => reader.is_proven = false,
                    Landing::Answered(answered) if !answered.is_fresh_for(&reader) => {}
                    Landing::Answered(answered) if !answered.is_arm_failing() => {
                        return Ok(respond::fetched(reader, &answered, is_leader));
                    }
                    Landing::Answered(answered) => {
                        let stale = self.stale(reader).await;
                        return Ok(stale.unwrap_or_else(|reader| respond::fetched(reader, &answered, is_leader)));
                    }
                    Landing::Failed(failure) => return self.stale(reader).await.map_err(|_| failure),
                    Landing::TooLarge => return self.pass_through(reader.call, &next).await,
                    Landing::Elsewhere => may_prove = !reader.is_proven,
                }
            }
            look = self.store.look(reader.principal, &reader.call.route).await;
            if let Some(found) = self.find(&reader, &look) {
                return Ok(self.serve(reader, &look, found));
            }
        }
    }

    /// An expired entry, for the types that prefer it to an error. Never one that a write touched.
    async fn stale(&self, reader: Reader) -> Result<Reply, Reader> {
        if !reader.is_proven || !self.lifetimes.outlives_errors(&reader.call.route) {
            return Err(reader);
        }
        let look = self.store.look(reader.principal, &reader.call.route).await;
        match look.latest() {
            Some((0, entry)) if entry.age(reader.call.arrived) < entry.life_on_error.min(reader.max_age) => {
                Ok(respond::stored(reader, &look, Found { entry, outcome: Outcome::Stale }))
            }
            _ => Err(reader),
        }
    }

    /// Forwards a call. What ARM says is newer than what is stored, which must not be served after it.
    fn pass_through(&self, call: Call, next: &Stack) -> Answer {
        let Some(principal) = call.claimed_principal().filter(|_| call.route.read().is_some()) else {
            return next.run(call);
        };
        let route = call.route.clone();
        next.run(call).then(&self.store, move |store, reply| match &reply {
            Ok(answer) if fill::tells_of_resource(answer.response.status()) => {
                store.finish(principal, &route, None).then(&(), |(), ()| Eventual::Now(reply))
            }
            _ => Eventual::Now(reply),
        })
    }

    /// For shadow mode: forwards a call by itself, and also gives what the cache would have answered.
    pub(crate) async fn rehearse(self: Arc<Self>, call: Call, next: Stack) -> Result<(Reply, Rehearsal), Failure> {
        let mut reader = match self.reader(call) {
            Ok(reader) => reader,
            Err(call) => return Ok((self.pass_through(call, &next).await?, Rehearsal::Bypass)),
        };
        let look = self.store.look(reader.principal, &reader.call.route).await;
        if let Some(found) = self.find(&reader, &look) {
            let real = next.run(reader.call.clone()).await?;
            reader.asks.gzip = false;
            return Ok((real, Rehearsal::Hit(respond::stored(reader, &look, found))));
        }
        let landing = match self.filler.passes_through(reader.key()) {
            true => Landing::TooLarge,
            false => self.fill(self.new_flight(&reader), reader.call.clone(), &next).await,
        };
        match landing {
            Landing::Answered(answered) => Ok((respond::fetched(reader, &answered, true), Rehearsal::Miss)),
            Landing::Failed(failure) => Err(failure),
            Landing::TooLarge | Landing::Elsewhere => {
                Ok((self.pass_through(reader.call, &next).await?, Rehearsal::Bypass))
            }
        }
    }
}

/// What the cache would have done with a call.
pub(crate) enum Rehearsal {
    Bypass,
    Miss,
    Hit(Reply),
}

impl Reader {
    fn key(&self) -> Key {
        Key(self.principal, self.call.route.read().map(|read| read.own().url).unwrap_or_default())
    }
}

//! Answers a read from the store. A miss goes down the `fetch` branch, and what is not cacheable to `inner`.

mod cause;
mod directives;
mod respond;

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use http::{StatusCode, header};
use tower::{Layer, Service, ServiceExt, layer::layer_fn};

use self::directives::CacheDirectives;
use super::{
    lifetimes::Lifetimes,
    miss::{Demand, Fetched, Miss, tells_of_resource},
    verify::ListChecks,
};
use crate::{
    arm::{claims::Principal, route::OWN},
    message::{Answer, Call, Entry, Failure, Fetch, Inner, Outcome, Reply},
    store::{Entries, Stored},
    tombstones::Tombstones,
};

/// A reader that is told this often to look again asks ARM by itself.
const MAX_LOOKUPS: usize = 5;

#[derive(Clone)]
pub(crate) struct Lookup<F, S>(Arc<Cache<F, S>>);

/// Shared, so that a hit clones neither branch.
struct Cache<F, S> {
    entries: Arc<dyn Entries>,
    tombstones: Arc<Tombstones>,
    lifetimes: Arc<Lifetimes>,
    list_checks: Arc<ListChecks>,
    fetch: F,
    inner: S,
}

/// A cacheable read.
struct Reader {
    call: Call,
    directives: CacheDirectives,
    /// Whom the token claims to be.
    principal: Principal,
    /// The caller's own cap on age, which holds for a stale answer too.
    cap: Duration,
    /// ARM must have accepted the token within this time too, so that revocation shows as soon as any other change.
    ttl: Duration,
}

impl<F: Clone, S> Lookup<F, S> {
    pub(crate) fn layer(
        entries: Arc<dyn Entries>,
        tombstones: Arc<Tombstones>,
        lifetimes: Arc<Lifetimes>,
        list_checks: Arc<ListChecks>,
        fetch: F,
    ) -> impl Layer<S, Service = Self> {
        layer_fn(move |inner| {
            let (entries, tombstones, lifetimes) = (entries.clone(), tombstones.clone(), lifetimes.clone());
            Self(Arc::new(Cache {
                entries,
                tombstones,
                lifetimes,
                list_checks: list_checks.clone(),
                fetch: fetch.clone(),
                inner,
            }))
        })
    }
}

impl<F: Inner<Miss, Fetched>, S: Inner> Service<Call> for Lookup<F, S> {
    type Response = Reply;
    type Error = Failure;
    type Future = Answer;

    /// A hit needs neither branch, so each is asked only when a call takes it.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut call: Call) -> Answer {
        let is_cacheable = call.route.read().is_some() && call.body.is_empty();
        let directives = is_cacheable.then(|| CacheDirectives::of(&call.headers)).flatten();
        let principal = if call.route.is_metadata() { Some(Principal::ANONYMOUS) } else { call.claimed_principal() };
        let Some((directives, principal)) = directives.zip(principal) else { return self.0.clone().pass_through(call) };
        let cap = call.max_age.min(directives.max_age).min(self.0.lifetimes.cap_for(&call));
        let ttl = self.0.lifetimes.ttl(&call);
        call.max_age = cap.min(ttl);
        if principal == Principal::ANONYMOUS {
            // Fetched with no token, so that the answer is anyone's.
            call.headers.remove(header::AUTHORIZATION);
            call.token = None;
        }
        Box::pin(self.0.clone().read(Reader { call, directives, principal, cap, ttl }))
    }
}

impl<F: Inner<Miss, Fetched>, S: Inner> Cache<F, S> {
    async fn read(self: Arc<Self>, reader: Reader) -> Result<Reply, Failure> {
        let (mut may_use_list, mut miss_cause) = (true, None);
        for _ in 0..MAX_LOOKUPS {
            let stored = self.entries.lookup(reader.principal, &reader.call.route).await;
            for entry in stored.sources.iter().filter_map(|source| source.entry.as_ref()) {
                self.tombstones.note_entry(reader.principal, entry).await;
                reader.note_acceptance(entry);
            }
            let is_proven = reader.is_proven();
            // A hit needs a proven token. A tombstone's 404 needs only a trusted one: no 404 renews the proof,
            // and none holds guarded data.
            if let Some((entry, outcome)) = self.find(&reader, &stored)
                && (is_proven || outcome == Outcome::Tombstone && reader.is_trusted())
            {
                return Ok(respond::stored(reader, entry, outcome));
            }
            miss_cause = miss_cause.or_else(|| Some(cause::of(&reader, &stored, reader.ttl)));
            let fetched = self.miss(&reader, stored, is_proven, may_use_list).await;
            if is_failing(&fetched)
                && let Some(entry) = self.stale(&reader).await
            {
                return Ok(respond::stored(reader, &entry, Outcome::Stale));
            }
            match fetched? {
                Fetched::Answer(answer) => {
                    return Ok(Reply { miss_cause, ..respond::fetched(reader, &answer) });
                }
                Fetched::Stream(reply) => {
                    let reply = reply.lock().take();
                    return reply.ok_or_else(|| Failure::Upstream("the answer was lost".into()));
                }
                Fetched::Unshared => break,
                // A reader waits for a list only once. One whose token was unproven may have waited only for the proof.
                Fetched::LookAgain => may_use_list &= !is_proven,
            }
        }
        self.pass_through(reader.call).await
    }

    /// The stored answer that is fresh for this reader.
    fn find<'a>(&self, reader: &Reader, stored: &'a Stored) -> Option<(&'a Arc<Entry>, Outcome)> {
        let (source, entry) = stored.latest().filter(|(_, entry)| entry.is_fresh_for(&reader.call))?;
        let (route, is_own) = (&reader.call.route, source == OWN);
        let outcome = match (is_own, entry.status) {
            (true, StatusCode::OK) => Outcome::Hit,
            (true, _) if self.tombstones.table.cover(reader.principal, &route.tracked) => Outcome::Tombstone,
            (false, _) if !self.list_checks.may_answer(route, source, reader.call.arrived) => return None,
            // Lists are filtered by role, so one that lacks the resource does not show that it is gone.
            (false, _) if entry.document.members.contains_key(&route.id) => Outcome::Member,
            _ => return None,
        };
        Some((entry, outcome))
    }

    fn miss(&self, reader: &Reader, stored: Stored, is_proven: bool, may_use_list: bool) -> Answer<Fetched> {
        let (mut call, principal) = (reader.call.clone(), reader.principal);
        call.fetch = Some(Arc::new(Fetch::new(principal)));
        call.is_urgent |= stored.follows_write;
        let ttl = self.lifetimes.jittered_ttl(&call);
        let miss = Miss { call, principal, is_proven, stored, ttl, demand: Demand::WHOLE, may_use_list };
        Box::pin(self.fetch.clone().oneshot(miss))
    }

    /// An expired entry, for the types that prefer it to an error. Never one that a write touched.
    async fn stale(&self, reader: &Reader) -> Option<Arc<Entry>> {
        // An ARM that fails can prove no token.
        if !reader.is_trusted() || !self.lifetimes.outlives_errors(&reader.call.route) {
            return None;
        }
        let stored = self.entries.lookup(reader.principal, &reader.call.route).await;
        let (source, entry) = stored.latest()?;
        (source == OWN && entry.age(reader.call.arrived) < entry.life_on_error.min(reader.cap)).then(|| entry.clone())
    }

    /// Forwards a call. What ARM says is newer than what is stored, which must not be served after it.
    fn pass_through(self: Arc<Self>, call: Call) -> Answer {
        let (principal, route) = (call.claimed_principal(), call.route.clone());
        let answer = self.inner.clone().oneshot(call);
        Box::pin(async move {
            let reply = answer.await?;
            if let Some(principal) = principal.filter(|_| route.read().is_some() && tells_of_resource(reply.status())) {
                self.entries.finish(principal, &route, None).await;
            }
            Ok(reply)
        })
    }
}

impl Reader {
    /// Another replica's entry shows that ARM accepted the token that fetched it.
    fn note_acceptance(&self, entry: &Entry) {
        if let Some(token) = self.call.token.as_ref().filter(|token| entry.token == Some(token.id))
            && entry.status == StatusCode::OK
            && !self.is_proven()
        {
            token.accepted(entry.start.sent);
        }
    }

    /// Whether the token is no forgery. If it may be, the reader gets nothing that is stored.
    fn is_trusted(&self) -> bool {
        self.call.token.as_ref().is_none_or(|token| token.is_trusted(self.call.arrived))
    }

    /// Whether ARM has accepted the token within the TTL of what it reads.
    fn is_proven(&self) -> bool {
        self.call.token.as_ref().is_none_or(|token| token.was_accepted_within(self.ttl, self.call.arrived))
    }
}

fn is_failing(fetched: &Result<Fetched, Failure>) -> bool {
    match fetched {
        Ok(Fetched::Answer(answer)) => answer.entry.status.is_server_error() || answer.entry.status == 429,
        other => other.is_err(),
    }
}

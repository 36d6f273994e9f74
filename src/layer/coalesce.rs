//! One fetch for many readers.
//!
//! A reader joins a fetch that has left only if it would have accepted that answer from the cache.
//! Otherwise it starts the next, which waits a moment for the one ahead so that others can join it.

mod stalls;

use std::{future::ready, sync::Arc, time::Duration};

use http::StatusCode;
use tokio::time::{Instant, sleep_until, timeout};
use tower::{Layer, Service, ServiceExt, layer::layer_fn};

use self::stalls::Stalls;
use super::{
    lifetimes::UNSETTLED,
    miss::{Demand, Fetched, FetchedAnswer, Miss},
};
use crate::{
    arm::{digest::Digest, route::OWN},
    config::Limits,
    message::{Answer, Failure, Fetch, Inner, Outcome, Start, Token, forward_to_inner},
    store::Key,
    task::InFlight,
};

/// How long a fetch waits for the one ahead of it.
const LONGEST_QUEUE: Duration = Duration::from_secs(2);
/// Past `read_timeout`, a reader gives up at a silence this long.
const LAST_SILENCE: Duration = Duration::from_secs(2);

type Fetches = InFlight<Key, Result<Fetched, Failure>, Running>;

#[derive(Clone)]
pub(crate) struct Coalesce<S> {
    fetches: Arc<Fetches>,
    stalls: Arc<Stalls>,
    max_fetches: usize,
    read_timeout: Duration,
    inner: S,
}

/// A fetch under way.
struct Running {
    fetch: Arc<Fetch>,
    token: Option<Arc<Token>>,
    was_proven: bool,
    ttl: Duration,
    stall_limit: Duration,
}

impl<S> Coalesce<S> {
    pub(crate) fn layer(limits: &Limits) -> impl Layer<S, Service = Self> + use<S> {
        let (max_fetches, read_timeout) = (limits.waiters, limits.read_timeout);
        layer_fn(move |inner| Self {
            fetches: Arc::default(),
            stalls: Arc::default(),
            max_fetches,
            read_timeout,
            inner,
        })
    }
}

impl<S: Inner<Miss, Fetched>> Service<Miss> for Coalesce<S> {
    forward_to_inner!(Fetched);

    /// Joins or starts the fetch before it returns.
    fn call(&mut self, miss: Miss) -> Answer<Fetched> {
        let joined = self.fetches.join_or_try_start(
            miss.key(),
            |running| running.serves(&miss),
            |others| {
                let (Demand::Pages(_), Some(fetch)) = (miss.demand, miss.call.fetch.clone()) else {
                    return Err(Ok(Fetched::Unshared));
                };
                if self.fetches.len() >= self.max_fetches {
                    return Err(Err(Failure::Overloaded("fetches under way")));
                }
                let ahead = others
                    .iter()
                    .rfind(|other| other.about.is_open_to(&miss) && !other.about.is_stalled_for(&miss))
                    .cloned();
                let stall_limit =
                    self.stalls.limit(&miss, others.iter().filter(|other| other.about.is_stalled_for(&miss)).count());
                let (token, was_proven) = (miss.call.token.clone(), miss.is_proven);
                let running = Running { fetch, token, was_proven, ttl: miss.ttl, stall_limit };
                let (mut miss, inner, stalls) = (miss.clone(), self.inner.clone(), self.stalls.clone());
                Ok((running, async move {
                    if let Some(ahead) = ahead {
                        let _ = timeout(LONGEST_QUEUE, ahead.result()).await;
                    }
                    // The fetch serves later readers too, so its deadlines are its own.
                    miss.call.arrived = Instant::now();
                    let route = miss.call.route.clone();
                    inner.oneshot(miss).await.inspect(|fetched| stalls.note_answer(&route, fetched))
                }))
            },
        );
        let (task, is_own) = match joined {
            Ok(joined) => joined,
            Err(result) => return Box::pin(ready(result)),
        };
        let (Demand::Pages(pages) | Demand::Join { pages, .. }) = miss.demand;
        task.about.fetch.allow_pages(pages);
        let (arrived, token, read_timeout) = (miss.call.arrived, miss.token_id(), self.read_timeout);
        let stall_limit = task.about.stall_limit_for(&miss);
        let again = self.clone().oneshot(miss);
        Box::pin(async move {
            let fetch = &task.about.fetch;
            // An answer that keeps arriving is waited for.
            let overdue = async {
                sleep_until(arrived + read_timeout).await;
                fetch.stalled(LAST_SILENCE).await;
            };
            let another = async {
                fetch.stalled(stall_limit).await;
                again.await
            };
            let result = tokio::select! {
                biased;
                result = task.result() => result.ok_or_else(|| Failure::Upstream("the fetch was aborted".into()))?,
                () = overdue => return Err(Failure::Timeout),
                result = another, if !is_own => return result,
            };
            Ok(if is_own { result? } else { shared(result?, arrived, token == task.about.token_id()) })
        })
    }
}

impl Running {
    fn token_id(&self) -> Option<Digest> {
        self.token.as_ref().map(|token| token.id)
    }

    /// An unproven token shares only with itself, since it may be forged.
    fn is_open_to(&self, miss: &Miss) -> bool {
        let is_proven = || self.was_proven || self.token.as_ref().is_some_and(|token| token.is_trusted(Instant::now()));
        self.token_id() == miss.token_id() || miss.is_proven && is_proven()
    }

    /// `prefetch` decides how long members wait for a list.
    fn stall_limit_for(&self, miss: &Miss) -> Duration {
        if miss.demand == Demand::WHOLE { self.stall_limit } else { stalls::longest(self.ttl) }
    }

    fn is_stalled_for(&self, miss: &Miss) -> bool {
        self.fetch.silence() >= self.stall_limit_for(miss)
    }

    fn serves(&self, miss: &Miss) -> bool {
        let is_recent = |start: Start| {
            let life = if start.follows_write { self.ttl.min(UNSETTLED) } else { self.ttl };
            start.version == miss.stored.sources[OWN].version
                && start.sequence > miss.stored.min_sequence()
                && miss.call.arrived.saturating_duration_since(start.sent) < life.min(miss.call.max_age)
        };
        let may_be_unsent = !matches!(miss.demand, Demand::Join { only_if_sent: true, .. });
        self.is_open_to(miss) && !self.is_stalled_for(miss) && self.fetch.start.lock().map_or(may_be_unsent, is_recent)
    }
}

/// What a reader who joined a fetch gets of its result.
fn shared(fetched: Fetched, arrived: Instant, has_same_token: bool) -> Fetched {
    match fetched {
        Fetched::Answer(answer) => {
            let (entry, age) = (&answer.entry, answer.entry.age(arrived));
            // The body may have shortened the answer's life since the reader joined.
            let is_too_old = !age.is_zero() && age >= entry.life;
            let is_about_token = matches!(entry.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
            match is_too_old || is_about_token && !has_same_token {
                true => Fetched::LookAgain,
                false => Fetched::Answer(FetchedAnswer { outcome: Outcome::Coalesced, ..answer }),
            }
        }
        Fetched::Stream(_) => Fetched::Unshared,
        other => other,
    }
}

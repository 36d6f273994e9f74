//! Compares one item of a list with its own GET, before lists of that kind answer members, and now and then afterwards.
//!
//! The type table says where the two should be equal, but from little evidence.

mod checks;
mod compare;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::StatusCode;
use prometheus::IntCounterVec;
use tokio::time::{Instant, timeout};
use tower::{Layer, Service, ServiceExt, layer::layer_fn};

pub(crate) use self::checks::ListChecks;
use self::{
    checks::{Kind, Standing},
    compare::{Comparison, compare},
};
use super::miss::{Demand, Fetched, FetchedAnswer, Miss};
use crate::{
    arm::{
        digest::Digest,
        route::{LIST, OWN},
    },
    message::{Answer, Call, Entry, Failure, Fetch, Inner, Outcome, forward_to_inner},
    metrics::{Metrics, type_label},
    store::Stored,
    task::InFlight,
};

/// How long a reader waits for the comparisons of others, before it makes its own GET.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) struct Verify<S> {
    verifier: Arc<Verifier>,
    inner: S,
}

struct Verifier {
    checks: Arc<ListChecks>,
    /// Each gives its reader's own answer.
    comparisons: InFlight<Kind, Result<Fetched, Failure>>,
    results: IntCounterVec,
}

impl<S> Verify<S> {
    pub(crate) fn layer(checks: Arc<ListChecks>, metrics: &Metrics) -> impl Layer<S, Service = Self> + use<S> {
        let help = "Items of lists compared with their own GETs. A confirmed difference turns that kind of list off.";
        let results = metrics.counters("list_checks_total", help, &["type", "result"]);
        let verifier = Arc::new(Verifier { checks, comparisons: InFlight::default(), results });
        layer_fn(move |inner| Self { verifier: verifier.clone(), inner })
    }
}

impl<S: Inner<Miss, Fetched>> Service<Miss> for Verify<S> {
    forward_to_inner!(Fetched);

    fn call(&mut self, miss: Miss) -> Answer<Fetched> {
        match miss.call.route.read().and_then(|read| read.list()) {
            Some(_) => Box::pin(self.verifier.clone().member(miss, self.inner.clone())),
            None => Box::pin(self.inner.call(miss)),
        }
    }
}

impl Verifier {
    async fn member(self: Arc<Self>, member: Miss, inner: impl Inner<Miss, Fetched>) -> Result<Fetched, Failure> {
        let (call, route) = (&member.call, &member.call.route);
        let is_holder = |(source, entry): &(usize, &Arc<Entry>)| {
            *source != OWN && entry.is_fresh_for(call) && entry.document.members.contains_key(&route.id)
        };
        if let Some((source, holder)) = member.stored.latest().filter(is_holder).filter(|_| member.is_proven) {
            return self.answer_from(source, holder, &member, inner, Fetched::LookAgain).await;
        }
        let fetched = inner.clone().oneshot(member.clone()).await?;
        match &fetched {
            Fetched::Answer(FetchedAnswer { entry, outcome: Outcome::Listed, .. }) => {
                let (list, sources) = (digest_of(entry), route.read().map_or(&[][..], |read| &read.sources));
                let source = sources.iter().position(|source| Some(source.url) == list).unwrap_or(LIST);
                return self.answer_from(source, &entry.clone(), &member, inner, fetched).await;
            }
            single => own_entry(single).into_iter().for_each(|entry| self.checks.note_single(route, entry)),
        }
        Ok(fetched)
    }

    /// Gives `if_verified` once the holder's kind is verified, or else the member's own GET.
    async fn answer_from(
        self: Arc<Self>,
        source: usize,
        holder: &Arc<Entry>,
        member: &Miss,
        inner: impl Inner<Miss, Fetched>,
        if_verified: Fetched,
    ) -> Result<Fetched, Failure> {
        let (route, began) = (&member.call.route, Instant::now());
        let single = Miss { may_use_list: false, ..member.clone() };
        while let Some(kind) = self.checks.kind(route, source) {
            if self.checks.may_answer(route, source, Instant::now()) {
                return Ok(if_verified);
            } else if self.checks.rules_out(route, source) {
                break;
            }
            let check = self.clone().check(kind, holder.clone(), single.clone(), inner.clone());
            let (task, is_own) = self.comparisons.join_or_start(kind, check);
            if !is_own {
                match timeout(LONGEST_WAIT.saturating_sub(began.elapsed()), task.result()).await {
                    Ok(_) => continue,
                    Err(_) => break,
                }
            }
            return match task.result().await.ok_or_else(|| Failure::Upstream("the fetch was aborted".into()))?? {
                Fetched::LookAgain if self.checks.may_answer(route, source, Instant::now()) => Ok(if_verified),
                fetched => Ok(fetched),
            };
        }
        inner.oneshot(single).await
    }

    /// Compares a member that was just fetched, or else fetches and compares this one.
    async fn check(
        self: Arc<Self>,
        kind: Kind,
        holder: Arc<Entry>,
        member: Miss,
        inner: impl Inner<Miss, Fetched>,
    ) -> Result<Fetched, Failure> {
        if let Some((id, own)) = self.checks.single_in(kind, &holder)
            && compare(item(&holder, id), own.body.clone()).await == Comparison::Equal
        {
            self.mark_verified(kind, &member);
            return Ok(Fetched::LookAgain);
        }
        // Others wait for it, and would soon queue for quota themselves.
        let call = Call { is_urgent: true, ..member.call.clone() };
        let fetched = inner.clone().oneshot(Miss { call, ..member.clone() }).await?;
        let Some(own) = own_entry(&fetched) else { return Ok(fetched) };
        self.checks.note_single(&member.call.route, own);
        match compare(item(&holder, member.call.route.id), own.body.clone()).await {
            Comparison::Equal => self.mark_verified(kind, &member),
            Comparison::Inconclusive => self.count(&member, "inconclusive"),
            Comparison::Different(_) => {
                self.checks.doubt(kind);
                tokio::spawn(self.look_again(kind, holder, member, own.body.clone(), inner));
            }
        }
        Ok(fetched)
    }

    /// The resource may only have changed. It has not, if its GET is the same before and after a new list.
    async fn look_again(
        self: Arc<Self>,
        kind: Kind,
        holder: Arc<Entry>,
        member: Miss,
        before: Bytes,
        inner: impl Inner<Miss, Fetched>,
    ) {
        let fetch = async |target: &str, pages: usize| {
            let (fetch, arrived) = (Some(Arc::new(Fetch::new(member.principal))), Instant::now());
            let call = Call { fetch, arrived, max_age: Duration::ZERO, ..member.call.get(target)? };
            let miss = Miss { call, stored: Stored::default(), demand: Demand::Pages(pages), ..member.clone() };
            own_entry(&inner.clone().oneshot(miss).await.ok()?).cloned()
        };
        let (target, id) = (member.call.target.as_str(), member.call.route.id);
        let comparison = async {
            let holder = fetch(&spelled_as(&holder.url, target), holder.pages as usize + 1).await?;
            let comparison = compare(item(&holder, id), before.clone()).await;
            if let Comparison::Different(_) = comparison {
                let after = fetch(target, 1).await?;
                return (compare(after.body.clone(), before).await == Comparison::Equal).then_some(comparison);
            }
            Some(comparison)
        };
        match comparison.await {
            Some(Comparison::Equal) => self.mark_verified(kind, &member),
            Some(Comparison::Different(fields)) => {
                self.checks.turn_off(kind);
                self.count(&member, "different");
                let (list, member) = (&*holder.url, member.call.route.path.as_str());
                tracing::warn!(
                    list,
                    member,
                    ?fields,
                    "an item differs from its own GET, so such lists answer no members"
                );
            }
            Some(Comparison::Inconclusive) | None => self.count(&member, "inconclusive"),
        }
    }

    fn mark_verified(&self, kind: Kind, member: &Miss) {
        if self.checks.standing(kind, Instant::now()) != Standing::Off {
            self.checks.mark_verified(kind);
        }
        self.count(member, "equal");
    }

    fn count(&self, member: &Miss, result: &str) {
        self.results.with_label_values(&[type_label(member.call.route.kind), result]).inc();
    }
}

/// ARM's 200 for the very URL that was asked for.
fn own_entry(fetched: &Fetched) -> Option<&Arc<Entry>> {
    let Fetched::Answer(FetchedAnswer { entry, is_complete, outcome, .. }) = fetched else { return None };
    (*is_complete && *outcome != Outcome::Listed && entry.status == StatusCode::OK).then_some(entry)
}

/// Empty if the holder lacks it.
fn item(holder: &Entry, id: Digest) -> Bytes {
    holder.document.members.get(&id).map(|member| holder.body.slice(member.bytes.clone())).unwrap_or_default()
}

fn digest_of(entry: &Entry) -> Option<Digest> {
    entry.url.rsplit_once('?').map(|(path, query)| Digest::of(&[path, query]))
}

/// A normalised URL in the letter case of a member's target, since ARM can echo that in ids.
fn spelled_as(url: &str, member: &str) -> String {
    let (path, query) = url.rsplit_once('?').unwrap_or((url, ""));
    let spell = |name| member.split(['/', '?']).find(|own| own.eq_ignore_ascii_case(name)).unwrap_or(name);
    format!("{}?{query}", path.split('/').map(spell).collect::<Vec<_>>().join("/"))
}

//! Keeps each principal's [`Ledger`], and tells readers what to do by it. Nothing here does I/O.

use std::{sync::Arc, time::Duration};

use ahash::RandomState;
use http::StatusCode;
use parking_lot::Mutex;
use prometheus::{IntCounter, IntCounterVec};
use quick_cache::{Weighter, unsync::Cache};
use tokio::{sync::futures::OwnedNotified, time::Instant};

use super::{
    LONGEST_WAIT,
    allowance::Headcount,
    history::{ListHistory, MEMORY, Running},
    ledger::{Ledger, Order, Verdict},
};
use crate::{
    arm::{digest::Digest, page::Page, route::OWN},
    layer::miss::{Fetched, Miss},
    message::{Entry, Failure, Fetch, Outcome, Version},
    metrics::Metrics,
    store::Key,
};

/// How long members are fetched singly after a list was of no use.
const PAUSE: Duration = Duration::from_secs(60);
/// Roles change slowly.
const PAUSE_IF_FORBIDDEN: Duration = Duration::from_secs(600);
/// No further member waits for a list whose page has taken so long.
const STALL: Duration = Duration::from_secs(1);
const MAX_BYTES: u64 = 4 << 20;

pub(super) struct Planner {
    /// For each principal and subscription.
    ledgers: Mutex<Cache<Key, Ledger, LedgerWeight, RandomState>>,
    weight: usize,
    pauses: IntCounterVec,
    declined: IntCounterVec,
    pages: IntCounter,
}

/// A list that could answer a member.
pub(super) struct Candidate {
    pub(super) list: Miss,
    /// Whether it is the subscription's.
    pub(super) is_wide: bool,
    /// Whether it could leave without a wait for quota.
    pub(super) has_room: bool,
}

/// What a member does next. A position is among its candidates.
pub(super) enum Step {
    /// Its own GET.
    Alone,
    /// Its list has arrived since it looked.
    LookAgain,
    /// Wait for a prefetch to end, and ask again.
    Hold(Wait),
    /// Share a fetch that some reader may have begun.
    Share {
        position: usize,
        wait: Wait,
    },
    /// Share the prefetch under way, and let it take so many more pages.
    Join {
        position: usize,
        pages: usize,
        wait: Wait,
    },
    Start {
        position: usize,
        own: Order,
        others: Vec<Order>,
        wait: Option<Wait>,
    },
}

pub(super) struct Wait {
    pub(super) until: Instant,
    /// Ends when the principal's next prefetch does.
    pub(super) ended: OwnedNotified,
    pub(super) waiter: Waiter,
}

/// While it lives, its principal is losing time.
pub(super) struct Waiter(Headcount);

impl Waiter {
    pub(super) fn is_in_crowd(&self) -> bool {
        self.0.is_crowd()
    }
}

struct LedgerWeight;

impl Weighter<Key, Ledger> for LedgerWeight {
    fn weight(&self, _: &Key, ledger: &Ledger) -> u64 {
        (512 + ledger.lists.values().map(ListHistory::weight).sum::<usize>()) as u64
    }
}

impl Planner {
    pub(super) fn new(replicas: u32, metrics: &Metrics) -> Self {
        let pauses = "Times that a list was of no use to members, which are then fetched singly for a while.";
        let declined = "Misses that went singly, since their list lacked the allowance or the quota.";
        Self {
            ledgers: Mutex::new(Cache::with(MAX_BYTES, LedgerWeight, RandomState::new(), Default::default())),
            // A caller may stay with one replica, so the weight is kept low.
            weight: replicas.min(3) as usize,
            pauses: metrics.counters("prefetch_pauses_total", pauses, &["reason"]),
            declined: metrics.counters("prefetch_declined_total", declined, &["reason"]),
            pages: metrics.counter("prefetch_pages_total", "Calls to ARM that prefetched lists took."),
        }
    }

    fn update<T>(&self, reader: &Miss, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let key = Key(reader.principal, reader.call.route.subscription.unwrap_or_default());
        let mut ledgers = self.ledgers.lock();
        let now = Instant::now();
        let mut ledger = ledgers.remove(&key).map_or_else(|| Ledger::new(self.weight, now), |(_, ledger)| ledger);
        ledger.advance(now);
        let result = change(&mut ledger);
        ledgers.insert(key, ledger);
        result
    }

    /// Counts a member's miss. It is among the principal's readers while the result lives.
    ///
    /// It could still be answered by a list while `undecided` lives.
    pub(super) fn note_miss(&self, member: &Miss, candidates: &[Candidate], undecided: &Arc<()>) -> Headcount {
        let (id, life) = (member.call.route.id, member.call.max_age.min(MEMORY));
        let holder = candidates.last().map(|narrowest| narrowest.list.key().1).unwrap_or_default();
        self.update(member, |ledger| {
            let now = ledger.now;
            ledger.allowance.note_reads(self.weight);
            for Candidate { list, .. } in candidates {
                let history = ledger.history(list);
                if history.has_just_arrived(list) {
                    continue;
                } else if history.has_lost(self.weight) {
                    self.pause(history, "unprofitable", PAUSE);
                } else if !history.is_paused(now) {
                    history.note_miss(id, holder, now + life, undecided);
                }
            }
            ledger.allowance.readers.clone()
        })
    }

    /// `candidates` has the widest list first.
    pub(super) fn next_step(&self, member: &Miss, candidates: &[Candidate]) -> Step {
        self.update(member, |ledger| {
            let (now, latest) = (ledger.now, member.call.arrived + member.call.max_age.min(LONGEST_WAIT));
            if candidates.iter().any(|Candidate { list, .. }| ledger.history(list).has_just_arrived(list)) {
                return Step::LookAgain;
            }
            let wait = |ledger: &Ledger, is_patient: bool| Wait {
                until: if is_patient || ledger.allowance.readers.is_crowd() {
                    latest
                } else {
                    latest.min(now + ledger.patience())
                },
                ended: ledger.ends.clone().notified_owned(),
                waiter: Waiter(ledger.allowance.waiters.clone()),
            };
            let open: Vec<(usize, Digest, &Candidate)> = (candidates.iter().enumerate())
                .filter(|(_, candidate)| !ledger.history(&candidate.list).is_paused(now))
                .map(|(position, candidate)| (position, candidate.list.key().1, candidate))
                .collect();
            if now >= latest {
                return Step::Alone;
            }
            for &(position, url, candidate) in &open {
                let Some(running) = &ledger.history(&candidate.list).running else { continue };
                let is_useless = |(fetch, version): &(Arc<Fetch>, Version)| {
                    *version != candidate.list.stored.sources[OWN].version || fetch.silence() >= STALL
                };
                if !running.is_awaited || running.fetch.as_ref().is_some_and(is_useless) {
                    return Step::Alone;
                }
                let is_patient = running.patience_ends.is_some_and(|ends| ends <= member.call.arrived);
                let pages = ledger.extend(url, candidate.is_wide);
                return Step::Join { position, pages, wait: wait(ledger, is_patient) };
            }
            let (mut may_hold, mut lacks) = (false, None);
            for &(position, url, candidate) in &open {
                match ledger.weigh(url, candidate.is_wide, candidate.has_room) {
                    Verdict::Fetch(own, others) => {
                        let running = ledger.history(&candidate.list).running.as_ref();
                        let wait = running.is_some_and(|running| running.is_awaited).then(|| wait(ledger, false));
                        return Step::Start { position, own, others, wait };
                    }
                    Verdict::Unfunded => (may_hold, lacks) = (true, Some("allowance")),
                    Verdict::NoRoom => lacks = Some("quota"),
                    Verdict::Undecided => may_hold = true,
                    Verdict::NotWorthIt => {}
                }
            }
            if may_hold && awaited(ledger).next().is_some() {
                return Step::Hold(wait(ledger, false));
            }
            lacks.into_iter().for_each(|reason| self.declined.with_label_values(&[reason]).inc());
            open.last().map_or(Step::Alone, |&(position, ..)| Step::Share { position, wait: wait(ledger, false) })
        })
    }

    /// The prefetches that a member may be waiting for.
    pub(super) fn awaited_fetches(&self, member: &Miss) -> Vec<Arc<Fetch>> {
        self.update(member, |ledger| awaited(ledger).filter_map(|running| Some(running.fetch.clone()?.0)).collect())
    }

    /// Charges the time that a member has waited.
    pub(super) fn end_wait(&self, member: &Miss, waiter: Waiter) {
        self.update(member, |_| drop(waiter));
    }

    /// A member has been fetched singly.
    pub(super) fn note_latency(&self, member: &Miss, took: Duration) {
        self.update(member, |ledger| ledger.allowance.note_latency(took));
    }

    /// The lists to fetch beside one that a reader asks for.
    pub(super) fn note_reader(&self, list: &Miss) -> Vec<Order> {
        self.update(list, |ledger| ledger.order_beside(list.key().1))
    }

    /// A list has been fetched whole, for a reader or by another replica.
    pub(super) fn note_answer(&self, list: &Miss, entry: &Entry) {
        self.update(list, |ledger| ledger.note_answer(list, entry, false));
    }

    /// An order is being carried out.
    pub(super) fn note_start(&self, list: &Miss) {
        let fetch = list.call.fetch.clone().map(|fetch| (fetch, list.stored.sources[OWN].version));
        self.update(list, |ledger| ledger.history(list).running.as_mut().map(|running| running.fetch = fetch));
    }

    /// Settles an order that was not carried out. `reader` is any read of its principal and subscription.
    pub(super) fn cancel(&self, reader: &Miss, order: &Order) {
        self.update(reader, |ledger| settle(ledger, order.url, 0));
    }

    /// Settles an order.
    pub(super) fn note_prefetch(&self, list: &Miss, fetched: &Result<Fetched, Failure>) {
        let allowed = list.call.fetch.as_ref().map_or(0, |fetch| fetch.page_budget());
        self.update(list, |ledger| {
            let spent = match fetched {
                Ok(Fetched::Answer(answer)) if answer.outcome == Outcome::Miss => answer.entry.pages as usize,
                Ok(Fetched::Answer(_) | Fetched::LookAgain | Fetched::Unshared) => 0,
                Err(Failure::Timeout) => allowed,
                Ok(Fetched::Stream(_)) | Err(_) => 1,
            };
            self.pages.inc_by(settle(ledger, list.key().1, spent) as u64);
            let (now, own) = (ledger.now, ledger.history(list));
            let answer = match fetched {
                Ok(Fetched::Answer(answer)) => answer,
                Ok(Fetched::LookAgain) => return,
                Err(Failure::Timeout) => return self.pause(own, "slow", PAUSE),
                _ => return self.pause(own, "failed", PAUSE),
            };
            let entry = &answer.entry;
            match entry.status {
                // That is about one token, not the list.
                StatusCode::UNAUTHORIZED => {}
                StatusCode::FORBIDDEN => self.pause(own, "forbidden", PAUSE_IF_FORBIDDEN),
                _ if entry.age(now) >= entry.life => self.pause(own, "slow", PAUSE),
                StatusCode::OK if !answer.is_complete && spent >= allowed.max(1) && Page::may_continue(&entry.body) => {
                    own.cut_at = Some(spent)
                }
                _ if entry.document.members.is_empty() => self.pause(own, "failed", PAUSE),
                _ => ledger.note_answer(list, entry, spent > 0),
            }
        });
    }

    fn pause(&self, list: &mut ListHistory, reason: &str, least: Duration) {
        list.pause(least, Instant::now());
        self.pauses.with_label_values(&[reason]).inc();
    }
}

/// The prefetches that are worth waiting for.
fn awaited(ledger: &Ledger) -> impl Iterator<Item = &Running> {
    let all = ledger.lists.values().filter_map(|list| list.running.as_ref());
    all.filter(|running| running.is_awaited && running.fetch.as_ref().is_none_or(|(fetch, _)| fetch.silence() < STALL))
}

/// Ends a list's prefetch, and gives the pages that the allowance bears. Any more were for a reader of the list.
fn settle(ledger: &mut Ledger, url: Digest, spent: usize) -> usize {
    let paid = ledger.lists.get_mut(&url).and_then(|list| list.running.take()).map_or(0, |running| running.pages);
    ledger.allowance.refund(paid.saturating_sub(spent));
    ledger.ends.notify_waiters();
    paid.min(spent)
}

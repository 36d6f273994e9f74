//! What is known of one list: who missed it, what it costs, and what its last answer earned.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    arm::{
        digest::Digest,
        route::OWN,
        types::{DISK, SCALE_SET_NICS, SCALE_SET_VM},
    },
    layer::miss::Miss,
    message::{Entry, Fetch, Version},
};

/// The misses that a further page is worth where lists have a much smaller bucket than their members.
const SCARCE_PAGE: usize = 6;
/// Compute charges a list of scale-set VMs for each VM, though to a bucket many times the size.
const VMS_PER_MISS: usize = 50;
/// An answer has paid for the next once it was hit this many times its price.
const PAYBACK: usize = 2;
/// How long that holds. The controller manager's bursts are a minute apart.
pub(super) const MEMORY: Duration = Duration::from_secs(120);
pub(super) const MOST_MISSES: usize = 256;
const LONGEST_PAUSE: Duration = Duration::from_mins(16);

pub(super) struct ListHistory {
    /// The path and query.
    pub(super) target: String,
    /// The same for siblings: lists of one type, scope and api-version.
    pub(super) sibling_key: Digest,
    /// Whether it draws on a much smaller bucket than its members do.
    pub(super) is_scarce: bool,
    /// Whether it may exceed the allowance. Only a scale set's NIC list may: its members are read by the thousand,
    /// and the allowance would pay for 20 pages only after 150 single reads.
    pub(super) may_overdraw: bool,
    pub(super) used: Instant,
    /// The distinct members that missed within one TTL, oldest first.
    misses: VecDeque<Missed>,
    /// As of its last whole answer.
    pub(super) size: Option<Size>,
    /// The pages after which its last fetch was given up, if it had more.
    pub(super) cut_at: Option<usize>,
    pub(super) last: Option<LastAnswer>,
    pub(super) running: Option<Running>,
    /// When the last pause began, and its length.
    pause: Option<(Instant, Duration)>,
}

struct Missed {
    member: Digest,
    /// The narrowest list that holds it.
    holder: Digest,
    ends: Instant,
    /// Lives until its reader has an answer, or makes its own GET.
    reader: Weak<()>,
}

#[derive(Clone, Copy)]
pub(super) struct Size {
    pub(super) pages: usize,
    /// The scale-set VMs in it.
    pub(super) views: usize,
    pub(super) took: Duration,
}

pub(super) struct LastAnswer {
    counter: Arc<AtomicUsize>,
    /// As last read from `counter`, or those who waited for it, if they have yet to be counted there.
    hits: usize,
    version: Version,
    pub(super) sent: Instant,
    pub(super) expires: Instant,
    /// Whether it was prefetched, and has yet to be judged by its hits.
    is_on_trial: bool,
}

/// A prefetch under way.
pub(super) struct Running {
    /// What the allowance has paid for it.
    pub(super) pages: usize,
    /// Whether members wait for it. If not, they are fetched singly until it has arrived.
    pub(super) is_awaited: bool,
    /// For an overdraft, when its first readers give up. Those who come later show that the job goes on.
    pub(super) patience_ends: Option<Instant>,
    /// Set once it has been started.
    pub(super) fetch: Option<(Arc<Fetch>, Version)>,
}

impl Size {
    pub(super) const ONE_PAGE: Self = Self { pages: 1, views: 0, took: Duration::ZERO };
}

impl ListHistory {
    pub(super) fn new(list: &Miss, now: Instant) -> Self {
        let (target, route) = (&list.call.target, &list.call.route);
        let scope = if route.path.group().is_some() { "group" } else { "subscription" };
        Self {
            target: target.to_string(),
            sibling_key: Digest::of(&[
                route.kind.map_or("", |kind| kind.name),
                scope,
                target.query().unwrap_or_default(),
            ]),
            is_scarce: route.is(DISK) || route.kind.is_some_and(|kind| kind.policy(true) != kind.policy(false)),
            may_overdraw: route.is(SCALE_SET_NICS),
            used: now,
            misses: VecDeque::new(),
            size: None,
            cut_at: None,
            last: None,
            running: None,
            pause: None,
        }
    }

    pub(super) fn weight(&self) -> usize {
        size_of::<Self>() + 64 + self.target.len() + self.misses.capacity() * size_of::<Missed>()
    }

    /// Forgets old misses, and gives the hits since the last time.
    pub(super) fn advance(&mut self, now: Instant) -> usize {
        while self.misses.pop_front_if(|missed| missed.ends <= now).is_some() {}
        if self.misses.is_empty() {
            self.misses.shrink_to_fit();
        }
        let Some(last) = &mut self.last else { return 0 };
        let new = last.counter.load(Relaxed).saturating_sub(last.hits);
        last.hits += new;
        new
    }

    pub(super) fn note_miss(&mut self, member: Digest, holder: Digest, ends: Instant, reader: &Arc<()>) {
        if self.misses.len() < MOST_MISSES && self.misses.iter().all(|missed| missed.member != member) {
            self.misses.push_back(Missed { member, holder, ends, reader: Arc::downgrade(reader) });
        }
    }

    pub(super) fn misses(&self) -> usize {
        self.misses.len()
    }

    /// Over how many narrower lists its misses are spread.
    pub(super) fn spread(&self) -> usize {
        self.misses.iter().map(|missed| missed.holder).collect::<ahash::AHashSet<_>>().len()
    }

    /// The member reads that it is worth, at this size.
    pub(super) fn price(&self, size: Size) -> usize {
        let pages = if self.is_scarce { 2 + SCARCE_PAGE * (size.pages - 1) } else { size.pages };
        pages.max(size.views / VMS_PER_MISS)
    }

    /// The hits of its last answer and the hits that pay for another, if that answer is recent.
    pub(super) fn earnings(&self, now: Instant) -> Option<(usize, usize)> {
        let last = self.last.as_ref().filter(|last| now < last.sent + MEMORY)?;
        Some((last.hits, PAYBACK * self.price(self.size?)))
    }

    /// Whether it is long, and was hit enough lately to be worth fetching beside another.
    pub(super) fn is_hot(&self, weight: usize, now: Instant) -> bool {
        let earned = self.earnings(now).zip(self.size);
        earned.is_some_and(|((hits, _), size)| size.pages > 1 && hits * weight >= PAYBACK * size.pages)
    }

    /// Whether an answer has arrived that `list` could use, and did not see.
    pub(super) fn has_just_arrived(&self, list: &Miss) -> bool {
        self.last.as_ref().is_some_and(|last| {
            last.version == list.stored.sources[OWN].version
                && list.call.arrived < last.expires.min(last.sent + list.call.max_age.min(MEMORY))
        })
    }

    /// Judges a prefetched answer that is out of date, once. True if its hits fell short of its price.
    pub(super) fn has_lost(&mut self, weight: usize) -> bool {
        let price = self.size.map_or(0, |size| self.price(size));
        let Some(last) = self.last.as_mut().filter(|last| last.is_on_trial) else { return false };
        last.is_on_trial = false;
        let has_lost = last.hits * weight < price;
        if !has_lost {
            self.pause = None;
        }
        has_lost
    }

    /// Gives the hits that are certain: the readers who wait for it, and whom it holds.
    pub(super) fn note_answer(&mut self, list: &Miss, entry: &Entry, is_on_trial: bool, now: Instant) -> usize {
        let views = if list.call.route.is(SCALE_SET_VM) { entry.document.members.len() } else { 0 };
        self.size = Some(Size { pages: (entry.pages as usize).max(1), views, took: entry.age(now) });
        self.cut_at = None;
        let is_answered =
            |missed: &Missed| missed.reader.strong_count() > 0 && entry.document.members.contains_key(&missed.member);
        let answered = self.misses.drain(..).filter(is_answered).count();
        let known = self.last.take().filter(|last| Arc::ptr_eq(&last.counter, &entry.hits));
        self.last = Some(LastAnswer {
            counter: entry.hits.clone(),
            hits: known.map_or(0, |last| last.hits) + answered,
            version: entry.start.version,
            sent: entry.start.sent,
            expires: entry.start.sent + entry.life.min(MEMORY),
            is_on_trial,
        });
        answered
    }

    /// The pause doubles while its cause repeats.
    pub(super) fn pause(&mut self, least: Duration, now: Instant) {
        let doubled = self.pause.map_or(least, |(_, last)| last * 2);
        self.pause = Some((now, doubled.clamp(least, LONGEST_PAUSE)));
        self.misses.clear();
    }

    pub(super) fn is_paused(&self, now: Instant) -> bool {
        self.pause.is_some_and(|(began, length)| now < began + length)
    }
}

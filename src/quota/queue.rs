//! The reads that wait for one bucket, served lane by lane in turn.

use std::{
    collections::{BTreeMap, hash_map},
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use ahash::AHashMap;
use tokio::sync::{Notify, oneshot};

use crate::arm::{digest::Digest, types::TypeId};

/// Counts across queues, or a read that was served could find its place taken in a later queue of its bucket.
static ARRIVALS: AtomicU64 = AtomicU64::new(0);

/// Reads that take their turns as one caller.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Lane {
    pub(super) token: Digest,
    /// Controllers on one managed identity may hold the same token.
    pub(super) client: u8,
    pub(super) kind: Option<TypeId>,
    pub(super) priority: Priority,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Priority {
    Ordinary,
    /// It follows a write, or continues a list.
    Urgent,
    Poll,
}

/// A place in a queue. Each lane has at most one in each round.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    round: u64,
    arrival: u64,
}

/// Holds no more reads than `limits.waiters` lets in.
#[derive(Default)]
pub(super) struct Queue {
    waiters: BTreeMap<Place, (Lane, oneshot::Sender<()>)>,
    lanes: AHashMap<Lane, Backlog>,
    round: u64,
    urgent: usize,
    /// Wakes the task that serves this queue.
    pub(super) changed: Arc<Notify>,
}

struct Backlog {
    last_round: u64,
    length: usize,
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub(super) fn holds_urgent(&self) -> bool {
        self.urgent > 0
    }

    fn next_place(&self, lane: Lane) -> Place {
        let last_round = self.lanes.get(&lane).map_or(0, |backlog| backlog.last_round);
        Place { round: last_round.max(self.round) + 1, arrival: ARRIVALS.fetch_add(1, Relaxed) }
    }

    pub(super) fn join(&mut self, lane: Lane) -> (Place, oneshot::Receiver<()>) {
        let place = self.next_place(lane);
        let (sender, turn) = oneshot::channel();
        let backlog = self.lanes.entry(lane).or_insert(Backlog { last_round: 0, length: 0 });
        *backlog = Backlog { last_round: place.round, length: backlog.length + 1 };
        self.waiters.insert(place, (lane, sender));
        self.urgent += usize::from(lane.priority != Priority::Ordinary);
        (place, turn)
    }

    pub(super) fn serve_first(&mut self) {
        let Some((&place, _)) = self.waiters.first_key_value() else { return };
        self.round = place.round;
        if let Some(sender) = self.leave(place) {
            // A read that has stopped listening finds its place gone, and gives the token back.
            let _ = sender.send(());
        }
    }

    /// `None` if the place has been served.
    pub(super) fn leave(&mut self, place: Place) -> Option<oneshot::Sender<()>> {
        let (lane, sender) = self.waiters.remove(&place)?;
        self.urgent -= usize::from(lane.priority != Priority::Ordinary);
        if let hash_map::Entry::Occupied(mut backlog) = self.lanes.entry(lane) {
            backlog.get_mut().length -= 1;
            if backlog.get().length == 0 {
                backlog.remove();
            }
        }
        Some(sender)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn read_served_by_an_earlier_queue_takes_no_place_from_a_later_one() {
        let lane = Lane { token: Digest::default(), client: 0, kind: None, priority: Priority::Ordinary };
        let (served, _) = Queue::default().join(lane);
        let mut later = Queue::default();
        let _turn = later.join(lane);
        assert!(later.leave(served).is_none() && !later.is_empty());
    }
}

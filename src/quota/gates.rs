//! Holds back the reads that a 429 spoke for, until its Retry-After.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use ahash::AHashMap;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::{Patience, lists, meters::Waiting};
use crate::{
    arm::{digest::Digest, quota::refusal::LONGEST_WAIT},
    message::{Call, Failure},
    store::peers::{Flag, Peers},
};

/// Past this, the gate that is nearest to opening makes way.
const MAX_GATES: usize = 4096;
/// How long the others wait for the first read through a gate.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// A gate that no read has tried for this long is forgotten.
const LINGER: Duration = Duration::from_secs(10);

pub(super) struct Gates {
    gates: Mutex<AHashMap<Digest, Gate>>,
    /// Spares reads the lock, and the naming of their gates, while there are none.
    any: AtomicBool,
    probe_returned: Notify,
    patience: Patience,
    /// Set if there are other replicas.
    peers: Option<Arc<dyn Peers>>,
}

#[derive(Clone, Copy)]
struct Gate {
    until: Instant,
    /// ARM's wait is over, and one read has gone ahead to see whether it is refused again.
    is_probed: bool,
}

/// The first read through some gates. They open when it is dropped, unless it closed them again.
pub(super) struct Probe<'a> {
    gates: &'a Gates,
    names: Vec<Digest>,
}

/// A read has to wait at a gate after all.
pub(super) struct Closed;

impl Gates {
    pub(super) fn new(patience: Patience, peers: Option<Arc<dyn Peers>>) -> Self {
        Self { gates: Mutex::default(), any: AtomicBool::new(false), probe_returned: Notify::new(), patience, peers }
    }

    pub(super) async fn close(&self, name: Digest, wait: Duration) {
        self.close_here(name, wait);
        self.tell_peers(name, || wait).await;
    }

    /// Closes a gate on the other replicas, unless the wait is zero.
    pub(super) async fn tell_peers(&self, name: Digest, wait: impl FnOnce() -> Duration) {
        if let Some((peers, wait)) = self.peers.as_ref().map(|peers| (peers, wait()))
            && !wait.is_zero()
        {
            peers.raise(Flag::Gate(name), wait).await;
        }
    }

    fn close_here(&self, name: Digest, wait: Duration) {
        let until = Instant::now() + wait.min(LONGEST_WAIT);
        let mut gates = self.gates.lock();
        if gates.len() >= MAX_GATES
            && !gates.contains_key(&name)
            && let Some((&nearest, _)) = gates.iter().min_by_key(|(_, gate)| gate.until)
        {
            gates.remove(&nearest);
        }
        let earlier = gates.get(&name).filter(|gate| !gate.is_probed);
        let until = earlier.map_or(until, |gate| gate.until.max(until));
        gates.insert(name, Gate { until, is_probed: false });
        self.any.store(true, Relaxed);
    }

    pub(super) fn are_none(&self) -> bool {
        !self.any.load(Relaxed)
    }

    /// Whether this replica knows of nothing that would hold the read.
    pub(super) fn are_open(&self, names: &[Digest]) -> bool {
        self.obstacle(names, Instant::now()).is_none()
    }

    /// The gate that holds a read longest. One that ARM closed comes before one that is probed.
    fn obstacle(&self, names: &[Digest], now: Instant) -> Option<Gate> {
        let gates = self.gates.lock();
        let shut = names.iter().filter_map(|name| gates.get(name)).filter(|gate| gate.until > now);
        shut.max_by_key(|gate| (!gate.is_probed, gate.until)).copied()
    }

    /// Sits out the gates of a read, or fails with the time that is left.
    pub(super) async fn wait(
        &self,
        call: &Call,
        names: impl Fn() -> Vec<Digest>,
        waiting: &mut Waiting<'_>,
    ) -> Result<(), Failure> {
        if self.peers.is_none() && self.are_none() {
            return Ok(());
        }
        let names = names();
        loop {
            if let Some(peers) = &self.peers {
                // The same round trip learns whether a member's list has room, before its misses lead to one.
                let flags: Vec<_> =
                    names.iter().copied().chain(lists::flag_above(&call.route)).map(Flag::Gate).collect();
                for (flag, wait) in peers.raised(&flags).await {
                    if let Flag::Gate(name) = flag {
                        self.close_here(name, wait);
                    }
                }
            }
            let (probe_returned, now) = (self.probe_returned.notified(), Instant::now());
            let Some(gate) = self.obstacle(&names, now) else { return Ok(()) };
            if gate.is_probed && now >= waiting.deadline {
                return Ok(());
            }
            if !gate.is_probed && !self.patience.sits_out(call.arrived, gate.until) {
                return Err(Failure::Throttled { retry_after: gate.until - now });
            }
            waiting.begin();
            let _ = timeout_at(gate.until.min(waiting.deadline), probe_returned).await;
        }
    }

    /// The last check before a read leaves. Past its `deadline`, a read does not wait for a probe.
    pub(super) fn pass(&self, names: impl Fn() -> Vec<Digest>, deadline: Instant) -> Result<Option<Probe<'_>>, Closed> {
        if self.are_none() {
            return Ok(None);
        }
        let (names, now) = (names(), Instant::now());
        let mut gates = self.gates.lock();
        let holds = |gate: &Gate| gate.until > now && (!gate.is_probed || now < deadline);
        if names.iter().filter_map(|name| gates.get(name)).any(holds) {
            return Err(Closed);
        }
        gates.retain(|_, gate| now < gate.until + LINGER);
        self.any.store(!gates.is_empty(), Relaxed);
        let names: Vec<_> = names.into_iter().filter(|name| gates.contains_key(name)).collect();
        gates.extend(names.iter().map(|&name| (name, Gate { until: now + PROBE_TIMEOUT, is_probed: true })));
        Ok((!names.is_empty()).then(|| Probe { gates: self, names }))
    }
}

impl Drop for Probe<'_> {
    fn drop(&mut self) {
        self.gates.gates.lock().retain(|name, gate| !(gate.is_probed && self.names.contains(name)));
        self.gates.probe_returned.notify_waiters();
    }
}

//! The trial of shadow mode: what the cache would have made of the traffic.
//!
//! Callers' exchanges with ARM are recorded, and played a minute later to a *twin*: an ordinary proxy whose upstream
//! is a [`StandIn`] that answers from the recordings. So the projection follows the cache's own rules and costs no quota.
//! The lag lets the stand-in put into a list the members that callers went on to read.

mod archive;
mod batch;
mod exchange;
mod findings;
pub(crate) mod report;
mod stand_in;
mod tape;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use bytesize::ByteSize;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};
use tower::{ServiceExt, util::BoxCloneSyncService};

pub(crate) use self::{
    exchange::{Exchange, Recording},
    stand_in::StandIn,
};
use self::{findings::Findings, tape::Tape};
use crate::{
    Config,
    message::{Budget, Call, Failure, Reply},
    metrics::Metrics,
    usage::{Counts, Usage},
};

/// Longer than the usual TTLs, and than most clients go on retrying a 429.
const LAG: Duration = Duration::from_secs(60);
const IDLE_CHECK: Duration = Duration::from_secs(1);
/// Enough for a write to invalidate before the next read is played.
const HEAD_START: Duration = Duration::from_millis(5);

pub(crate) struct Trial {
    twin: Twin,
    stand_in: Arc<StandIn>,
    tape: Mutex<Tape>,
    findings: Findings,
    /// For the exchanges that have yet to be played.
    pub(crate) memory: Budget,
    pub(crate) largest_body: usize,
}

pub(crate) struct Twin {
    pub(crate) calls: BoxCloneSyncService<Call, Reply, Failure>,
    /// Its `requests` are the real calls to ARM, and its `arm_calls` the projected ones.
    pub(crate) usage: Arc<Usage>,
    pub(crate) metrics: Arc<Metrics>,
}

impl Trial {
    /// The settings of the twin of a proxy with `config`.
    pub(crate) fn twin_config(config: &Config) -> Config {
        let mut twin = Config { shadow: false, ..config.clone() };
        // The callers' own retries are on the tape.
        twin.retry.max_retries = 0;
        // Holding saves only the polls that a waiting caller does not send, and the tape's have been sent.
        twin.quota.hold_polls = false;
        // The tape and the archive take the other half.
        twin.cache.max_size = ByteSize(config.cache.max_size.as_u64() / 2);
        twin
    }

    pub(crate) fn start(config: &Config, stand_in: Arc<StandIn>, twin: Twin, metrics: &Metrics) -> Arc<Self> {
        let trial = Arc::new(Self {
            twin,
            stand_in,
            tape: Mutex::default(),
            findings: Findings::new(metrics),
            memory: Budget::new(config.cache.max_size.as_u64() / 4),
            largest_body: Self::twin_config(config).cache.entry_bytes(),
        });
        tokio::spawn(replay(Arc::downgrade(&trial)));
        trial
    }

    pub(crate) fn twin(&self) -> &Twin {
        &self.twin
    }

    /// Takes an exchange that is over.
    pub(crate) fn record(&self, mut exchange: Exchange) {
        if batch::is_of_reads(&exchange.call) {
            if let Some(parts) = batch::parts(&exchange, &self.memory) {
                return parts.into_iter().for_each(|part| self.record(part));
            }
            exchange.answer = None;
        }
        self.stand_in.archive.note(&mut exchange);
        // A repeated body takes no room of its own.
        exchange.memory = self.memory.reservation();
        if exchange.memory.grow_to(exchange.weight()) {
            return self.tape.lock().push(exchange);
        }
        self.findings.note_unplayed();
        self.count_real(&exchange, 0, 1);
    }

    /// Gives the twin's accounts the real calls that it was not shown, and what it would have paid for them.
    fn count_real(&self, exchange: &Exchange, shown: u64, arm_calls: u64) {
        let counts = Counts {
            requests: exchange.attempts() - shown,
            throttled: exchange.refusals,
            arm_calls,
            ..Counts::default()
        };
        self.twin.usage.add(&exchange.payer, counts);
    }

    async fn play(self: Arc<Self>, exchange: Exchange) {
        if self.stand_in.was_merged(&exchange) {
            return self.count_real(&exchange, 0, 0);
        } else if exchange.answer.is_none() {
            // With no answer to go by, it is taken to cost a call.
            return self.count_real(&exchange, 0, 1);
        }
        let (exchange, asked) = (Arc::new(exchange), Instant::now());
        let result = self.twin.calls.clone().oneshot(self.stand_in.cue(&exchange)).await;
        // A caller that the twin turned away would have come back.
        self.count_real(&exchange, 1, matches!(result, Err(Failure::Throttled { .. } | Failure::Overloaded(_))).into());
        if let Ok(reply) = result {
            reply.miss_cause.inspect(|cause| self.twin.metrics.missed(*cause));
            self.findings.judge(&exchange, asked, reply, &self.stand_in.archive).await;
        }
    }
}

async fn replay(trial: Weak<Trial>) {
    while let Some(trial) = trial.upgrade() {
        let next = trial.tape.lock().pop_due();
        match next {
            Ok(exchange) => {
                let is_read = exchange.is_read();
                let playing = tokio::spawn(trial.play(exchange));
                if !is_read {
                    let _ = timeout(HEAD_START, playing).await;
                }
            }
            Err(due) => {
                drop(trial);
                let check = Instant::now() + IDLE_CHECK;
                sleep_until(due.map_or(check, |due| due.min(check))).await;
            }
        }
    }
}

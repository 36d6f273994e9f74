//! One workload at one size through one contender, with an ARM of its own.

use std::{convert::Infallible, fmt, time::Duration};

use arm_simulator::Counters;
use indicatif::ProgressBar;
use tokio::time::{Instant, sleep};

use crate::{
    client::{Tally, Target},
    contender::Contender,
    workload::Workload,
};

const PROBE_PERIOD: Duration = Duration::from_millis(50);
/// One TTL's worth: a delay that brief is enough to make a list expire on arrival.
const PROBES_PER_WINDOW: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cell {
    pub(crate) workload: Workload,
    pub(crate) nodes: u64,
    pub(crate) contender: Contender,
}

pub(crate) struct Measurement {
    pub(crate) arm: Counters,
    pub(crate) clients: Tally,
    pub(crate) time: Duration,
    /// The share of the workload's steps that were done before the time limit.
    pub(crate) done: f64,
    /// How late a timer fired, on average, in the worst 5 s. It grows when the cell has to wait for a CPU.
    pub(crate) lag: Duration,
}

impl Measurement {
    pub(crate) fn is_finished(&self) -> bool {
        self.done >= 1.0
    }

    /// The calls that the whole workload takes at the rate measured.
    pub(crate) fn projected_calls(&self) -> f64 {
        self.arm.calls as f64 / self.done
    }

    /// The same for its time.
    pub(crate) fn projected_seconds(&self) -> f64 {
        self.time.as_secs_f64() / self.done
    }
}

impl Cell {
    /// Runs on the calling thread, in a runtime of its own, so that no cell queues behind another's tasks.
    pub(crate) fn measure(self, binary: &str, limit: Duration) -> Measurement {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        runtime.expect("a thread can be started").block_on(async {
            let scene = self.workload.prepare(self.nodes);
            let upstream = scene.arm.serve().await.expect("loopback has a free port");
            let running = self.contender.start(binary, &upstream).await;
            let target = Target::new(&scene.arm, running.endpoints.clone(), self.workload.decoding_time());
            let (progress, mut delays, start) = (ProgressBar::hidden(), Vec::new(), Instant::now());
            tokio::select! {
                () = scene.play(&target, &progress) => {}
                () = sleep(limit) => {}
                never = probe(&mut delays) => match never {},
            }
            Measurement {
                time: start.elapsed(),
                arm: scene.arm.counters(),
                clients: target.tally,
                done: progress.position() as f64 / progress.length().unwrap_or(1) as f64,
                lag: delays.chunks(PROBES_PER_WINDOW).map(mean).max().unwrap_or_default(),
            }
        })
    }
}

fn mean(delays: &[Duration]) -> Duration {
    delays.iter().sum::<Duration>() / delays.len() as u32
}

async fn probe(delays: &mut Vec<Duration>) -> Infallible {
    loop {
        let due = Instant::now() + PROBE_PERIOD;
        tokio::time::sleep_until(due).await;
        delays.push(due.elapsed());
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} at {} ({})", self.workload, self.nodes, self.contender)
    }
}

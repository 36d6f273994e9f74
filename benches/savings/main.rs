//! Compares armcache with going direct, in hard cases that no real client in `benches/clients` covers.
//!
//! `cargo bench --bench savings` prints Markdown; add `-- --help` for the flags.

mod answer;
mod cell;
mod client;
mod cluster;
mod contender;
mod report;
mod sweep;
mod workload;

use std::{cmp::Reverse, collections::BTreeSet, process::ExitCode, thread, time::Duration};

use clap::{Parser, ValueEnum, value_parser};

use crate::{cell::Cell, contender::Contender, workload::Workload};

/// A cell needs the CPU mostly as it starts, and in proportion to its size, so starts are spread out.
const PAUSE_PER_CELL: Duration = Duration::from_millis(500);
const PAUSE_PER_NODE: Duration = Duration::from_millis(1);
/// With `disableAPICallCache` callers need both cores, until the three lists that a full bucket allows have expired.
const FIRST_LISTS: Duration = Duration::from_secs(15);

/// Counts the ARM calls that a modelled controller makes, directly and through armcache.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench savings --")]
struct Flags {
    /// The workloads to run
    #[arg(long, value_delimiter = ',', default_values_t = Workload::value_variants().to_vec())]
    workloads: Vec<Workload>,
    /// The sizes of the cluster
    #[arg(long, value_delimiter = ',', default_value = "60,1000", value_parser = value_parser!(u64).range(30..=20_000))]
    nodes: Vec<u64>,
    /// What the callers go through
    #[arg(long, value_delimiter = ',', default_value = "direct,armcache")]
    through: Vec<Contender>,
    /// The armcache to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_armcache"), hide_default_value = true)]
    binary: String,
    /// Stops a row that has run for this long
    #[arg(long, default_value = "75s", value_parser = humantime::parse_duration)]
    limit: Duration,
    /// Cargo passes this, except when it runs benchmarks as tests
    #[arg(long, hide = true)]
    bench: bool,
}

impl Flags {
    /// The uncached sweep goes first, onto an idle machine: through a cache it is a race against one TTL.
    /// Then the largest, since they run longest.
    fn cells(&self) -> Vec<Cell> {
        let mut cells = BTreeSet::new();
        for &workload in &self.workloads {
            for &nodes in &self.nodes {
                cells.extend(self.through.iter().map(|&contender| Cell { workload, nodes, contender }));
            }
        }
        let mut cells = Vec::from_iter(cells);
        cells.sort_by_key(|cell| (cell.workload != Workload::UncachedSweep, Reverse(cell.nodes)));
        cells
    }
}

fn pause_after(cell: Cell) -> Duration {
    let is_flat_out = cell.workload == Workload::UncachedSweep && cell.contender != Contender::Direct;
    if is_flat_out && cell.nodes >= 1000 { FIRST_LISTS } else { PAUSE_PER_CELL + PAUSE_PER_NODE * cell.nodes as u32 }
}

fn main() -> ExitCode {
    let flags = Flags::parse();
    if !flags.bench {
        eprintln!("savings: nothing is run without --bench, which `cargo bench` passes");
        return ExitCode::SUCCESS;
    }
    rlimit::increase_nofile_limit(u64::MAX).expect("the limit on open files can be raised to its hard limit");

    let (binary, limit) = (&flags.binary, flags.limit);
    let results = thread::scope(|scope| {
        let start = |cell: Cell| {
            let running = scope.spawn(move || {
                let measurement = cell.measure(binary, limit);
                eprintln!("{:>14} {} lag {:.1?}", cell.workload, report::row(&cell, &measurement), measurement.lag);
                (cell, measurement)
            });
            thread::sleep(pause_after(cell));
            running
        };
        let running: Vec<_> = flags.cells().into_iter().map(start).collect();
        running.into_iter().map(|cell| cell.join().expect("a cell failed")).collect()
    });
    report::print(&results, limit);
    ExitCode::SUCCESS
}

//! The results as Markdown, and whether each goal holds.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed, time::Duration};

use crate::{
    cell::{Cell, Measurement},
    contender::Contender::{self, Armcache, Direct, Nginx, Replicas},
    workload::Workload,
};

pub(crate) type Results = BTreeMap<Cell, Measurement>;

/// A tenth of the mean latency of a read. Beyond it, waiting for a CPU begins to move the counts.
const TOLERATED_LAG: Duration = Duration::from_millis(10);

const METHOD: &str = "\
Each row has a simulated ARM of its own, with the documented quotas: reads take 60 to 140 ms, a page of 100 items \
200 ms, and writes 300 to 600 ms. Under 1,000 nodes a cluster has three scale sets, and from there one per 1,000 nodes. \
Clients follow `nextLink` and poll links, hold all reads of a type until a 429's \
`Retry-After`, and retry until they are answered.

nginx has armcache's default TTLs, a key of token and URL, its cache lock and `proxy_cache_use_stale updating`; links \
lead back to it. `replicas` is three armcache processes on one Redis, with each request sent to a random one.

ARM calls include writes, polls and refused calls. Quota charged is 1 per call let in, but 1 per VM for a list of \
scale-set VMs. ARM 429s are those that ARM sent, with those that reached a client in brackets; local 429s are \
armcache's own. An answer is stale if it predates a write that was acknowledged before the read began.";

pub(crate) fn print(results: &Results, limit: Duration) {
    println!("# Calls saved\n\n{METHOD}\n");
    println!(
        "A row is stopped after {}, and then shows the share of its work that was done. Goals compare such a row by \
         its calls per unit of work, marked ~.",
        humantime::format_duration(limit)
    );
    let mut current = None;
    for (cell, measurement) in results {
        if current.replace(cell.workload) != Some(cell.workload) {
            println!("\n## {}\n\n{}\n", cell.workload, cell.workload.description());
            println!("| Nodes | Through | ARM calls | Quota charged | ARM 429s | Local 429s | Stale | Errors | Time |");
            println!("|--:|---|--:|--:|--:|--:|--:|--:|--:|");
        }
        println!("{}", row(cell, measurement));
    }
    print_goals(results);
    print_lag(results);
}

pub(crate) fn row(cell: &Cell, measurement: &Measurement) -> String {
    let Measurement { arm, clients, time, done, .. } = measurement;
    let time = match measurement.is_finished() {
        true => format!("{:.1} s", time.as_secs_f64()),
        false => format!("stopped at {:.2}%", done * 100.0),
    };
    let [passed_on, local, stale, errors] =
        [&clients.throttled_by_arm, &clients.throttled_locally, &clients.stale, &clients.errors]
            .map(|count| count.load(Relaxed));
    let throttled = if arm.throttled == 0 { "0".to_owned() } else { format!("{} ({passed_on})", arm.throttled) };
    format!(
        "| {} | {} | {} | {} | {throttled} | {local} | {stale} | {errors} | {time} |",
        cell.nodes, cell.contender, arm.calls, arm.charged
    )
}

/// One cell's figure for one goal.
struct Check {
    cell: Cell,
    figure: String,
    holds: bool,
}

fn print_goals(results: &Results) {
    let ours = || results.iter().filter(|(cell, _)| matches!(cell.contender, Armcache | Replicas));
    let none_of = |count: fn(&Measurement) -> u64| {
        ours().map(move |(&cell, own)| Check { cell, figure: count(own).to_string(), holds: count(own) == 0 })
    };
    // A ratio of calls between a cell and its neighbour through `other`.
    let compare = |cell: Cell, other: Contender, ratio: fn(f64, f64) -> f64, holds: fn(f64) -> bool| {
        let (own, other) = (&results[&cell], results.get(&Cell { contender: other, ..cell })?);
        if own.done == 0.0 && other.done == 0.0 {
            return None;
        }
        let ratio = ratio(own.projected_calls(), other.projected_calls());
        let mark = if own.is_finished() && other.is_finished() { "" } else { "~" };
        Some(Check { cell, figure: format!("{mark}{ratio:.2}×"), holds: holds(ratio) })
    };
    let cells = || ours().map(|(cell, _)| *cell);
    let large = |workload| {
        cells()
            .filter(move |cell| cell.workload == workload && cell.nodes >= 1000 && cell.contender == Armcache)
            .filter_map(|cell| compare(cell, Nginx, |own, nginx| nginx / own, |ratio| ratio >= 20.0))
    };

    println!("\n## Goals\n\n| Goal | Verdict | Missed by |\n|---|---|---|");
    print_goal("20 times fewer calls than nginx on the sweep, from 1,000 nodes", large(Workload::Sweep));
    print_goal("The same with `disableAPICallCache`", large(Workload::UncachedSweep));
    print_goal("No stale answer", none_of(|own| own.clients.stale.load(Relaxed)));
    print_goal("No 429 from ARM", none_of(|own| own.arm.throttled));
    print_goal(
        "Never more calls than direct",
        cells().filter_map(|cell| compare(cell, Direct, |own, direct| own / direct, |ratio| ratio <= 1.0)),
    );
    print_goal(
        "Three replicas make at most 1.3 times the calls of one",
        cells()
            .filter(|cell| cell.contender == Replicas)
            .filter_map(|cell| compare(cell, Armcache, |three, one| three / one, |ratio| ratio <= 1.3)),
    );
}

fn print_goal(goal: &str, checks: impl Iterator<Item = Check>) {
    let (held, missed): (Vec<_>, Vec<_>) = checks.partition(|check| check.holds);
    let verdict = match (held.len(), missed.len()) {
        (0, 0) => "not run".to_owned(),
        (held, 0) => format!("holds in {held} of {held}"),
        (held, missed) => format!("**missed** in {missed} of {}", held + missed),
    };
    let misses: Vec<_> = missed.iter().map(|check| format!("{}: {}", check.cell, check.figure)).collect();
    println!("| {goal} | {verdict} | {} |", misses.join("; "));
}

fn print_lag(results: &Results) {
    let worst = results.values().map(|measurement| measurement.lag).max().unwrap_or_default();
    println!(
        "\nRows ran side by side. In the 5 s when one waited most for a CPU, timers fired {worst:.1?} late on average."
    );
    let late: Vec<_> =
        results.iter().filter(|(_, own)| own.lag > TOLERATED_LAG).map(|(cell, _)| cell.to_string()).collect();
    if !late.is_empty() {
        println!("\n**Over {TOLERATED_LAG:?} late, so run these again on their own:** {}.", late.join(", "));
    }
}

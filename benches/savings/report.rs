//! The results as Markdown, and whether each goal holds.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed, time::Duration};

use crate::{
    cell::{Cell, Measurement},
    contender::Contender::{self, Armcache, Direct, Replicas},
};

pub(crate) type Results = BTreeMap<Cell, Measurement>;

/// A tenth of the mean latency of a read. Beyond it, waiting for a CPU begins to move the counts.
const TOLERATED_LAG: Duration = Duration::from_millis(10);

const METHOD: &str = "\
Each row has a simulated ARM of its own, with the documented quotas: reads take 60 to 140 ms, and a page of 100 items \
200 ms. Under 1,000 nodes a cluster has three scale sets, and from there one per 1,000 nodes. Clients follow \
`nextLink`, hold all reads of a type until a 429's `Retry-After`, and retry until they are answered.

ARM calls include refused ones. Quota charged is 1 per call let in, but 1 per VM for a list of scale-set VMs. ARM 429s \
are those that ARM sent, with those that reached a client in brackets; local 429s are armcache's own.";

pub(crate) fn print(results: &Results, limit: Duration) {
    println!("# Calls saved\n\n{METHOD}\n");
    println!(
        "A row is stopped after {}, and then shows the share of its work that was done. Goals compare such a row by \
         its calls and time per unit of work.",
        humantime::format_duration(limit)
    );
    let mut current = None;
    for (cell, measurement) in results {
        if current.replace(cell.workload) != Some(cell.workload) {
            println!("\n## {}\n\n{}\n", cell.workload, cell.workload.description());
            println!("| Nodes | Through | ARM calls | Quota charged | ARM 429s | Local 429s | Errors | Time |");
            println!("|--:|---|--:|--:|--:|--:|--:|--:|");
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
    let [passed_on, local, errors] =
        [&clients.throttled_by_arm, &clients.throttled_locally, &clients.errors].map(|count| count.load(Relaxed));
    let throttled = if arm.throttled == 0 { "0".to_owned() } else { format!("{} ({passed_on})", arm.throttled) };
    format!(
        "| {} | {} | {} | {} | {throttled} | {local} | {errors} | {time} |",
        cell.nodes, cell.contender, arm.calls, arm.charged
    )
}

/// Whether a goal holds, given a row and the one that it is compared with.
type Goal = fn(&Measurement, &Measurement) -> bool;

/// Each with the contender that it is about, and the one to compare that with.
const GOALS: [(&str, Contender, Contender, Goal); 4] = [
    ("At most 1.1 times direct's calls, plus 5", Armcache, Direct, |own, direct| {
        own.projected_calls() <= direct.projected_calls() * 1.1 + 5.0
    }),
    ("At most 1.1 times direct's time, plus 2 s", Armcache, Direct, |own, direct| {
        own.projected_seconds() <= direct.projected_seconds() * 1.1 + 2.0
    }),
    ("No errors", Armcache, Direct, |own, _| own.clients.errors.load(Relaxed) == 0),
    ("Replicas make at most 1.3 times one process's calls", Replicas, Armcache, |three, one| {
        three.projected_calls() <= one.projected_calls() * 1.3
    }),
];

fn print_goals(results: &Results) {
    println!("\n## Goals\n\n| Goal | Holds in | Missed by |\n|---|---|---|");
    for (goal, subject, contender, holds) in GOALS {
        let ours = results.iter().filter(|(cell, _)| cell.contender == subject);
        let pairs: Vec<_> =
            ours.filter_map(|(cell, own)| Some((cell, own, results.get(&Cell { contender, ..*cell })?))).collect();
        if pairs.is_empty() {
            continue;
        }
        let missed = pairs.iter().filter(|(_, own, other)| !holds(own, other));
        let missed: Vec<_> = missed.map(|(cell, ..)| cell.to_string()).collect();
        println!("| {goal} | {} of {} | {} |", pairs.len() - missed.len(), pairs.len(), missed.join("; "));
    }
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

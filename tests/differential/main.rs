//! The first promise, on seeded mixes of jobs that run direct and proxied on paused time: through the proxy no job
//! fails that direct finishes, none is slower or dearer beyond the margins, and each 429 goes back to one of ARM's.
//!
//! `ARMCACHE_SEEDS=100..400` chooses other seeds. `ARMCACHE_TRACE=1` prints every call to ARM.

mod job;
mod run;
mod scenario;
mod sdk;

use std::{fmt::Write, time::Duration};

use arm_simulator::{SUBSCRIPTION, ScaleSet};
use harness::{allowed_calls, allowed_time, on_paused_time, seeds};

use crate::{
    job::{Job, Step},
    run::Run,
    scenario::{Outsider, Scenario},
    sdk::Program,
};

/// Who wins a race for quota, and how long a backoff is, is luck. So before the proxy is blamed, direct gets up to
/// this many draws of latencies and backoffs, and each job is judged by its worst.
const DRAWS: u64 = 8;

struct Comparison {
    direct: Vec<Run>,
    proxied: Run,
    /// Empty if the promise held.
    report: String,
}

fn compare(make: impl Fn(u64) -> Scenario) -> Comparison {
    let play = |is_proxied, luck| {
        on_paused_time(async {
            let scenario = make(luck);
            (scenario.run(is_proxied, luck).await, scenario)
        })
    };
    let ((proxied, scenario), mut direct, mut report) = (play(true, 0), Vec::new(), String::new());
    for luck in 0..DRAWS {
        direct.push(play(false, luck).0);
        report = harms(&direct, &proxied).iter().map(|harm| format!("  HARM {harm}\n")).collect();
        if report.is_empty() {
            return Comparison { direct, proxied, report };
        }
    }
    for (number, job) in scenario.jobs.iter().enumerate() {
        writeln!(report, "  job {number}: {job}").unwrap();
    }
    let short = |text: String| text.replace(scenario.arm.group().id(), "");
    let (outsiders, faults) = (short(format!("{:?}", scenario.outsiders)), short(format!("{:?}", scenario.faults)));
    writeln!(report, "  outsiders: {outsiders}\n  faults: {faults}").unwrap();
    Comparison { direct, proxied, report }
}

fn harms(direct: &[Run], proxied: &Run) -> Vec<String> {
    let mut harms: Vec<_> = proxied.unfounded.iter().map(|call| format!("a 429 that ARM never gave: {call}")).collect();
    let mut all_finished = true;
    for (job, time) in proxied.times.iter().enumerate() {
        let times: Option<Vec<_>> = direct.iter().map(|run| run.times[job].clone().ok()).collect();
        match (times.and_then(|times| times.into_iter().max()), time) {
            (None, _) => all_finished = false,
            (Some(_), Err(error)) => harms.push(format!("job {job} failed: {error}")),
            (Some(direct), Ok(time)) if *time > allowed_time(direct) => {
                harms.push(format!("job {job} took {time:?}, and direct {direct:?}"));
            }
            _ => {}
        }
    }
    // A job that fails stops calling.
    let calls = direct.iter().map(|run| run.calls).max().unwrap();
    if all_finished && proxied.calls > allowed_calls(calls) {
        harms.push(format!("{} calls, and direct {calls}", proxied.calls));
    }
    harms
}

#[test]
fn no_job_is_worse_off_than_direct() {
    let (mut failed, mut redrawn, mut totals) = (Vec::new(), 0, [[0; 5]; 2]);
    for seed in seeds(0..8) {
        let Comparison { direct, proxied, report } = compare(|luck| Scenario::new(seed, luck));
        for (total, run) in totals.iter_mut().zip([&direct[0], &proxied]) {
            let failures = run.times.iter().filter(|time| time.is_err()).count();
            let figures = [run.times.len(), failures, run.calls as usize, run.throttled, run.held];
            total.iter_mut().zip(figures).for_each(|(total, figure)| *total += figure);
        }
        redrawn += usize::from(direct.len() > 1);
        if !report.is_empty() {
            println!("seed {seed}:\n{report}");
            failed.push(seed);
        }
    }
    println!("jobs, failures, calls, 429s and held polls: direct {:?}, proxied {:?}", totals[0], totals[1]);
    println!("{redrawn} seeds took more than one draw");
    assert!(failed.is_empty(), "the promise is broken at seeds {failed:?}");
}

/// A prefetch that keeps failing (199, 265), and a race for a contested bucket (155, 186, 222).
#[test]
fn seeds_that_once_broke_the_promise_keep_it() {
    for seed in [155, 186, 199, 222, 265] {
        let report = compare(|luck| Scenario::new(seed, luck)).report;
        assert!(report.is_empty(), "seed {seed}:\n{report}");
    }
}

#[test]
fn sweep_keeps_its_share_beside_a_caller_who_goes_round_the_proxy() {
    for rivals_rate in [5, 15, 22] {
        let Comparison { report, .. } = compare(|luck| {
            let mut scenario = Scenario::estate(&mut fastrand::Rng::with_seed(0), luck);
            let group = scenario.arm.group();
            // No list holds two of these.
            let ids = (0..600).map(|number| scenario.arm.add_group(SUBSCRIPTION, &format!("g{number}")).id().into());
            let (principal, at, id) = ("first", Duration::ZERO, group.id().into());
            let (program, step) = (Program::Python, Step::Read);
            scenario.jobs =
                vec![Job { principal, program, start: at, step, ids: ids.collect(), workers: 16, pause: at }];
            scenario.outsiders.push(Outsider::Spends { at, principal, id, calls: rivals_rate, times: 60 });
            scenario
        });
        assert!(report.is_empty(), "{report}");
    }
}

#[test]
fn autoscaler_that_starts_on_an_empty_list_bucket_fares_as_it_does_direct() {
    for lump in (5..=60).step_by(5) {
        let Comparison { proxied, report, .. } = compare(|luck| {
            let mut scenario = Scenario::estate(&mut fastrand::Rng::with_seed(0), luck);
            scenario.arm.configure(|arm| (arm.page_size, arm.lump_phase) = (100, Some(Duration::from_secs(lump))));
            let (list, at) = (scenario.collections[0].list.clone(), Duration::ZERO);
            scenario.jobs.push(Job {
                principal: "first",
                program: Program::Autoscaler,
                start: Duration::from_secs(1),
                step: Step::List(scenario.arm.members(&list).len()),
                ids: vec![list.clone()],
                workers: 1,
                pause: Duration::ZERO,
            });
            scenario.outsiders.push(Outsider::Spends { at, principal: "outsider", id: list, calls: 30, times: 1 });
            scenario
        });
        assert!(report.is_empty() && proxied.throttled == 1 && proxied.times[0].is_ok(), "lump at {lump} s:\n{report}");
    }
}

#[test]
fn storm_on_a_large_scale_set_leaves_its_list_to_a_restart_and_a_scale_up() {
    let Comparison { proxied, report, .. } = compare(|luck| {
        let mut scenario = Scenario::estate(&mut fastrand::Rng::with_seed(0), luck);
        scenario.arm.configure(|arm| {
            (arm.page_size, arm.charge_later_pages, arm.lump_phase) = (100, true, Some(Duration::from_secs(60)));
            (arm.operation_duration, arm.poll_retry_after) = (Duration::from_secs(4), 5);
        });
        let list = scenario.arm.group().add_scale_set(ScaleSet::uniform("large", 1000)) + "/virtualMachines";
        let job = |principal, program, start, step, ids: &[String]| {
            let (start, pause) = (Duration::from_secs(start), Duration::ZERO);
            Job { principal, program, start, step, ids: ids.to_vec(), workers: ids.len(), pause }
        };
        let (vms, list) = (scenario.arm.members(&list), [list]);
        scenario.jobs = vec![
            job("first", Program::DiskDriver, 0, Step::Update, &vms[..200]),
            job("first", Program::DiskDriver, 40, Step::List(1000), &list),
            job("second", Program::Autoscaler, 45, Step::List(1000), &list),
        ];
        scenario
    });
    assert!(report.is_empty() && proxied.times.iter().all(Result::is_ok), "{:?}\n{report}", proxied.times);
}

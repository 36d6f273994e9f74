//! Prefetch against the first promise: at most 1.1 times direct's calls plus 5, and its time plus 2 s.

use std::time::Duration;

use arm_simulator::{CallKind, Fault, Latency, Matcher};
use http::Method;
use tokio::time::sleep;

use crate::{
    cluster::{instance, instances},
    job::*,
};

const WITHIN: (u64, Duration) = (0, Duration::ZERO);

/// What a job costs that reads only the first of one scale set's NICs.
async fn short_job(pages: usize, reads: usize, workers: usize) -> (u64, Duration) {
    let (direct, proxied) = both(4, async |job| {
        let nics = shuffled(job.add_nics(1, 4 * pages as u64));
        job.cost_of(job.sweep(&nics[..reads.min(nics.len())], workers, 0)).await
    })
    .await;
    proxied.excess_over(direct)
}

#[tokio::test(start_paused = true)]
async fn job_may_stop_at_any_read_if_the_list_has_up_to_four_pages() {
    for (pages, workers) in [(1, 1), (2, 8), (4, 1), (4, 8)] {
        for reads in [1, 4, 5, 6, 9, 16, 17, 18, 24] {
            assert_eq!(short_job(pages, reads, workers).await, WITHIN, "{pages} pages, {reads} reads by {workers}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn longer_list_of_nics_is_risked_only_after_sixteen_misses_and_within_bounds() {
    for (pages, workers) in [(10, 1), (20, 1), (20, 8), (60, 8)] {
        for reads in [5, 16, 17, 18, 30] {
            let (calls, time) = short_job(pages, reads, workers).await;
            println!("{pages} pages, {reads} reads by {workers}: {calls} calls and {time:?} over");
            assert!(calls <= if reads <= 16 { 0 } else { pages.min(21) as u64 });
            assert!(time <= Duration::from_secs(if reads <= 17 { 0 } else { 3 }));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn job_may_stop_at_any_read_of_any_other_long_list() {
    for (is_disk, page_size, workers) in [(false, 5, 1), (false, 30, 16), (true, 10, 16)] {
        for reads in [17, 45, 130] {
            let (direct, proxied) = both(page_size, async |job| {
                let group = job.arm.group();
                let add = |name: String| if is_disk { group.add_disk(&name) } else { group.add_public_ip(&name) };
                let ids: Vec<_> = (0..300).map(|number| add(format!("r{number}"))).collect();
                job.cost_of(job.sweep(&ids[..reads], workers, 0)).await
            })
            .await;
            assert_eq!(proxied.excess_over(direct), WITHIN, "pages of {page_size}, {reads} reads by {workers}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn loss_is_earned_back_before_more_is_risked() {
    let (direct, proxied) = both(4, async |job| {
        let nics = job.add_nics(30, 80);
        let jobs = async {
            for pool in nics.chunks(80) {
                job.sweep(&pool[..17], 1, 0).await;
                sleep(Duration::from_secs(200)).await;
            }
        };
        job.cost_of(jobs).await
    })
    .await;
    assert!(proxied.excess_over(direct).0 <= 15, "{proxied:?} against {direct:?}");
}

#[tokio::test(start_paused = true)]
async fn sweep_while_a_vm_is_written_each_second_costs_what_it_does_direct() {
    for page_size in [50, 100, 1000] {
        let (direct, proxied) = both(page_size, async |job| {
            let nics = job.add_nics(1, 650);
            let vms: Vec<_> = (0..40).map(|vm| job.arm.group().add_vm(&format!("vm{vm}"), None)).collect();
            let writes = async {
                for vm in vms.iter().cycle() {
                    job.send(Method::PATCH, vm, "{}").await;
                    sleep(Duration::from_secs(1)).await;
                }
            };
            job.cost_of(async { tokio::select!(() = job.sweep(&nics, 4, 100) => {}, () = writes => {}) }).await
        })
        .await;
        println!("pages of {page_size}: {proxied:?} against {direct:?}");
        assert_eq!((proxied.excess_over(direct), proxied.throttled), (WITHIN, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn sweeps_of_any_pace_and_spread_stay_within_the_margins() {
    for (pools, size, page_size) in [(1, 400, 40), (1, 400, 2), (5, 80, 10), (40, 10, 3), (200, 2, 100)] {
        for (workers, pause) in [(1, 0), (4, 1000), (8, 300)] {
            let (direct, proxied) = both(page_size, async |job| {
                let nics = shuffled(job.add_nics(pools, size));
                job.cost_of(job.sweep(&nics, workers, pause)).await
            })
            .await;
            let case = format!("{pools} x {size}, pages of {page_size}, {workers} workers, {pause} ms");
            println!("{case}: {proxied:?} against {direct:?}");
            let (calls, time) = proxied.excess_over(direct);
            // An overdraft is spent in vain on a list of 200 pages.
            assert!(calls == 0 && time <= Duration::from_millis(if page_size == 2 { 300 } else { 0 }), "{case}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn lists_that_are_slow_or_fail_stay_within_the_margins() {
    for fault in [Fault::Delay(Duration::from_secs(3)), Fault::Hang, Fault::Status(403), Fault::Status(500)] {
        let (direct, proxied) = both(100, async |job| {
            let nics = job.add_nics(30, 6);
            job.arm.inject(Matcher::any().kind(CallKind::List), fault.clone(), usize::MAX);
            job.cost_of(job.sweep(&nics, 2, 0)).await
        })
        .await;
        assert_eq!(proxied.excess_over(direct), WITHIN, "{fault:?}: {proxied:?} against {direct:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn crowd_does_not_wait_for_a_list_that_hangs() {
    let (direct, proxied) = both(100, async |job| {
        let nics = job.add_nics(1, 100);
        job.arm.inject(Matcher::any().kind(CallKind::List), Fault::Hang, usize::MAX);
        job.cost_of(job.sweep(&nics, 100, 0)).await
    })
    .await;
    assert_eq!(proxied.excess_over(direct), WITHIN, "{proxied:?} against {direct:?}");
}

#[tokio::test(start_paused = true)]
async fn steady_reads_of_members_leave_a_scarce_list_alone() {
    for (is_disk, a_second) in [(false, 5), (true, 10)] {
        let job = Job::new(true, 100).await;
        job.arm.configure(|arm| arm.member_latency = Latency::millis(100, 0));
        let ids: Vec<_> = if is_disk {
            (0..1000).map(|disk| job.arm.group().add_disk(&format!("disk{disk}"))).collect()
        } else {
            let pool = &job.add_pools(1, 1000)[0];
            job.get(&instances(pool)).await;
            (0..1000).map(|node| instance(pool, node)).collect()
        };
        sleep(Duration::from_mins(3)).await;
        let reads = async {
            for id in &shuffled(ids)[..300] {
                tokio::join!(job.get(id), sleep(Duration::from_secs(1) / a_second));
            }
        };
        let cost = job.cost_of(reads).await;
        assert!(job.arm.counters().lists <= 1 && cost.throttled == 0, "{:?}", job.arm.counters());
    }
}

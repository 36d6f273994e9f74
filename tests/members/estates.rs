//! Models of real clients on estates of several shapes. `benches/clients` runs the clients themselves.

use std::time::Duration;

use arm_simulator::{Latency, SUBSCRIPTION};
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::sleep;

use crate::{cluster::instances, job::*};

fn assert_at_most(what: &str, cost: Cost, calls: u64) {
    println!("{what}: {cost:?}");
    assert!(cost.calls <= calls && cost.throttled == 0, "{what}: {cost:?}");
}

#[tokio::test(start_paused = true)]
async fn nics_of_a_thousand_nodes_cost_at_most_fifty_calls() {
    for page_size in [50, 100, 1000] {
        for workers in [1, 8, 1000] {
            let job = Job::new(true, page_size).await;
            let nics = shuffled(job.add_nics(1, 1000));
            let cost = job.cost_of(job.sweep(&nics, workers, 0)).await;
            assert_at_most(&format!("pages of {page_size}, {workers} workers"), cost, 50);
        }
    }
}

/// It reads 200 NICs at once, and a minute later the next 200.
#[tokio::test(start_paused = true)]
async fn controller_managers_routes() {
    for (pools, size, page_size, calls) in
        [(10, 100, 100, 70), (10, 100, 50, 160), (1, 1000, 100, 100), (50, 20, 100, 300)]
    {
        let job = Job::new(true, page_size).await;
        let nics = shuffled(job.add_nics(pools, size));
        let routes = async {
            for burst in nics.chunks(200) {
                job.sweep(burst, 200, 0).await;
                sleep(Duration::from_secs(60)).await;
            }
        };
        assert_at_most(&format!("{pools} x {size}, pages of {page_size}"), job.cost_of(routes).await, calls);
    }
}

/// It lists the VMs of each scale set in turn, and then reads all NICs at once.
#[tokio::test(start_paused = true)]
async fn prometheus_discovery() {
    for (pools, size, calls) in [(60, 10, 140), (3, 200, 40)] {
        let job = Job::new(true, 100).await;
        let pools = job.add_pools(pools, size);
        let nics = shuffled(pools.iter().flat_map(|pool| nics(pool, size)).collect());
        let discovery = async {
            for pool in &pools {
                job.get(&instances(pool)).await;
            }
            join_all(nics.iter().map(|nic| job.get(nic))).await;
        };
        assert_at_most(&format!("{} x {size}", pools.len()), job.cost_of(discovery).await, calls);
    }
}

/// Groups that each hold so many of four types, and a zone with its records.
fn terraform_estate(job: &Job, groups: usize, each: usize, records: usize) -> Vec<String> {
    let mut ids = Vec::new();
    for group in (0..groups).map(|group| job.arm.add_group(SUBSCRIPTION, &format!("team{group}"))) {
        job.arm.put(&group.network("dnsZones/example.test"), json!({}));
        let kinds = ["networkSecurityGroups", "publicIPAddresses", "applicationSecurityGroups"];
        let lists = kinds.map(|kind| (group.network(kind), each)).into_iter();
        for (list, count) in
            lists.chain([(group.compute("disks"), each), (group.network("dnsZones/example.test/A"), records)])
        {
            ids.extend((0..count).map(|name| format!("{list}/r{name}")).inspect(|id| job.arm.put(id, json!({}))));
        }
        ids.push(group.id().to_owned());
    }
    shuffled(ids)
}

/// It reads ten at a time in no order, and thinks in between.
#[tokio::test(start_paused = true)]
async fn terraform_plan() {
    for (groups, each, records, calls) in [(8, 6, 15, 105), (8, 31, 125, 200), (1, 250, 1000, 250)] {
        let job = Job::new(true, 100).await;
        let ids = terraform_estate(&job, groups, each, records);
        let cost = job.cost_of(job.sweep(&ids, 10, 80)).await;
        assert_at_most(&format!("{} resources in {groups} groups", ids.len()), cost, calls);
    }
}

#[tokio::test(start_paused = true)]
async fn nics_in_fifty_groups_cost_at_most_forty_calls() {
    for (workers, is_shuffled) in [(1, false), (1, true), (10, false), (200, true)] {
        let job = Job::new(true, 100).await;
        let groups = (0..50).map(|group| job.arm.add_group(SUBSCRIPTION, &format!("group{group}")));
        let nics =
            groups.flat_map(|group| (0..4).map(move |nic| group.network(&format!("networkInterfaces/nic{nic}"))));
        let nics: Vec<_> = nics.inspect(|nic| job.arm.put(nic, json!({}))).collect();
        let nics = if is_shuffled { shuffled(nics) } else { nics };
        assert_at_most(&format!("{workers} workers"), job.cost_of(job.sweep(&nics, workers, 0)).await, 40);
    }
}

#[tokio::test(start_paused = true)]
async fn lists_pass_a_queue_for_quota_and_are_waited_for_by_every_crowd() {
    let job = Job::new(true, 100).await;
    let nics = shuffled(job.add_nics(10, 60));
    let groups: Vec<_> =
        (0..600).map(|group| job.arm.add_group(SUBSCRIPTION, &format!("g{group}")).id().into()).collect();
    // Each list takes most of the allowance of time.
    job.arm.configure(|arm| arm.page_latency = Latency::millis(900, 0));
    let bursts = async {
        sleep(Duration::from_secs(1)).await;
        for burst in nics.chunks(200) {
            job.sweep(burst, 200, 0).await;
            sleep(Duration::from_secs(6)).await;
        }
    };
    let cost = job.cost_of(async { tokio::join!(job.sweep(&groups, 600, 0), bursts).0 }).await;
    // Once the time is spent, the first 63 of a burst are not yet a crowd.
    assert!(cost.calls <= 600 + 3 * 10 + 10 + 2 * 63, "{cost:?}");
}

//! What reads of many members cost in calls to ARM, at default settings.

use arm_simulator::{Latency, Role, ScaleSet, Simulator};
use armcache::Config;
use futures_util::{StreamExt, stream};
use harness::{Caller, proxy_before};

const VERSION: &str = "api-version=2024-11-01";

fn arm() -> Simulator {
    Simulator::new(arm_simulator::Config {
        page_size: 100,
        member_latency: Latency::millis(40, 20),
        page_latency: Latency::millis(200, 0),
        ..Default::default()
    })
}

/// Reads each id, checks that the answer is that resource, and gives the calls that reached ARM.
async fn calls_for(arm: &Simulator, ids: &[String], callers: usize) -> u64 {
    let proxy = proxy_before(arm, Config::default()).await;
    let caller = Caller::new(&proxy, &arm.token("controller", Role::Contributor));
    let read = async |id: &String| {
        let reply = caller.get(&format!("{id}?{VERSION}")).await;
        assert!(reply.json()["id"].as_str().is_some_and(|own| own.eq_ignore_ascii_case(id)), "{reply:?}");
    };
    stream::iter(ids).for_each_concurrent(callers, read).await;
    arm.counters().calls
}

#[tokio::test(start_paused = true)]
async fn nics_of_a_thousand_nodes_cost_at_most_fifty_calls() {
    for callers in [1, 8] {
        let arm = arm();
        let pool = arm.group().add_scale_set(ScaleSet::uniform("pool", 1000));
        let nics: Vec<_> =
            (0..1000).map(|node| format!("{pool}/virtualMachines/{node}/networkInterfaces/nic")).collect();
        let calls = calls_for(&arm, &nics, callers).await;
        assert!(calls <= 50, "{callers} callers made {calls} calls");
    }
}

#[tokio::test(start_paused = true)]
async fn refresh_of_five_hundred_public_ips_costs_at_most_fifty_calls() {
    let arm = arm();
    let addresses: Vec<_> = (0..500).map(|number| arm.group().add_public_ip(&format!("ip-{number}"))).collect();
    // Terraform's default parallelism.
    let calls = calls_for(&arm, &addresses, 10).await;
    assert!(calls <= 50, "{calls} calls");
}

#[tokio::test(start_paused = true)]
async fn three_scattered_reads_cause_no_list() {
    let arm = arm();
    let pool = arm.group().add_scale_set(ScaleSet::uniform("pool", 1000));
    let vms = [3, 512, 998].map(|node| format!("{pool}/virtualMachines/{node}"));
    assert_eq!(calls_for(&arm, &vms, 1).await, 3);
    assert_eq!(arm.counters().members, 3);
}

//! The same work, direct and proxied.

use std::fmt::Debug;

use http::Method;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::clients::*;

/// About 20 s, varied by a sixth.
pub(crate) const LONG: (f64, f64) = (16.7, 23.3);

/// What `work` gives direct, and through that many replicas.
async fn both<T: Debug>(replicas: usize, (least, most): (f64, f64), work: impl AsyncFn(&Site) -> T) -> (T, T) {
    let run = async |replicas| {
        let site = Site::new(replicas).await;
        site.lengths(least, most);
        let result = work(&site).await;
        let metrics = site.proxies.first().map(|proxy| proxy.render_metrics()).unwrap_or_default();
        let releases = metrics.lines().filter_map(|line| line.strip_prefix("armcache_poll_releases_total{reason="));
        println!("{replicas} replicas: {result:.1?} {}", releases.collect::<String>());
        result
    };
    (run(0).await, run(replicas).await)
}

async fn attaches(count: usize, lengths: (f64, f64)) -> (Cost, Cost) {
    both(1, lengths, async |site| site.attaches(Client::DRIVER, "a", count).await).await
}

/// By the margins of the first promise.
#[track_caller]
fn assert_no_worse((direct, proxied): &(Cost, Cost)) {
    assert!(proxied.calls as f64 <= direct.calls as f64 * 1.1 + 5.0);
    assert!(proxied.throttled <= direct.throttled);
    assert!(proxied.seconds <= direct.seconds * 1.1 + 2.0);
    assert!(proxied.mean_seconds <= direct.mean_seconds * 1.1 + 2.0);
}

#[track_caller]
fn assert_saves(costs: &(Cost, Cost), most_calls: u64) {
    assert_no_worse(costs);
    assert!(costs.1.calls <= most_calls && costs.1.throttled == 0);
}

#[tokio::test(start_paused = true)]
async fn first_storm_of_200_attaches_takes_900_calls_and_ends_soon_after_its_operations() {
    let costs = attaches(200, LONG).await;
    assert_saves(&costs, 900);
    assert!(costs.1.seconds < 30.0);
}

#[tokio::test(start_paused = true)]
async fn storm_of_200_detaches_does_too() {
    let costs = both(1, LONG, async |site| {
        let targets = site.targets("a", 200);
        site.storm(targets.iter().map(|(_, vm)| site.set_disks(Client::DRIVER, vm, json!([])))).await
    });
    let costs = costs.await;
    assert_saves(&costs, 900);
    assert!(costs.1.seconds < 30.0);
}

#[tokio::test(start_paused = true)]
async fn storm_beside_a_caller_that_lists_and_scales_delays_neither() {
    let autoscaler = Client { agent: "cluster-autoscaler", interval: seconds(30), ..Client::DRIVER };
    // A write to a scale set outdates the list of disks. If it comes while the driver reads them, each costs a call.
    for (delay, most_calls) in [(0, 1100), (2, 900)] {
        let work = async |site: &Site| {
            let set = site.arm.group().add_scale_set(arm_simulator::ScaleSet::uniform("busy", 10));
            let scale = async {
                sleep(seconds(delay)).await;
                site.operate(autoscaler, Method::PATCH, &url(&set), r#"{"sku": {"capacity": 20}}"#).await;
                site.get(autoscaler.agent, &url(&format!("{set}/virtualMachines"))).await;
            };
            tokio::join!(site.attaches(Client::DRIVER, "a", 200), site.storm([scale]))
        };
        let (direct, proxied) = both(1, LONG, work).await;
        assert!(proxied.1.seconds <= direct.1.seconds + 0.5);
        assert_saves(&(direct.0, proxied.0), most_calls);
    }
}

#[tokio::test(start_paused = true)]
async fn quick_operations_are_no_worse() {
    assert_no_worse(&attaches(200, (4.0, 4.0)).await);
    assert_no_worse(&attaches(200, (0.0, 0.0)).await);
}

#[tokio::test(start_paused = true)]
async fn thousand_attaches_are_no_worse() {
    assert_no_worse(&attaches(1000, LONG).await);
}

#[tokio::test(start_paused = true)]
async fn lengths_from_2_s_to_3_minutes_are_no_worse() {
    assert_no_worse(&attaches(200, (2.0, 180.0)).await);
}

#[tokio::test(start_paused = true)]
async fn storm_that_quota_just_covers_is_no_worse_wherever_its_end_falls() {
    for (count, length) in [(105, 4.8), (105, 9.8), (110, 19.9), (120, 15.5), (130, 33.0)] {
        assert_no_worse(&attaches(count, (length, length)).await);
    }
}

#[tokio::test(start_paused = true)]
async fn slow_pollers_do_not_sleep_through_the_end() {
    let client = Client { agent: "azsdk-python", interval: seconds(15), ..Client::DRIVER };
    assert_no_worse(&both(1, (50.0, 58.0), async |site| site.attaches(client, "a", 400).await).await);
}

#[tokio::test(start_paused = true)]
async fn retry_after_gives_the_interval() {
    let costs = both(1, LONG, async |site| {
        site.arm.configure(|config| config.poll_retry_after = 1);
        site.attaches(Client { agent: "azsdk-go", ..Client::DRIVER }, "a", 200).await
    });
    assert_saves(&costs.await, 1400);
}

#[tokio::test(start_paused = true)]
async fn location_polls_are_held() {
    let client = Client { link: "location", ..Client::DRIVER };
    let costs = both(1, LONG, async |site| {
        let restarts: Vec<_> = site.targets("a", 200).iter().map(|(_, vm)| url(&format!("{vm}/restart"))).collect();
        site.storm(restarts.iter().map(|restart| site.operate(client, Method::POST, restart, ""))).await
    });
    assert_saves(&costs.await, 1100);
}

#[tokio::test(start_paused = true)]
async fn polls_of_the_resource_itself_are_held() {
    let work = async |site: &Site| {
        // No list can answer for these.
        let vms: Vec<_> = (0..300).map(|n| site.arm.add_group("s", &format!("g{n}")).add_vm("vm", None)).collect();
        (site.storm(vms.iter().map(|vm| site.destroy(vm))).await, site.polls_held())
    };
    let (direct, proxied) = both(1, (80.0, 100.0), work).await;
    assert!(proxied.1 > 0.0 && proxied.0.calls < direct.0.calls * 3 / 4);
    assert_no_worse(&(direct.0, proxied.0));
}

#[tokio::test(start_paused = true)]
async fn replicas_that_take_requests_in_turn_share_the_bucket() {
    let costs = both(3, LONG, async |site| site.attaches(Client::DRIVER, "a", 200).await).await;
    assert_saves(&costs, costs.0.calls * 3 / 4);
}

#[tokio::test(start_paused = true)]
async fn quick_kind_is_not_parked_behind_a_slow_one() {
    let work = async |site: &Site| {
        site.arm.configure(|config| config.network_operation_duration = Some(seconds(2)));
        let addresses: Vec<_> = (0..40).map(|n| url(&site.arm.group().add_public_ip(&format!("ip{n}")))).collect();
        let quick = async {
            sleep(seconds(2)).await;
            site.storm(addresses.iter().map(|address| site.operate(Client::DRIVER, Method::DELETE, address, ""))).await
        };
        tokio::join!(site.attaches(Client::DRIVER, "a", 200), quick)
    };
    let (direct, proxied) = both(1, (60.0, 60.0), work).await;
    assert!(proxied.1.seconds < 7.0);
    assert_no_worse(&(direct.0, proxied.0));
}

#[tokio::test(start_paused = true)]
async fn lone_quick_operation_ends_no_later_during_or_after_a_storm_of_long_ones() {
    for delay in [4, 21, 25, 30] {
        let work = async |site: &Site| {
            let target = site.targets("lone", 1).remove(0);
            let lone = async {
                sleep(seconds(delay)).await;
                site.lengths(2.0, 2.0);
                let start = Instant::now();
                site.set_disks(Client::DRIVER, &target.1, json!([])).await;
                start.elapsed().as_secs_f64()
            };
            tokio::join!(site.attaches(Client::DRIVER, "a", 200), lone).1
        };
        let (direct, proxied) = both(1, LONG, work).await;
        // The latencies of its four calls vary.
        assert!(proxied <= direct + 0.2, "after {delay} s");
    }
}

#[tokio::test(start_paused = true)]
async fn quick_storm_after_a_long_one_is_not_taken_for_long() {
    let work = async |site: &Site| {
        site.attaches(Client::DRIVER, "a", 200).await;
        sleep(seconds(20)).await;
        site.lengths(2.0, 2.0);
        site.attaches(Client::DRIVER, "b", 200).await
    };
    assert_no_worse(&both(1, LONG, work).await);
}

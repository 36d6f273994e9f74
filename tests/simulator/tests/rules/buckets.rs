//! The providers' buckets, and the settings for what ARM leaves open.

use arm_simulator::{Config, ScaleSet};
use serde_json::json;
use tokio::time::{Duration, Instant, sleep};

use crate::client::Client;

/// How many GETs are answered before the first 429, and its `Retry-After`.
async fn drain(client: &Client, url: &str) -> (u32, u64) {
    for answered in 0.. {
        let answer = client.get(url).await;
        if answer.status == 429 {
            return (answered, answer.header("retry-after").parse().unwrap());
        }
        assert_eq!(answer.status, 200);
    }
    unreachable!()
}

#[tokio::test(start_paused = true)]
async fn compute_refills_in_one_lump_a_minute() {
    let client = Client::new(Config { quota: true, lump_phase: Some(Duration::from_secs(20)), ..Config::default() });
    let vms = format!("{}/virtualMachines", client.arm.group().add_scale_set(ScaleSet::uniform("pool", 1)));
    for (pause, expected) in [(0, (30, 20)), (19, (0, 1)), (1, (10, 60)), (130, (20, 50)), (600, (30, 50))] {
        sleep(Duration::from_secs(pause)).await;
        assert_eq!(drain(&client, &vms).await, expected, "after {pause} s");
    }
}

#[tokio::test(start_paused = true)]
async fn scale_set_lists_have_their_own_page_size_and_later_pages_can_be_free() {
    for (charge_later_pages, tokens) in [(true, 3), (false, 1)] {
        let client = Client::new(Config { scale_set_page_size: Some(2), charge_later_pages, ..Config::default() });
        let group = client.arm.group();
        let sets = ["a", "b", "c"].map(|name| group.add_scale_set(ScaleSet::uniform(name, 5)));
        assert_eq!(client.list(&format!("{}/virtualMachines", sets[0])).await.len(), 5);
        assert_eq!(client.list(&group.compute("virtualMachineScaleSets")).await.len(), 3);
        let counters = client.arm.counters();
        assert_eq!((counters.lists, counters.by_policy["HighCostGetVMScaleSetResource"]), (4, tokens));
    }
}

#[tokio::test(start_paused = true)]
async fn the_disk_list_runs_out_before_single_disks_do() {
    let client = Client::new(Config { quota: true, ..Config::default() });
    let (disk, disks) = (client.arm.group().add_disk("data"), client.arm.group().compute("disks"));
    assert_eq!(drain(&client, &disks).await, (240, 180));
    assert_eq!(
        client.get(&disk).await.header("x-ms-ratelimit-remaining-resource"),
        "Microsoft.Compute/LowCostGet3Min;14999,Microsoft.Compute/LowCostGet30Min;119999"
    );
    sleep(Duration::from_secs(180)).await;
    assert_eq!(drain(&client, &disks).await, (240, 180));
}

#[tokio::test(start_paused = true)]
async fn an_extension_draws_on_the_bucket_of_its_vm() {
    let client = Client::new(Config { quota: true, ..Config::default() });
    let vm = client.arm.group().add_vm("vm", None);
    client.arm.put(&format!("{vm}/extensions/agent"), json!({}));
    assert_eq!(drain(&client, &format!("{vm}/extensions/agent")).await.0, 36);
    assert_eq!(client.get(&vm).await.status, 429);
}

#[tokio::test(start_paused = true)]
async fn each_dns_zone_has_buckets_of_its_own() {
    let client = Client::new(Config { quota: true, ..Config::default() });
    let zones = ["dnsZones/a.test", "dnsZones/b.test", "privateDnsZones/c.test"];
    for (zone, lists) in zones.into_iter().zip([60, 60, 100]) {
        let zone = client.arm.group().network(zone);
        client.arm.put(&zone, json!({}));
        assert_eq!(drain(&client, &format!("{zone}/all")).await, (lists, 60));
        let record = client.get(&format!("{zone}/SOA/@")).await;
        assert_eq!(record.status, 200);
        assert!(record.headers.contains_key("x-ms-ratelimit-remaining-subscription-resource-requests"));
        assert!(!record.headers.contains_key("x-ms-ratelimit-remaining-subscription-reads"));
    }
}

#[tokio::test(start_paused = true)]
async fn operations_end_within_their_spread() {
    let seconds = Duration::from_secs;
    let client = Client::new(Config {
        operation_duration: seconds(20),
        network_operation_duration: Some(seconds(2)),
        operation_spread: seconds(4),
        ..Config::default()
    });
    let group = client.arm.group();
    let disks: Vec<_> = (0..20).map(|number| group.add_disk(&format!("disk{number}"))).collect();
    let (ip, start) = (group.add_public_ip("ip"), Instant::now());
    for id in disks.iter().chain([&ip]) {
        client.send("PATCH", id, json!({})).await;
    }
    sleep(seconds(30)).await;
    let length = |id: &String| client.arm.history(id).last().unwrap().since - start;
    let (least, most) = (disks.iter().map(length).min().unwrap(), disks.iter().map(length).max().unwrap());
    assert!(seconds(20) <= least && least + seconds(2) < most && most <= seconds(24), "{least:?} to {most:?}");
    assert!((seconds(2)..=seconds(6)).contains(&length(&ip)));
}

//! Who goes first when quota is short.

use arm_simulator::{Fault, Matcher, forge};
use futures_util::future::{join, join_all};
use harness::Caller;
use serde_json::json;
use tokio::time::sleep;

use crate::rig::*;

/// Runs `work` two seconds into a burst that keeps the principal's bucket empty for fifteen.
async fn during_a_sweep(rig: &Rig, query: &str, work: impl Future<Output = ()>) {
    let urls: Vec<_> = rig.distinct("swept", 600).iter().map(|url| format!("{url}{query}")).collect();
    let later = async {
        sleep(seconds(2)).await;
        work.await;
    };
    let (replies, ()) = join(burst(&rig.caller, &urls), later).await;
    assert_eq!((count(&replies, 429), rig.arm.counters().throttled), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn noisy_caller_does_not_starve_a_quiet_one() {
    // A later page is urgent, and even a flood of those leaves others their turn.
    for query in ["", "&$skiptoken=x"] {
        let rig = Rig::new().await;
        let other_token = Caller::new(&rig.proxy, &rig.arm.rotate(&rig.token));
        let other_client = rig.caller.with("user-agent", "cluster-autoscaler/v1.31.0");
        during_a_sweep(&rig, query, async {
            for (name, quiet) in [("a", other_token), ("b", other_client), ("c", rig.other("neighbour"))] {
                for url in rig.distinct(name, 5) {
                    let (reply, took) = timed(quiet.get(&url)).await;
                    assert!(reply.status == 200 && took < 4 * ONE_CALL, "{name}{query}: {took:?}");
                }
            }
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn sweep_holds_up_no_write_no_poll_and_no_read_after_a_write() {
    let rig = Rig::new().await;
    let scale_set = url(&rig.scale_set("pool"));
    during_a_sweep(&rig, "", async {
        let (write, took) = timed(rig.caller.put(&scale_set, &rig.arm.resource(&rig.scale_set("pool")).unwrap())).await;
        assert!(write.status.is_success() && took <= ONE_CALL, "{write:?}");
        let polls = vec![write.header("azure-asyncoperation").unwrap().to_owned(); 8];
        let reads: Vec<_> = (0..8).map(|number| format!("{scale_set}&variant={number}")).collect();
        let (replies, took) = timed(burst(&rig.caller, &[reads, polls].concat())).await;
        assert!(count(&replies, 200) == 16 && took <= ONE_CALL, "{took:?}");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn writes_are_not_paced() {
    let rig = Rig::new().await;
    let (disks, body) = (rig.distinct("disk", 300), json!({"location": "eastus"}));
    let (_, took) = timed(join_all(disks.iter().map(|disk| rig.caller.put(disk, &body)))).await;
    assert!(rig.arm.counters().writes == 300 && took <= ONE_CALL);
}

#[tokio::test(start_paused = true)]
async fn forged_tokens_cannot_drain_the_bucket_they_claim() {
    let rig = Rig::new().await;
    rig.prove().await;
    let forged: Vec<_> = (0..20).map(|n| Caller::new(&rig.proxy, &format!("{}{n}", forge(&rig.token)))).collect();
    let (flood, own) = (rig.distinct("flood", 50), rig.distinct("own", 140));
    let real = async {
        sleep(ONE_CALL / 2).await;
        timed(burst(&rig.caller, &own)).await
    };
    let (refused, (replies, took)) = join(join_all(forged.iter().map(|caller| burst(caller, &flood))), real).await;
    assert_eq!(count(&refused.concat(), 401), 1000);
    assert!(count(&replies, 200) == 140 && took <= ONE_CALL, "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn forged_token_cannot_get_reads_of_one_resource_refused() {
    let rig = Rig::new().await;
    let vms = format!("{}/virtualMachines", rig.scale_set("pool"));
    let urls: Vec<_> = (0..300).map(|number| variant(&vms, number)).collect();
    rig.caller.get(&urls[0]).await;
    let real = async {
        sleep(2 * ONE_CALL).await;
        timed(burst(&rig.caller, &urls[1..6])).await
    };
    let (_, (replies, took)) = join(burst(&Caller::new(&rig.proxy, &forge(&rig.token)), &urls), real).await;
    assert!(count(&replies, 200) == 5 && took <= 2 * ONE_CALL, "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn forged_token_closes_a_gate_only_on_itself() {
    let rig = Rig::new().await;
    rig.prove().await;
    let (forged, address) = (Caller::new(&rig.proxy, &forge(&rig.token)), url(&rig.arm.group().add_public_ip("ip")));
    rig.arm.inject(Matcher::any(), Fault::Throttle(600), 1);
    assert_eq!(count(&[forged.get(&address).await, forged.get(&address).await], 429), 2);
    assert_eq!(rig.throttled(), [1.0, 1.0]);
    assert_eq!(rig.caller.get(&address).await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn rotated_token_is_paced_in_its_principals_bucket() {
    let rig = Rig::new().await;
    burst(&rig.caller, &rig.distinct("before", 300)).await;
    let rotated = Caller::new(&rig.proxy, &rig.arm.rotate(&rig.token));
    assert_eq!(count(&burst(&rotated, &rig.distinct("after", 300)).await, 200), 300);
    assert_eq!(rig.arm.counters().throttled, 0);
}

#[tokio::test(start_paused = true)]
async fn crowd_of_bad_tokens_gets_401_and_costs_a_new_token_nothing() {
    let rig = Rig::new().await;
    let vms = list(&rig.scale_set("pool"));
    let tokens: Vec<_> = (0..40).map(|_| rig.arm.rotate(&rig.token)).collect();
    let crowd: Vec<_> = tokens.iter().map(|token| Caller::new(&rig.proxy, token)).collect();
    // Half of them had been accepted.
    join_all(crowd.iter().zip(rig.distinct("disk", 20)).map(async |(caller, url)| caller.get(&url).await)).await;
    tokens.iter().for_each(|token| rig.arm.revoke(token));
    sleep(seconds(61)).await;
    let retry = async |caller: &Caller| {
        for _ in 0..50 {
            assert_eq!(caller.get(&vms).await.status, 401);
        }
    };
    let valid = async {
        for _ in 0..15 {
            let fresh = Caller::new(&rig.proxy, &rig.arm.rotate(&rig.token));
            let (reply, took) = timed(fresh.with("cache-control", "no-cache").get(&vms)).await;
            assert!(reply.status == 200 && took <= ONE_CALL, "{took:?}");
        }
    };
    join(join_all(crowd.iter().map(retry)), valid).await;
    // Nor does a gate hide that a token is bad.
    rig.arm.inject(Matcher::any(), Fault::Throttle(600), 1);
    assert_eq!(rig.caller.with("cache-control", "no-cache").get(&vms).await.status, 429);
    join_all(crowd.iter().map(retry)).await;
    assert_eq!(rig.throttled(), [1.0, 0.0]);
}

#[tokio::test(start_paused = true)]
async fn sweep_holds_up_no_read_of_dns() {
    let rig = Rig::new().await;
    let zone = rig.arm.group().network("dnsZones/example.test");
    rig.arm.put(&zone, json!({"location": "global"}));
    let reads: Vec<_> = (0..100).map(|number| variant(&zone, number)).collect();
    during_a_sweep(&rig, "", async {
        let (replies, took) = timed(burst(&rig.caller, &reads)).await;
        assert!(count(&replies, 200) == 100 && took <= ONE_CALL, "{took:?}");
    })
    .await;
}

//! One replica fetches while the others wait, and no reader waits for ever.

use std::time::Duration;

use arm_simulator::{Fault, Latency, Matcher, Role, ScaleSet, forge};
use futures_util::future::join_all;
use harness::{Caller, proxy_before};
use tokio::sync::oneshot;

use crate::fleet::{config, eventually, reading, url, with_healthy_fleet};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn fetch_that_outlasts_a_lease_is_still_the_only_one() {
    with_healthy_fleet(async |fleet| {
        fleet.slow_reads(4000);
        let disk = url(&fleet.arm.group().add_disk("data"));
        let replies = join_all(fleet.callers.iter().cycle().take(30).map(|caller| caller.get(&disk))).await;
        assert!(replies.iter().all(|reply| reply.status == 200));
        assert_eq!(fleet.calls(), 1);
        eventually("the lease is given back", || fleet.store.keys("lease").is_empty()).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn lease_of_a_dead_replica_runs_out() {
    with_healthy_fleet(async |fleet| {
        let disk = url(&fleet.arm.group().add_disk("data"));
        fleet.arm.inject(Matcher::url("disks/data"), Fault::Hang, 1);
        let (kill, killed) = oneshot::channel::<()>();
        let (arm, config, token, target) =
            (fleet.arm.clone(), config(&fleet.store.url()), fleet.token.clone(), disk.clone());
        // Its own runtime, so that all its tasks end at once and give nothing back.
        let doomed = tokio::task::spawn_blocking(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                let proxy = proxy_before(&arm, config).await;
                eventually("it uses the store", || reading(&proxy, "store_up") == 1.0).await;
                let caller = Caller::new(&proxy, &token);
                caller.get(&url(&arm.group().compute("snapshots"))).await;
                tokio::select! {
                    reply = caller.get(&target) => panic!("the fetch did not hang: {reply:?}"),
                    _ = killed => {}
                }
            });
        });
        eventually("its fetch hangs", || fleet.arm.counters().faults == 1).await;
        drop(kill);
        doomed.await.unwrap();
        assert_eq!(fleet.store.keys("lease").len(), 1);

        let replies = join_all(fleet.callers.iter().map(|caller| caller.get(&disk))).await;
        assert!(replies.iter().all(|reply| reply.status == 200), "{replies:?}");
        assert_eq!(fleet.arm.counters().members, 2);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn waiters_get_their_own_answer_when_the_holder_stores_none() {
    with_healthy_fleet(async |fleet| {
        fleet.slow_reads(100);
        let missing = url(&fleet.arm.group().compute("disks/missing"));
        let replies = join_all(fleet.callers.iter().map(|caller| caller.get(&missing))).await;
        assert!(replies.iter().all(|reply| reply.status == 404), "{replies:?}");
        assert_eq!(fleet.calls(), 3);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn readers_who_refuse_stored_answers_neither_starve_nor_spin() {
    with_healthy_fleet(async |fleet| {
        fleet.slow_reads(50);
        let disk = url(&fleet.arm.group().add_disk("data"));
        let read_ten_times = async |caller: &Caller| {
            for _ in 0..10 {
                let read = caller.with("cache-control", "no-cache");
                let reply = tokio::time::timeout(Duration::from_secs(15), read.get(&disk)).await.unwrap();
                assert!(reply.status == 200 && !reply.is_hit(), "{reply:?}");
            }
        };
        join_all(fleet.callers.iter().map(read_ten_times)).await;
        assert_eq!(fleet.calls(), 30);
        let round_trips = fleet.total("store_round_trips_total");
        assert!(round_trips < 30.0 * 30.0, "{round_trips} round trips");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn new_token_on_every_replica_fetches_a_large_list_once() {
    with_healthy_fleet(async |fleet| {
        fleet.arm.configure(|arm| (arm.page_size, arm.page_latency) = (100, Latency::millis(100, 0)));
        let pool = fleet.arm.group().add_scale_set(ScaleSet::uniform("pool", 300));
        let (list, token) = (url(&format!("{pool}/virtualMachines")), fleet.arm.token("controller", Role::Contributor));
        let read = async |proxy| Caller::new(proxy, &token).get(&list).await.json()["value"].as_array().unwrap().len();
        assert_eq!(join_all(fleet.proxies.iter().map(read)).await, [300; 3]);
        // The entry proves the token to the other two.
        assert_eq!((fleet.arm.counters().lists, fleet.arm.counters().members), (3, 0));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn forged_token_that_hangs_does_not_hold_up_its_principals_list() {
    with_healthy_fleet(async |fleet| {
        let list = url(&fleet.arm.group().compute("disks"));
        fleet.arm.inject(Matcher::url("/disks"), Fault::Hang, 1);
        let forged = Caller::new(&fleet.proxies[0], &forge(&fleet.token));
        let genuine = async {
            eventually("the forged fetch hangs", || fleet.arm.counters().faults == 1).await;
            fleet.callers[1].get(&list).await
        };
        tokio::select! {
            reply = forged.get(&list) => panic!("the forged fetch ended first: {reply:?}"),
            reply = genuine => assert_eq!(reply.status, 200),
        }
    })
    .await;
}

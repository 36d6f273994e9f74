//! What one replica learns, the others know.

use std::time::Duration;

use arm_simulator::{Fault, Matcher, Role, SUBSCRIPTION, ScaleSet, forge};
use futures_util::future::join_all;
use harness::Caller;
use serde_json::json;
use tokio::time::sleep;

use crate::fleet::{eventually, reading, url, with_healthy_fleet};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn fill_on_one_replica_is_a_hit_on_the_others() {
    with_healthy_fleet(async |fleet| {
        let pool = fleet.arm.group().add_scale_set(ScaleSet::uniform("pool", 20));
        for target in [url(&pool), url(&format!("{pool}/virtualMachines"))] {
            let fetched = fleet.callers[0].get(&target).await;
            for caller in &fleet.callers {
                let hit = caller.get(&target).await;
                assert!(hit.is_hit(), "{hit:?}");
                assert_eq!((&hit.body, hit.header("etag")), (&fetched.body, fetched.header("etag")));
            }
        }
        // The first member is compared with its own GET.
        fleet.callers[2].get(&url(&format!("{pool}/virtualMachines/6"))).await;
        let member = fleet.callers[2].get(&url(&format!("{pool}/virtualMachines/7"))).await;
        assert_eq!(member.cache_status(), "hit; detail=member");
        assert_eq!(fleet.calls(), 3);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn write_on_one_replica_is_read_on_all() {
    with_healthy_fleet(async |fleet| {
        let set = url(&fleet.arm.group().add_availability_set("set"));
        for (round, writer) in fleet.callers.iter().enumerate() {
            fleet.warm(&set).await;
            let tags = json!({ "round": round.to_string() });
            assert!(writer.put(&set, &json!({ "location": "eastus", "tags": tags })).await.status.is_success());
            for reader in &fleet.callers {
                assert_eq!(reader.get(&set).await.json()["tags"], tags);
            }
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn operation_started_on_one_replica_and_polled_on_another_invalidates_on_all() {
    with_healthy_fleet(async |fleet| {
        fleet.arm.configure(|arm| arm.operation_duration = Duration::from_secs(2));
        let id = fleet.arm.group().add_disk("data");
        let accepted = fleet.callers[0].delete(&url(&id)).await;
        fleet.warm(&url(&id)).await;
        eventually("the disk is gone", || fleet.arm.resource(&id).is_none()).await;
        let poll = fleet.callers[1].get(accepted.header("azure-asyncoperation").unwrap()).await;
        assert_eq!(poll.json()["status"], "Succeeded");
        for caller in fleet.callers.iter().rev() {
            assert_eq!(caller.get(&url(&id)).await.status, 404);
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn fill_overtaken_by_a_write_on_another_replica_is_not_served() {
    with_healthy_fleet(async |fleet| {
        let set = url(&fleet.arm.group().add_availability_set("set"));
        fleet.arm.inject(Matcher::any().method("GET"), Fault::Delay(Duration::from_secs(1)), 1);
        let write = async {
            eventually("the read has reached ARM", || fleet.calls() == 1).await;
            fleet.callers[1].put(&set, &json!({ "location": "eastus", "tags": { "new": "yes" } })).await
        };
        tokio::join!(fleet.callers[0].get(&set), write);
        assert_eq!(fleet.callers[2].get(&set).await.json()["tags"]["new"], "yes");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn age_carries_over_to_another_replica() {
    with_healthy_fleet(async |fleet| {
        let disk = url(&fleet.arm.group().add_disk("data"));
        fleet.callers[0].get(&disk).await;
        sleep(Duration::from_secs(2)).await;
        let hit = fleet.callers[1].get(&disk).await;
        assert!(hit.header("age").unwrap().parse::<u64>().unwrap() >= 2, "{hit:?}");
        assert!(!fleet.callers[2].with("cache-control", "max-age=2").get(&disk).await.is_hit());
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn token_is_proven_by_itself_or_by_an_entry_that_it_fetched() {
    with_healthy_fleet(async |fleet| {
        let disk = url(&fleet.arm.group().add_disk("data"));
        fleet.warm(&disk).await;
        let rotated = fleet.arm.rotate(&fleet.token);
        assert!(!Caller::new(&fleet.proxies[0], &rotated).get(&disk).await.is_hit());
        for proxy in &fleet.proxies {
            assert_eq!(Caller::new(proxy, &forge(&fleet.token)).get(&disk).await.status, 401);
            assert!(Caller::new(proxy, &rotated).get(&disk).await.is_hit());
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn principals_do_not_share_entries() {
    with_healthy_fleet(async |fleet| {
        let disk = url(&fleet.arm.group().add_disk("data"));
        let other = Caller::new(&fleet.proxies[1], &fleet.arm.token("other", Role::Contributor));
        other.get(&url(&fleet.arm.group().compute("snapshots"))).await;
        fleet.warm(&disk).await;
        assert!(!other.get(&disk).await.is_hit());
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn hit_costs_one_round_trip_and_one_for_its_record() {
    with_healthy_fleet(async |fleet| {
        let addresses: Vec<_> =
            (0..10).map(|number| fleet.arm.group().add_public_ip(&format!("ip-{number}"))).collect();
        let list = fleet.arm.group().network("publicIPAddresses");
        let compared = fleet.arm.group().add_public_ip("compared");
        fleet.callers[1].get(&url(&compared)).await;
        fleet.callers[0].get(&url(&list)).await;
        fleet.callers[1].get(&url(&addresses[0])).await;
        let round_trips = || reading(&fleet.proxies[1], "store_round_trips_total");
        let before = round_trips();
        for id in addresses.iter().chain([&list]) {
            assert!(fleet.callers[1].get(&url(id)).await.is_hit());
        }
        assert_eq!(round_trips() - before, 22.0);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn throttling_seen_by_one_replica_holds_back_the_others() {
    with_healthy_fleet(async |fleet| {
        let disks = ["a", "b"].map(|name| url(&fleet.arm.group().add_disk(name)));
        fleet.arm.inject(Matcher::any(), Fault::Throttle(300), 1);
        assert_eq!(fleet.callers[0].get(&disks[0]).await.status, 429);
        assert_eq!(fleet.callers[1].get(&disks[1]).await.status, 429);
        assert_eq!(fleet.calls(), 1);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn large_entry_is_not_moved_for_each_reader() {
    with_healthy_fleet(async |fleet| {
        fleet.arm.configure(|arm| arm.sku_list_bytes = 6 << 20);
        let skus = url(&format!("/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute/skus"));
        let fetched = fleet.callers[0].get(&skus).await;
        let size = |key| fleet.store.query::<usize>(redis::cmd("HSTRLEN").arg(key).arg("value"));
        let stored = fleet.store.keys("entry").into_iter().map(size).max().unwrap();
        assert!((64 << 10..fetched.body.len() / 4).contains(&stored), "{stored} bytes");

        let round_trips = reading(&fleet.proxies[1], "store_round_trips_total");
        assert!(fleet.callers[1].get(&skus).await.is_hit());
        assert_eq!(reading(&fleet.proxies[1], "store_round_trips_total") - round_trips, 1.0);

        fleet.store.query::<()>(redis::cmd("CONFIG").arg("RESETSTAT"));
        let read = async |_| {
            let reply = fleet.callers[2].get(&skus).await;
            assert!(reply.is_hit() && reply.body == fetched.body);
        };
        join_all((0..20).map(read)).await;
        let statistics: redis::InfoDict = fleet.store.query(redis::cmd("INFO").arg("stats"));
        let moved: usize = statistics.get("total_net_output_bytes").unwrap();
        assert!(moved < stored * 4, "{moved} bytes moved for a value of {stored}");
    })
    .await;
}

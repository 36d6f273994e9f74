//! What the store holds, and what happens when it holds something else.

use std::io::Read;

use arm_simulator::{Role, SUBSCRIPTION, ScaleSet, revision_of};
use harness::Caller;
use redis::cmd;
use serde_json::json;

use crate::fleet::{Fleet, url, with_healthy_fleet};

/// Leaves entries, stamps, the order of answers, a miss run and a guard record in the store.
async fn populate(fleet: &Fleet) {
    let pool = fleet.arm.group().add_scale_set(ScaleSet::uniform("pool", 20));
    let set = url(&fleet.arm.group().add_availability_set("set"));
    fleet.callers[0].put(&set, &json!({ "location": "eastus" })).await;
    for id in [format!("{pool}/virtualMachines"), fleet.arm.group().add_public_ip("ip")] {
        fleet.warm(&url(&id)).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn store_holds_no_token_and_nothing_for_ever() {
    let fleet = Fleet::start().await;
    populate(&fleet).await;
    let mut held = Vec::new();
    for key in fleet.store.keys("*") {
        assert_ne!(fleet.store.query::<i64>(cmd("PTTL").arg(&key)), -1, "{key} never expires");
        let parts: Vec<Vec<u8>> = match fleet.store.query::<String>(cmd("TYPE").arg(&key)).as_str() {
            "hash" => fleet.store.query(cmd("HGETALL").arg(&key)),
            "zset" => fleet.store.query(cmd("ZRANGE").arg(&key).arg(0).arg(-1)),
            _ => vec![fleet.store.query::<Option<_>>(cmd("GET").arg(&key)).unwrap_or_default()],
        };
        for part in parts {
            if let Some(gzip) = memchr::memmem::find(&part, b"}\n\x1f\x8b") {
                flate2::read::GzDecoder::new(&part[gzip + 2..]).read_to_end(&mut held).unwrap();
            }
            held.extend(part);
        }
        held.extend(key.bytes());
    }
    let held = String::from_utf8_lossy(&held);
    assert!(held.contains("computerName"), "the search does not see into bodies");
    assert!(fleet.token.split('.').all(|part| !held.contains(part)));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn damaged_value_is_a_miss() {
    let damages: [fn(&mut Vec<u8>); 4] =
        [|value| value[0] += 1, |value| *value.last_mut().unwrap() ^= 1, |value| value.truncate(20), Vec::clear];
    with_healthy_fleet(async |fleet| {
        for (number, damage) in damages.iter().enumerate() {
            // No list answers a plain VM.
            let vm = url(&fleet.arm.group().add_vm(&format!("vm-{number}"), None));
            let before = fleet.store.keys("entry");
            let fetched = fleet.callers[0].get(&vm).await;
            let key = fleet.store.keys("entry").into_iter().find(|key| !before.contains(key)).unwrap();
            let mut value: Vec<u8> = fleet.store.query(cmd("HGET").arg(&key).arg("value"));
            damage(&mut value);
            fleet.store.query::<()>(cmd("HSET").arg(&key).arg("value").arg(value));
            let reply = fleet.callers[1].get(&vm).await;
            assert!(!reply.is_hit() && reply.body == fetched.body, "{reply:?}");
            assert!(fleet.callers[2].get(&vm).await.is_hit());
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn garbage_under_every_key_is_a_miss_and_no_outage() {
    with_healthy_fleet(async |fleet| {
        let id = fleet.arm.group().add_public_ip("ip");
        for command in ["SET", "RPUSH"] {
            fleet.warm(&url(&id)).await;
            let errors = fleet.total("store_errors_total");
            for key in fleet.store.keys("*") {
                let overwrite = "redis.call('DEL', KEYS[1]) redis.call(ARGV[1], KEYS[1], ARGV[2])";
                fleet.store.query::<()>(cmd("EVAL").arg(overwrite).arg(1).arg(key).arg(command).arg(b"\xff\0junk"));
            }
            fleet.arm.touch(&id);
            let reply = fleet.callers[1].get(&url(&id)).await;
            assert_eq!(revision_of(&reply.json()), Some(fleet.arm.revision()));
            assert!(fleet.callers[2].get(&url(&id)).await.is_hit());
            assert_eq!(fleet.total("store_errors_total"), errors);
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn evicted_stamps_do_not_revive_an_entry() {
    with_healthy_fleet(async |fleet| {
        let set = url(&fleet.arm.group().add_availability_set("set"));
        fleet.warm(&set).await;
        fleet.callers[0].put(&set, &json!({ "location": "eastus", "tags": { "new": "yes" } })).await;
        fleet.store.query::<()>(cmd("DEL").arg(fleet.store.keys("stamp")));
        assert_eq!(fleet.callers[1].get(&set).await.json()["tags"]["new"], "yes");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn older_list_never_answers_after_a_newer_member_whatever_is_evicted() {
    with_healthy_fleet(async |fleet| {
        for loses_answers in [false, true] {
            let id = fleet.arm.group().add_public_ip(&format!("ip-{loses_answers}"));
            let list = url(&fleet.arm.group().network("publicIPAddresses"));
            let other = fleet.arm.group().add_public_ip(&format!("other-{loses_answers}"));
            fleet.callers[0].with("cache-control", "no-cache").get(&list).await;
            // The first member is compared with its own GET.
            fleet.callers[2].get(&url(&other)).await;
            assert!(fleet.callers[2].get(&url(&id)).await.is_hit());
            let mut evicted = fleet.store.keys("entry");
            fleet.arm.touch(&id);
            let newer = fleet.callers[1].with("cache-control", "no-cache").get(&url(&id)).await;
            evicted = fleet.store.keys("entry").into_iter().filter(|key| !evicted.contains(key)).collect();
            evicted.extend(fleet.store.keys("ledger").into_iter().filter(|_| loses_answers));
            fleet.store.query::<()>(cmd("DEL").arg(evicted));
            assert_eq!(fleet.callers[2].get(&url(&id)).await.body, newer.body);
        }
    })
    .await;
}

/// Each stamp and each set of answers, with the seconds that it has left.
fn lives(fleet: &Fleet) -> Vec<(String, i64)> {
    let keys = ["stamp", "ledger"].into_iter().flat_map(|kind| fleet.store.keys(kind));
    keys.map(|key| (key.clone(), fleet.store.query(cmd("TTL").arg(key)))).collect()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn keys_outlast_a_minute_only_for_a_stored_answer() {
    with_healthy_fleet(async |fleet| {
        let disk = url(&fleet.arm.group().add_disk("data"));
        let before = fleet.store.keys("*");
        let new_lives = || lives(fleet).into_iter().filter(|(key, _)| !before.contains(key)).map(|(_, life)| life);
        let stranger = Caller::new(&fleet.proxies[0], "made-up");
        assert_eq!(stranger.get(&disk.replace(SUBSCRIPTION, "elsewhere")).await.status, 401);
        assert!((50..=60).contains(&new_lives().max().unwrap()));

        let newcomer = Caller::new(&fleet.proxies[0], &fleet.arm.token("newcomer", Role::Contributor));
        assert!(!newcomer.get(&disk).await.is_hit() && newcomer.get(&disk).await.is_hit());
        assert_eq!(new_lives().filter(|life| *life > 400).count(), 3, "its answers, and the type's and disk's stamps");
    })
    .await;
}

//! What a check costs, and the writes that it must let through.

use std::time::Duration;

use arm_simulator::ScaleSet;
use armcache::Config;
use bytesize::ByteSize;
use http::Method;
use serde_json::json;
use tokio::time::sleep;

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn hit_costs_one_read_however_many_writes_follow() {
    let rig = Rig::alone().await;
    let set = rig.group.add_scale_set(ScaleSet::uniform("pool", 3));
    rig.program.warm(&set).await;
    rig.arm.reset_counters();
    for size in [4, 5, 3] {
        assert_written(&rig.program.patch(&set, &capacity(size)).await);
    }
    assert_eq!((rig.arm.counters().members, rig.arm.counters().writes), (1, 3));
}

#[tokio::test(start_paused = true)]
async fn hit_on_a_list_costs_a_few_reads_however_many_members_are_written() {
    let rig = Rig::alone().await;
    let ids: Vec<_> = (0..50).map(|number| rig.group.add_disk(&format!("disk-{number:02}"))).collect();
    let hit = rig.hide(&rig.group.compute("disks"), || rig.tag_outside(&ids[49])).await;
    rig.arm.reset_counters();
    for (id, body) in ids.iter().zip(hit["value"].as_array().unwrap()) {
        assert_eq!(rig.program.put(id, body).await.status == 412, *id == ids[49], "{id}");
    }
    assert_eq!((rig.arm.counters().members, rig.arm.counters().lists), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn arms_own_answer_makes_no_record() {
    let rig = Rig::alone().await;
    let address = rig.group.add_public_ip("ip");
    let body = rig.program.get(&address).await.json();
    rig.tag_outside(&address);
    assert_eq!(rig.program.put(&address, &body).await.cache_status(), UNCHECKED);
}

#[tokio::test(start_paused = true)]
async fn each_hit_draws_one_412_for_putting_the_old_value_back() {
    let rig = Rig::alone().await;
    // One hit came before the change, and one after it.
    let (address, hit) = rig.outdated_address().await;
    for _ in 0..2 {
        assert_refused(&rig.program.put(&address, &hit).await, "tags.outside");
    }
    assert_written(&rig.program.put(&address, &hit).await);
}

#[tokio::test(start_paused = true)]
async fn another_workers_refused_delete_does_not_use_up_a_hits_412() {
    let rig = Rig::alone().await;
    let (address, hit) = rig.outdated_address().await;
    assert_refused(&rig.program.delete(&address).await, "tags.outside");
    assert_refused(&rig.program.put(&address, &hit).await, "tags.outside");
}

#[tokio::test(start_paused = true)]
async fn any_fresh_read_after_a_412_lets_the_next_write_through() {
    for tail in ["", "?$expand=userData", "/.."] {
        let rig = Rig::alone().await;
        let set = rig.group.add_scale_set(ScaleSet::uniform("pool", 3));
        rig.hide(&set, || assert!(rig.arm.scale(&set, 10))).await;
        assert_refused(&rig.program.put(&set, &capacity(4)).await, "sku.capacity");
        let read = format!("{set}{tail}").replace("/pool/..", "");
        assert_eq!(rig.program.get(&read).await.status, 200);
        assert_written(&rig.program.put(&set, &capacity(11)).await);
    }
}

#[tokio::test(start_paused = true)]
async fn programs_own_changes_are_not_held_against_it() {
    for own in ["action", "instance", "conditional"] {
        let rig = Rig::alone().await;
        let set = rig.group.add_scale_set(ScaleSet::uniform("pool", 5));
        let hit = rig.program.warm(&set).await;
        assert_written(&match own {
            "action" => {
                rig.program.send(Method::POST, &format!("{set}/delete"), r#"{"instanceIds":["0"]}"#.into()).await
            }
            "instance" => rig.program.delete(&format!("{set}/virtualMachines/0")).await,
            _ => rig.program.with("if-match", hit["etag"].as_str().unwrap()).patch(&set, &capacity(4)).await,
        });
        sleep(Duration::from_secs(2)).await;
        assert_eq!(rig.arm.resource(&set).unwrap()["sku"]["capacity"], 4);
        assert_written(&rig.program.put(&set, &capacity(5)).await);
    }
}

#[tokio::test(start_paused = true)]
async fn own_action_does_not_excuse_a_hidden_change() {
    let rig = Rig::alone().await;
    let set = rig.group.add_scale_set(ScaleSet::uniform("pool", 3));
    rig.hide(&set, || assert!(rig.arm.scale(&set, 10))).await;
    assert_written(&rig.program.send(Method::POST, &format!("{set}/delete"), r#"{"instanceIds":["0"]}"#.into()).await);
    assert_refused(&rig.program.put(&set, &capacity(3)).await, "sku.capacity");
}

#[tokio::test(start_paused = true)]
async fn program_may_delete_a_resource_or_its_group_and_make_it_anew() {
    for is_group in [false, true] {
        let rig = Rig::alone().await;
        let address = rig.group.add_public_ip("ip");
        let body = without_etag(rig.program.warm(&address).await);
        assert_written(&rig.program.delete(if is_group { rig.group.id() } else { &address }).await);
        rig.program.warm(&address).await;
        sleep(Duration::from_secs(2)).await;
        rig.arm.put(rig.group.id(), json!({"location": "westus"}));
        assert_eq!(rig.program.put(&address, &body).await.status, 201);
    }
}

#[tokio::test(start_paused = true)]
async fn record_lasts_two_minutes() {
    for (seconds, status) in [(119, 412), (121, 200)] {
        let rig = Rig::alone().await;
        let (address, hit) = rig.outdated_address().await;
        sleep(Duration::from_secs(seconds)).await;
        assert_eq!(rig.program.put(&address, &hit).await.status, status);
    }
}

#[tokio::test(start_paused = true)]
async fn program_that_has_not_read_goes_by_its_identitys_hits_but_never_the_disk_driver() {
    for (agent, has_read, status) in [("curl", false, 412), ("curl", true, 200), ("disk.csi.azure.com", false, 200)] {
        let rig = Rig::alone().await;
        let (address, hit) = rig.outdated_address().await;
        if has_read {
            rig.program.named(agent).with("cache-control", "no-cache").get(&address).await;
        }
        assert_eq!(rig.program.named(agent).put(&address, &hit).await.status, status, "{agent}");
    }
}

#[tokio::test(start_paused = true)]
async fn fields_that_a_selection_never_held_are_no_change() {
    let rig = Rig::alone().await;
    let set = rig.group.add_scale_set(ScaleSet::uniform("pool", 1));
    let vm = format!("{set}/virtualMachines/0");
    rig.tag_outside(&vm);
    rig.program.warm(&format!("{set}/virtualMachines?$select=instanceView&$expand=instanceView")).await;
    assert_written(&rig.program.delete(&vm).await);
}

#[tokio::test(start_paused = true)]
async fn conditional_write_and_body_that_is_no_object_go_out_as_they_came() {
    let rig = Rig::alone().await;
    let (address, hit) = rig.outdated_address().await;
    assert_refused(&rig.program.with("if-match", "*").put(&address, &hit).await, "tags.outside");
    for body in ["", "[]", "{", "null"] {
        assert_eq!(rig.program.send(Method::PUT, &address, body.into()).await.cache_status(), UNCHECKED);
    }
    let reply = rig.program.with("if-match", "W/\"own\"").put(&address, &hit).await;
    assert_eq!((reply.cache_status(), rig.if_match().as_deref()), (UNCHECKED, Some("W/\"own\"")));
}

#[tokio::test(start_paused = true)]
async fn hits_stop_while_records_are_full_and_no_record_is_lost() {
    let mut config = Config::default();
    config.cache.max_size = ByteSize::mib(8);
    let rig = Rig::with(config, None).await;
    let (address, hit) = rig.outdated_address().await;
    let mut hits = 0;
    for number in 0..200 {
        let other = rig.group.add_public_ip(&format!("ip-{number}"));
        rig.arm.edit(&other, |body| body["tags"] = json!({"pad": "a".repeat(10_000)}));
        rig.program.get(&other).await;
        hits += usize::from(rig.program.get(&other).await.is_hit());
    }
    assert!((50..100).contains(&hits), "{hits} records of 10 KB in a megabyte");
    assert_refused(&rig.program.put(&address, &hit).await, "tags.outside");
    sleep(WINDOW + Duration::from_secs(31)).await;
    rig.program.warm(&address).await;
}

//! The trial's projection against what the cache then really does, and what it says would have differed.

use std::time::Duration;

use arm_simulator::ScaleSet;
use futures_util::future::join_all;
use harness::metric;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::rig::*;

const SHADOW: &str = "shadow = true";

/// Does the work in shadow mode and through the cache. The projection must be within a twentieth of the real calls.
async fn project(work: impl AsyncFn(&Rig)) -> Value {
    let (trial, live) = (Rig::new(SHADOW).await, Rig::new("").await);
    work(&trial).await;
    let direct = trial.arm.counters();
    let report = trial.report().await;
    assert_eq!(trial.arm.counters().calls, direct.calls, "the trial made calls of its own");
    assert_eq!(
        [number(&report["arm_calls"]), number(&report["throttled"])],
        [direct.calls - direct.batches, direct.throttled]
    );
    work(&live).await;
    let (projected, cached) = (number(&report["projected_arm_calls"]), live.arm.counters().calls);
    assert!(projected.abs_diff(cached) <= direct.calls / 20, "{cached} calls through the cache: {report:#}");
    assert_eq!(report["reads"]["different"], 0, "{report:#}");
    report
}

fn verdict(report: &Value) -> &str {
    report["verdict"].as_str().unwrap()
}

#[tokio::test(start_paused = true)]
async fn throttled_sweep_is_projected_as_its_lists() {
    for workers in [8, 400] {
        let sweep = async |rig: &Rig| {
            let (caller, nics) = (rig.caller("monitor", "Prometheus/3"), rig.nics("pool", 400));
            read_all(&caller, &nics, workers).await;
        };
        let report = project(sweep).await;
        assert!(number(&report["throttled"]) > 0);
        assert!(
            verdict(&report).starts_with("Switch it on") && verdict(&report).contains("prometheus as monitor"),
            "{report:#}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn paged_list_that_is_read_often_is_projected_once_for_each_ttl() {
    let report = project(async |rig| {
        let set = rig.arm.group().add_scale_set(ScaleSet::uniform("pool", 120));
        let (caller, lists) =
            (rig.caller("poller", "poll"), [format!("{set}/networkInterfaces?api-version=2018-10-01")]);
        for _ in 0..40 {
            tokio::join!(read_all(&caller, &lists, 1), sleep(Duration::from_secs(1)));
        }
    })
    .await;
    assert!(number(&report["reads"]["same"]) > 25, "{report:#}");
}

#[tokio::test(start_paused = true)]
async fn writes_and_their_polls_invalidate_in_the_projection_too() {
    project(async |rig| {
        let (caller, disk) = (rig.caller("writer", "write"), url(&rig.arm.group().add_disk("disk")));
        for round in 0..20 {
            read(&caller, &disk).await;
            let mut body = read(&caller, &disk).await.json();
            body["tags"] = json!({"round": round.to_string()});
            let operation = caller.put(&disk, &body).await.header("azure-asyncoperation").unwrap().to_owned();
            while read(&caller, &operation).await.json()["status"] != "Succeeded" {
                sleep(Duration::from_secs(1)).await;
            }
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn rules_for_a_controller_hold_in_the_projection_too() {
    for list in ["virtualMachines", "virtualMachineScaleSets/pool/virtualMachines"] {
        project(async |rig| {
            let (group, caller) = (rig.arm.group(), rig.caller("controller", "kubernetes-cloudprovider/1.33"));
            group.add_scale_set(ScaleSet::uniform("pool", 3));
            let compute = format!("{}/providers/Microsoft.Compute", group.id());
            read(&caller, &url(&format!("{compute}/virtualMachineScaleSets"))).await;
            for _ in 0..25 {
                read(&caller, &url(&format!("{compute}/{list}"))).await;
                sleep(Duration::from_secs(1)).await;
            }
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn equal_reads_of_an_uncached_type_are_projected_as_they_would_be_shared() {
    project(async |rig| read_all(&rig.caller("planner", "plan"), &vec![rig.sites(1).remove(0); 100], 10).await).await;
}

#[tokio::test(start_paused = true)]
async fn batch_is_projected_part_by_part() {
    project(async |rig| {
        let caller = rig.caller("inventory", "ansible");
        for urls in rig.nics("pool", 200).chunks(20) {
            let parts = Vec::from_iter(urls.iter().map(|url| json!({"httpMethod": "GET", "url": url, "name": url})));
            assert_eq!(caller.post("/batch?api-version=2015-11-01", &json!({"requests": parts})).await.status, 200);
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn traffic_that_cannot_be_cached_gets_no_recommendation() {
    for (count, workers, start) in
        [(100, 1, "It is not worth it"), (600, 600, "Caching would help little"), (5, 1, "It is too early")]
    {
        let report =
            project(async |rig| read_all(&rig.caller("scanner", "scan"), &rig.sites(count), workers).await).await;
        assert!(verdict(&report).starts_with(start), "{report:#}");
        let caller = &report["callers"][0];
        assert_eq!((&caller["identity"], &caller["arm_calls"]), (&json!("scanner"), &report["arm_calls"]));
    }
}

#[tokio::test(start_paused = true)]
async fn answer_that_would_have_been_stale_is_told_by_field_and_age_and_not_by_value() {
    let rig = Rig::new(SHADOW).await;
    let (caller, disk) = (rig.caller("reader", "read"), rig.arm.group().add_disk("disk"));
    read(&caller, &url(&disk)).await;
    read(&caller, &url(&disk)).await;
    rig.arm.edit(&disk, |disk| {
        (disk["tags"], disk["properties"]["diskSizeGB"]) = (json!({"secretname": "secretvalue"}), json!(77777));
    });
    sleep(Duration::from_secs(2)).await;
    assert_eq!(read(&caller, &url(&disk)).await.json()["properties"]["diskSizeGB"], 77777);
    rig.arm.delete(&disk);
    assert_eq!(caller.get(&url(&disk)).await.status, 404);

    let report = rig.report().await;
    assert_eq!(report["reads"], json!({"miss": 1, "same": 1, "different": 2, "unchecked": 0}));
    let [gone, changed] = &report["latest_differences"].as_array().unwrap()[..] else { panic!("{report:#}") };
    assert_eq!(
        (&gone["fields"], &changed["fields"]),
        (&json!(["(status 404)"]), &json!(["properties.diskSizeGB", "systemData.simulatorRevision", "tags"]))
    );
    assert!((2.0..2.5).contains(&changed["age_seconds"].as_f64().unwrap()), "{changed}");
    assert!(!report.to_string().contains("secret") && !report.to_string().contains("77777"));
    assert_eq!(metric(&rig.proxy.render_metrics(), "shadow_reads_total", &[("result", "different")]), 2.0);
}

#[tokio::test(start_paused = true)]
async fn change_between_sweeps_that_outlast_the_ttl_is_no_difference() {
    project(async |rig| {
        let disks = Vec::from_iter((0..20).map(|number| rig.arm.group().add_disk(&format!("disk{number}"))));
        let (caller, urls) = (rig.caller("planner", "plan"), Vec::from_iter(disks.iter().map(|id| url(id))));
        for round in 0..6 {
            for id in &disks {
                rig.arm.edit(id, |disk| disk["tags"] = json!({"round": round.to_string()}));
            }
            read_all(&caller, &urls, 10).await;
            sleep(Duration::from_secs(20)).await;
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn as_many_answers_are_told_to_differ_as_a_prefetched_list_really_leaves_stale() {
    let stale_answers = async |rig: &Rig| {
        let disks = Vec::from_iter((0..30).map(|number| rig.arm.group().add_disk(&format!("disk{number}"))));
        let (caller, urls) = (rig.caller("planner", "plan"), Vec::from_iter(disks.iter().map(|id| url(id))));
        read_all(&caller, &urls, 10).await;
        sleep(Duration::from_secs(2)).await;
        for id in &disks {
            rig.arm.edit(id, |disk| disk["tags"] = json!({"new": "tag"}));
        }
        let answers = join_all(urls.iter().map(|url| read(&caller, url))).await;
        answers.iter().filter(|answer| answer.json()["tags"]["new"].is_null()).count()
    };
    let (trial, live) = (Rig::new(SHADOW).await, Rig::new("").await);
    assert_eq!(stale_answers(&trial).await, 0);
    let (stale, report) = (stale_answers(&live).await, trial.report().await);
    assert!(stale > 20 && report["reads"]["different"] == stale, "{stale} were stale: {}", report["reads"]);
}

#[tokio::test(start_paused = true)]
async fn calls_for_which_there_is_no_room_are_counted_and_promise_no_saving() {
    let rig = Rig::new("shadow = true\ncache.max_size = '4 MiB'").await;
    rig.arm.configure(|arm| arm.quota = false);
    let disk = url(&rig.arm.group().add_disk("disk"));
    read_all(&rig.caller("reader", "read"), &vec![disk; 1000], 10).await;
    let report = rig.report().await;
    assert_eq!(report["arm_calls"], 1000);
    assert!((500..=number(&report["projected_arm_calls"])).contains(&number(&report["unplayed_calls"])), "{report:#}");
}

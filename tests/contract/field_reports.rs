//! Incidents that people have had with caches in front of ARM, each named by its public report.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use arm_simulator::{Latency, Role, ScaleSet, Simulator};
use armcache::Config;
use futures_util::future::join_all;
use harness::{Caller, PROXY_ORIGIN, proxy_before};
use serde_json::{Value, json};
use tokio::{join, time::Instant};

use crate::{paging, rig::*};

/// A scale set of three VMs in the simulator, whose operations take 40 s.
struct Cluster {
    arm: Simulator,
    caller: Caller,
    pool: String,
}

impl Cluster {
    async fn new(config: Config) -> Self {
        let arm =
            Simulator::new(arm_simulator::Config { operation_duration: Duration::from_secs(40), ..Default::default() });
        let pool = arm.group().add_scale_set(ScaleSet::uniform("pool", 3));
        let caller = Caller::new(&proxy_before(&arm, config).await, &arm.token("controller", Role::Contributor));
        Self { arm, caller, pool }
    }

    fn url(&self, tail: &str) -> String {
        format!("{}{tail}?api-version=2024-11-01", self.pool)
    }

    async fn get(&self, tail: &str) -> Value {
        self.caller.get(&self.url(tail)).await.json()
    }

    /// Starts an update of a VM, and gives its poll link.
    async fn attach_disk(&self, instance: usize) -> String {
        let tail = format!("/virtualMachines/{instance}");
        let mut vm = self.arm.resource(&format!("{}{tail}", self.pool)).unwrap();
        vm["properties"]["storageProfile"]["dataDisks"] = json!([{"lun": 9}]);
        self.caller.put(&self.url(&tail), &vm).await.header("azure-asyncoperation").unwrap().to_owned()
    }

    async fn assert_succeeded(&self, poll: &str) {
        assert_eq!(self.caller.get(poll).await.json()["status"], "Succeeded");
    }

    /// Whether a VM has settled with the new disk, by its own GET and by the list.
    async fn shows_disk(&self, instance: usize) -> [bool; 2] {
        let own = self.get(&format!("/virtualMachines/{instance}")).await;
        [&own, &self.get("/virtualMachines").await["value"][instance]].map(|vm| {
            let properties = &vm["properties"];
            properties["provisioningState"] == "Succeeded" && properties["storageProfile"]["dataDisks"][0]["lun"] == 9
        })
    }
}

/// kubernetes-sigs/cloud-provider-azure#363
#[tokio::test(start_paused = true)]
async fn vm_added_outside_shows_within_one_ttl() {
    let cluster = Cluster::new(Config::default()).await;
    let count = async || cluster.get("/virtualMachines").await["value"].as_array().unwrap().len();
    assert_eq!(count().await, 3);
    cluster.arm.scale(&cluster.pool, 4);
    assert_eq!(after(5.0, count()).await, 4);
}

/// kubernetes/kubernetes#85158
#[tokio::test(start_paused = true)]
async fn read_during_an_update_does_not_outlast_its_last_poll() {
    let cluster = Cluster::new(config("")).await;
    let poll = cluster.attach_disk(1).await;
    assert_eq!(after(39.0, cluster.shows_disk(1)).await, [false; 2]);
    after(1.5, cluster.assert_succeeded(&poll)).await;
    assert_eq!(cluster.shows_disk(1).await, [true; 2]);
}

#[tokio::test(start_paused = true)]
async fn update_that_nobody_polls_shows_within_five_seconds() {
    let cluster = Cluster::new(config("")).await;
    cluster.attach_disk(1).await;
    assert_eq!(after(39.0, cluster.shows_disk(1)).await, [false; 2]);
    assert_eq!(after(5.0, cluster.shows_disk(1)).await, [true; 2]);
}

#[tokio::test(start_paused = true)]
async fn slow_read_that_began_before_an_update_does_not_hide_it() {
    let cluster = Cluster::new(config("")).await;
    let set_latency = |millis| cluster.arm.configure(|config| config.member_latency = Latency::millis(millis, 0));
    cluster.arm.configure(|config| config.operation_duration = Duration::from_millis(1));
    // Proves the token, so that later readers could join the slow fetch.
    cluster.get("").await;
    set_latency(20_000);
    let update = async {
        set_latency(0);
        let poll = cluster.attach_disk(1).await;
        after(0.1, cluster.assert_succeeded(&poll)).await;
        cluster.shows_disk(1).await
    };
    let (early, shown) = join!(cluster.get("/virtualMachines/1"), after(19.8, update));
    assert_ne!(early["properties"]["storageProfile"]["dataDisks"][0]["lun"], 9);
    assert_eq!(shown, [true; 2]);
}

/// kubernetes-sigs/cloud-provider-azure#2847
#[tokio::test(start_paused = true)]
async fn updates_that_finish_in_reverse_order_both_show() {
    let cluster = Cluster::new(config("")).await;
    let slow = cluster.attach_disk(1).await;
    cluster.arm.configure(|config| config.operation_duration = Duration::from_secs(38));
    let quick = cluster.attach_disk(2).await;
    after(39.0, cluster.assert_succeeded(&quick)).await;
    assert_eq!([cluster.shows_disk(1).await, cluster.shows_disk(2).await], [[false; 2], [true; 2]]);
    after(2.0, cluster.assert_succeeded(&slow)).await;
    assert_eq!([cluster.shows_disk(1).await, cluster.shows_disk(2).await], [[true; 2]; 2]);
}

/// kubernetes/autoscaler#3510
#[tokio::test(start_paused = true)]
async fn capacity_that_lags_a_delete_is_not_held_for_a_full_ttl() {
    let (began, pool) = (Instant::now(), compute("virtualMachineScaleSets/pool"));
    let lagging = move |_: &_, answer: &mut Answer| {
        answer.body["capacity"] = json!(if began.elapsed() < Duration::from_secs(10) { 5 } else { 4 });
    };
    let rig = Scripted::new(config(""), lagging).await;
    rig.caller.post(&compute("virtualMachineScaleSets/pool/delete"), &json!({"instanceIds": ["4"]})).await;
    assert_eq!(rig.get_after(9.9, &pool).await.json()["capacity"], 5);
    assert_eq!(rig.get_after(5.0, &pool).await.json()["capacity"], 4);
}

/// kubernetes-sigs/cloud-provider-azure#9859, #9108 and #4839
#[tokio::test]
async fn etag_moved_by_a_write_to_another_resource_shows_at_once() {
    let far_balancer = network("loadBalancers/lb").replace("/rg/", "/other/");
    for (written, moved) in [
        (network("loadBalancers/lb"), "publicIPAddresses"),
        (far_balancer, "publicIPAddresses"),
        (network("privateLinkServices/a"), "loadBalancers"),
        (network("loadBalancers/a/backendAddressPools/b"), "loadBalancers"),
    ] {
        let (rig, own) = (Wired::new().await, network(&format!("{moved}/a")));
        // The second write removes the reference, so its body no longer names what it changes.
        for (etag, body) in [("e1", None), ("e2", Some(json!({"id": path_of(&own)}))), ("e3", Some(json!({})))] {
            let resource = json!({"id": path_of(&own), "name": "a", "etag": etag});
            rig.on("GET", &network(moved), ok(json!({"value": [resource]})));
            rig.on("GET", &own, ok(resource));
            if let Some(body) = body {
                rig.caller.put(&written, &body).await;
            }
            assert_eq!(rig.caller.get(&own).await.json()["etag"], etag, "{written}");
            assert_eq!(rig.caller.get(&network(moved)).await.json()["value"][0]["etag"], etag, "{written}");
        }
    }
}

/// kubernetes-sigs/cloud-provider-azure#9876
#[tokio::test(start_paused = true)]
async fn parents_etag_that_moves_late_costs_one_412() {
    let cluster = Cluster::new(config("")).await;
    let poll = cluster.attach_disk(1).await;
    after(41.0, cluster.assert_succeeded(&poll)).await;
    let (stale, _) = after(4.0, async { join!(cluster.get(""), cluster.get("/virtualMachines")) }).await;
    after(1.0, async { cluster.arm.touch(&cluster.pool) }).await;
    let writer = cluster.caller.with("if-match", stale["etag"].as_str().unwrap());
    assert_eq!(writer.put(&cluster.url(""), &stale).await.status, 412);
    let calls = cluster.arm.counters().calls;
    assert_ne!(cluster.get("").await["etag"], stale["etag"]);
    cluster.get("/virtualMachines").await;
    assert_eq!(cluster.arm.counters().calls, calls + 2);
}

/// kubernetes/autoscaler#1711
#[tokio::test]
async fn write_in_another_letter_case_invalidates_and_bodies_keep_arms_case() {
    let (rig, upper) = (Wired::new().await, vm().replace("/rg/", "/RG/"));
    rig.on("GET", &upper, ok(json!({"id": path_of(&upper)})));
    rig.warm(&upper).await;
    rig.caller.put(&vm().to_lowercase(), &json!({})).await;
    assert!(!rig.is_cached(&upper).await);
    assert_eq!(rig.caller.get(&vm().to_lowercase()).await.json()["id"], path_of(&upper));
}

/// kubernetes-sigs/azuredisk-csi-driver#1686
#[tokio::test(start_paused = true)]
async fn hundred_reads_around_a_write_cost_two_fetches() {
    let reads = Arc::new(AtomicU64::new(0));
    let counter = reads.clone();
    let slow_reads = move |request: &http::Request<_>, answer: &mut Answer| {
        if request.method() == "GET" {
            answer.body["serial"] = (counter.fetch_add(1, Relaxed) + 1).into();
            answer.delay = Duration::from_secs(1);
        }
    };
    let (rig, url, body) = (Scripted::new(config(""), slow_reads).await, vm(), json!({}));
    let readers = join_all((0..100).map(|reader| rig.get_after(f64::from(reader) / 100.0, &url)));
    let (replies, _) = join!(readers, after(0.495, rig.caller.put(&url, &body)));
    assert_eq!(replies.iter().map(serial).collect::<Vec<_>>(), [[1; 50], [2; 50]].concat());
    assert_eq!(reads.load(Relaxed), 2);
}

/// Azure/azure-rest-api-specs#13843
#[tokio::test]
async fn list_whose_last_page_fails_is_never_served_short() {
    let rig = Wired::new().await;
    let pages =
        vec![paging::page(&rig, json!([1]), 1), paging::page(&rig, json!([2, 3]), 2), error(502, "OfPageThree")];
    paging::serve(&rig, pages);
    for _ in 0..2 {
        let start = rig.caller.get(&compute("snapshots")).await.json();
        assert_eq!(start["value"], json!([1, 2, 3]));
        assert_eq!(rig.caller.get(start["nextLink"].as_str().unwrap()).await.json()["error"]["code"], "OfPageThree");
        assert_eq!(rig.last_target().await, paging::page_target(2));
    }
}

/// hashicorp/terraform-provider-azurerm#29733
#[tokio::test]
async fn metadata_names_the_proxy_under_both_public_names_and_keeps_the_audience() {
    let rig = Wired::new().await;
    let cloud = |name: &str, endpoint: &str| json!({"name": name, "resourceManager": endpoint, "authentication": {"audiences": [rig.link("/")]}});
    let (arms, ours, china) =
        (rig.link("/"), format!("{PROXY_ORIGIN}/"), cloud("AzureChinaCloud", "https://china.test"));
    for (version, sent, expected) in [
        ("2022-09-01", cloud("AzureCloud", &arms), cloud("AzureCloud", &ours)),
        (
            "2019-05-01",
            json!([cloud("AzureCloud", &arms), china]),
            json!([cloud("AzureCloud", &ours), china, cloud("AzurePublicCloud", &ours)]),
        ),
    ] {
        rig.on("GET", METADATA, ok(sent));
        let caller = Caller::anonymous(&rig.proxy).with("accept-encoding", "gzip");
        for is_hit in [false, true] {
            let reply = caller.get(&format!("/metadata/endpoints?api-version={version}")).await;
            assert_eq!((reply.json(), reply.is_hit()), (expected.clone(), is_hit));
        }
    }
}

/// kubernetes-sigs/cloud-provider-azure#3006
#[tokio::test]
async fn hit_does_not_replay_a_low_quota() {
    let (rig, name) = (Wired::new().await, "x-ms-ratelimit-remaining-subscription-reads");
    rig.on("GET", &vm(), ok(json!({"name": "vm"})).insert_header(name, "50"));
    assert_eq!(rig.caller.get(&vm()).await.header(name), Some("50"));
    assert_eq!(rig.caller.get(&vm()).await.header(name), None);
}

//! What the controllers may be given, at default settings and with a long TTL.

use std::time::Duration;

use arm_simulator::{Latency, ScaleSet};
use armcache::Config;
use serde_json::json;
use tokio::time::sleep;

use crate::rig::*;

const NODE_MANAGERS: [&str; 2] = ["kubernetes-cloudprovider/v1.34", "cluster-autoscaler/v1.35"];
const DISK_DRIVER: &str = "disk.csi.azure.com/v1.33";

async fn rig_with(toml: &str) -> Rig {
    let rig = Rig::with(toml::from_str::<Config>(toml).unwrap(), None).await;
    rig.arm.configure(|arm| (arm.member_latency, arm.page_latency) = (Latency::millis(80, 0), Latency::millis(200, 0)));
    rig
}

async fn listed(program: &Program, list: &str) -> Vec<String> {
    let list = program.get(list).await.json();
    list["value"].as_array().unwrap().iter().map(|item| item["id"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn vm_made_outside_an_instant_ago_is_in_the_next_list() {
    for (agent, toml) in NODE_MANAGERS.into_iter().flat_map(|agent| [(agent, ""), (agent, "ttl.compute = '600s'")]) {
        for (version, reads_before) in [("2025-04-01", 1), ("2025-04-01", 4), ("2023-03-01", 4)] {
            let rig = rig_with(toml).await;
            let program = Program { version, ..rig.program.named(agent) };
            let set = rig.group.add_scale_set(ScaleSet::uniform("pool", 3));
            let flexible = rig.group.add_scale_set(ScaleSet::flexible("flex", 1));
            let [instances, stubs] = [&set, &flexible].map(|set| format!("{set}/virtualMachines"));
            let [vms, sets] = ["virtualMachines", "virtualMachineScaleSets"].map(|name| rig.group.compute(name));
            let replace = || rig.arm.delete(&format!("{instances}/0")) && rig.arm.scale(&set, 4);
            let changes: [(&str, &dyn Fn() -> bool); 6] = [
                (&instances, &|| rig.arm.scale(&set, 4)),
                (&instances, &replace),
                (&instances, &|| rig.arm.begin_instance(&set, 50).is_some()),
                (&stubs, &|| rig.arm.scale(&flexible, 2)),
                (&vms, &|| !rig.group.add_vm("plain", None).is_empty()),
                (&sets, &|| !rig.group.add_scale_set(ScaleSet::uniform("new", 1)).is_empty()),
            ];
            for (list, change) in changes {
                for _ in 0..reads_before {
                    program.get(list).await;
                }
                assert!(change());
                assert_eq!(listed(&program, list).await, rig.arm.members(list), "{agent} {toml} {version}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn fifty_lists_of_an_unchanged_set_cost_at_most_ten_and_no_429() {
    for (nodes, page_size) in [(10, 100), (100, 50), (300, 100), (1000, 1000)] {
        let rig = rig_with("").await;
        rig.arm.configure(|arm| (arm.quota, arm.page_size) = (true, page_size));
        let list = format!(
            "{}/virtualMachines?$expand=instanceView",
            rig.group.add_scale_set(ScaleSet::uniform("pool", nodes))
        );
        for _ in 0..50 {
            assert_eq!(rig.program.named(NODE_MANAGERS[0]).get(&list).await.status, 200);
        }
        let is_first_page =
            |url: &str| url.contains("/pool/virtualMachines") && !url.to_lowercase().contains("skiptoken");
        let lists = rig.arm.requests().iter().filter(|request| is_first_page(&request.url)).count();
        assert!(lists <= 10 && rig.arm.counters().throttled == 0, "{nodes} nodes: {lists} lists");
    }
}

#[tokio::test(start_paused = true)]
async fn set_that_keeps_changing_costs_about_the_calls_of_direct() {
    let rig = rig_with("").await;
    let set = rig.group.add_scale_set(ScaleSet::uniform("pool", 1));
    for round in 0..100 {
        if round % 2 == 0 {
            rig.arm.scale(&set, round / 2 + 2);
        }
        rig.program.named(NODE_MANAGERS[0]).get(&format!("{set}/virtualMachines")).await;
    }
    assert!(rig.arm.counters().calls <= 115, "{:?}", rig.arm.counters());
}

#[tokio::test(start_paused = true)]
async fn vm_made_anew_outside_is_not_reported_gone() {
    let rig = rig_with("").await;
    let (program, vm) = (rig.program.named(NODE_MANAGERS[0]), rig.group.add_vm("vm", None));
    program.get(&vm).await;
    rig.arm.delete(&vm);
    sleep(Duration::from_secs(5)).await;
    program.get(rig.group.id()).await;
    assert_eq!(program.get(&vm).await.status, 404);
    rig.group.add_vm("vm", None);
    assert_eq!((rig.program.get(&vm).await.status.as_u16(), program.get(&vm).await.status.as_u16()), (404, 200));
}

#[tokio::test(start_paused = true)]
async fn disk_driver_reads_vms_from_arm_and_gets_no_412() {
    for toml in ["", "ttl.compute = '600s'"] {
        let rig = rig_with(toml).await;
        let (driver, set) = (rig.program.named(DISK_DRIVER), rig.group.add_scale_set(ScaleSet::uniform("pool", 1)));
        for vm in [format!("{set}/virtualMachines/0"), rig.group.add_vm("plain", None)] {
            let list = vm.rsplit_once('/').unwrap().0;
            rig.program.warm(list).await;
            rig.program.warm(&vm).await;
            rig.tag_outside(&vm);
            assert_eq!(driver.get(list).await.json()["value"][0]["tags"]["outside"], "yes");
            let body = driver.get(&vm).await.json();
            rig.arm.edit(&vm, |body| body["tags"]["later"] = json!("yes"));
            assert_eq!(
                (&body["tags"]["outside"], driver.put(&vm, &body).await.cache_status()),
                (&json!("yes"), UNCHECKED)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn rule_turns_a_clients_table_off_and_lengthens_a_dashboards_ttls() {
    let rig =
        rig_with("rules = [{client = 'azuredisk-csi', client_rules = false}, {client = 'python', min_ttl = '50s'}]")
            .await;
    let (vm, address) = (rig.group.add_vm("vm", None), rig.group.add_public_ip("ip"));
    rig.program.named(DISK_DRIVER).warm(&vm).await;
    let dashboard = rig.program.named("azsdk-python");
    dashboard.get(&address).await;
    sleep(Duration::from_secs(30)).await;
    assert!(dashboard.get(&address).await.is_hit());
    assert!(!rig.program.get(&address).await.is_hit());
}

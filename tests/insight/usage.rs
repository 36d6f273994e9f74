//! Who is billed for what.

use std::time::Duration;

use arm_simulator::{Role, ScaleSet, forge};
use harness::{Caller, metric};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::rig::*;

fn names(list: &Value, field: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|it| it[field].as_str().unwrap_or("-").to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn scanner_and_its_type_come_first_and_the_totals_are_arms() {
    for config in ["", "shadow = true"] {
        let rig = Rig::new(config).await;
        let (nics, sites) = (rig.nics("pool", 300), rig.sites(500));
        let controller = rig.caller("controller", "kubernetes-cloudprovider/1.33 azsdk-go-armcompute/v6");
        let scanner = rig.caller("scanner", "posture/2.1 azsdk-python-web/7");
        let person = rig.caller("person", "AZURECLI/2.70 azsdk-python-core/1");
        tokio::join!(read_all(&controller, &nics, 2), read_all(&scanner, &sites, 8), read_all(&person, &sites[..3], 1));

        let (usage, counters) = (rig.proxy.usage(), rig.arm.counters());
        assert_eq!(names(&usage["identities"], "name"), ["scanner", "controller", "person"]);
        let (first, total) = (&usage["identities"][0]["uses"][0], &usage["total"]["since_start"]);
        assert_eq!((&first["type"], &first["program"]), (&json!("microsoft.web/sites"), &json!("posture")));
        assert!(rig.arm.group().id().contains(first["subscription"].as_str().unwrap()));
        assert!(number(&first["quota"]["SubscriptionReads"]["left"]) < 100, "{first}");
        assert_eq!([number(&total["arm_calls"]), number(&total["throttled"])], [counters.calls, counters.throttled]);
        // Pacing waits where the scanner by itself runs into 429s.
        assert!(number(&first["recent"][if config.is_empty() { "waits" } else { "throttled" }]) > 0, "{first}");

        let metrics = rig.proxy.render_metrics();
        assert_eq!(metric(&metrics, "throttled_total", &[("source", "arm")]), counters.throttled as f64);
        assert!(metric(&metrics, "quota_remaining", &[("policy", "SubscriptionReads")]) < 249.0);
    }
}

#[tokio::test(start_paused = true)]
async fn list_that_the_proxy_fetched_is_billed_to_the_members_that_caused_it() {
    let rig = Rig::new("").await;
    let nics = rig.nics("pool", 300);
    read_all(&rig.caller("controller", "Prometheus/3"), &nics, 8).await;
    let (usage, counters) = (rig.proxy.usage(), rig.arm.counters());
    let [only] = &usage["identities"][0]["uses"].as_array().unwrap()[..] else { panic!("{usage}") };
    assert!(counters.lists > 0 && only["type"].as_str().unwrap().ends_with("/virtualMachines/networkInterfaces"));
    assert_eq!([number(&only["recent"]["requests"]), number(&only["recent"]["arm_calls"])], [300, counters.calls]);
}

#[tokio::test(start_paused = true)]
async fn checks_and_confirmations_are_billed_to_the_request_that_needed_them() {
    let rig = Rig::new("").await;
    let (writer, disk) = (rig.caller("writer", "write"), url(&rig.arm.group().add_disk("disk")));
    read(&writer, &disk).await;
    writer.put(&disk, &read(&writer, &disk).await.json()).await;
    let set = rig.arm.group().add_scale_set(ScaleSet::uniform("pool", 3));
    let controller = rig.caller("controller", "kubernetes-cloudprovider/1.33");
    read(&controller, &url(set.trim_end_matches("/pool"))).await;
    for _ in 0..4 {
        read(&controller, &url(&format!("{set}/virtualMachines"))).await;
        sleep(Duration::from_millis(100)).await;
    }
    let plain = url(&set.replace("virtualMachineScaleSets/pool", "virtualMachines"));
    read(&controller, &plain).await;
    assert_eq!(read(&controller, &plain).await.miss_cause(), Some("client_rule"));

    let (usage, metrics) = (rig.proxy.usage(), rig.proxy.render_metrics());
    assert_eq!(metric(&metrics, "write_checks_total", &[]), 1.0);
    assert_eq!(metric(&metrics, "list_confirmations_total", &[("result", "confirmed")]), 3.0);
    let spent = |kind: &str| {
        let mut uses = usage["identities"].as_array().unwrap().iter().flat_map(|it| it["uses"].as_array().unwrap());
        let counts = &uses.find(|it| it["type"] == format!("Microsoft.Compute/{kind}")).unwrap()["recent"];
        [number(&counts["requests"]), number(&counts["arm_calls"])]
    };
    let kinds = ["disks", "virtualMachineScaleSets", "virtualMachineScaleSets/virtualMachines"];
    assert_eq!(kinds.map(spent), [[3, 3], [1, 1], [4, 4]]);
}

#[tokio::test(start_paused = true)]
async fn recent_counts_and_levels_fade_and_totals_stay() {
    let rig = Rig::new("").await;
    read_all(&rig.caller("scanner", "scan"), &rig.sites(5), 1).await;
    for (seconds, recent) in [(240, 5), (90, 0)] {
        sleep(Duration::from_secs(seconds)).await;
        let total = &rig.proxy.usage()["total"];
        assert_eq!([number(&total["recent"]["arm_calls"]), number(&total["since_start"]["arm_calls"])], [recent, 5]);
        assert_eq!(total["quota"], json!({}));
    }
}

#[tokio::test(start_paused = true)]
async fn forged_token_is_billed_to_nobody_even_after_a_call_that_needs_none() {
    let rig = Rig::new("").await;
    let (token, site) = (rig.arm.token("victim", Role::Reader), rig.sites(1).remove(0));
    let forger = Caller::new(&rig.proxy, &forge(&token)).with("user-agent", "forger");
    for (url, status) in [("/metadata/endpoints?api-version=2022-09-01&%24top=1", 200), (&site, 401)] {
        assert_eq!(forger.get(url).await.status, status);
    }
    read(&Caller::new(&rig.proxy, &token), &site).await;
    let usage = rig.proxy.usage();
    assert_eq!(usage["identities"][0]["since_start"]["requests"], 1);
    assert_eq!(usage["unaccepted"]["since_start"]["requests"], 2);
    assert!(!usage.to_string().contains("forger"));
}

#[tokio::test(start_paused = true)]
async fn flood_of_tokens_agents_and_types_leaves_the_table_small_its_sums_right_and_heavy_users_named() {
    let rig = Rig::new("").await;
    rig.arm.configure(|arm| arm.quota = false);
    let (group, sites) = (rig.arm.group(), rig.sites(20));
    read_all(&rig.caller("scanner", "scan"), &sites, 1).await;
    let flooder = rig.caller("flooder", "flood");
    read(&flooder, &sites[0]).await;
    for number in 0..1200 {
        let made_up = url(&format!("{}/providers/Made.Up{number}/{}/x", group.id(), "t".repeat(500)));
        flooder.with("user-agent", &format!("agent{number}{}", "a".repeat(500))).get(&made_up).await;
        Caller::new(&rig.proxy, &format!("token{number}")).get(&made_up).await;
        read(&rig.caller(&format!("crowd{number}"), "crowd"), &sites[0]).await;
    }
    let usage = rig.proxy.usage();
    let identities = usage["identities"].as_array().unwrap();
    let rows: usize = identities.iter().map(|it| it["uses"].as_array().unwrap().len()).sum();
    assert!(rows <= 1024 && usage.to_string().len() < 1 << 20, "{rows} rows");
    assert_eq!(number(&usage["total"]["since_start"]["arm_calls"]), rig.arm.counters().calls);
    assert_eq!(usage["unaccepted"]["since_start"]["requests"], 1200);
    let named = |name: &str| identities.iter().find(|it| it["name"] == name).unwrap();
    assert_eq!(named("flooder")["since_start"]["requests"], 1201);
    assert_eq!(names(&named("scanner")["uses"], "type"), ["microsoft.web/sites"]);
}

//! Members, lists and revisions.

use arm_simulator::{Config, Latency, Role, SUBSCRIPTION, ScaleSet, revision_of};
use futures_util::future::join_all;
use tokio::time::{Duration, sleep};

use crate::client::Client;

#[tokio::test]
async fn pages_hold_each_member_once_as_its_get_returns_it() {
    let client = Client::new(Config { page_size: 2, empty_pages: true, ..Config::default() });
    let set = client.arm.group().add_scale_set(ScaleSet::uniform("Pool", 5).with_public_ips());
    for list in ["virtualMachines", "networkInterfaces", "publicipaddresses"] {
        client.arm.reset_counters();
        let items = client.list(&format!("{set}/{list}")).await;
        assert_eq!((items.len(), client.arm.counters().lists), (5, 6), "{list}");
        for item in items {
            let member = client.get(&item["id"].as_str().unwrap().to_uppercase()).await;
            assert_eq!(member.header("etag"), item["etag"]);
            assert_eq!(member.body, item);
        }
    }
}

#[tokio::test]
async fn sizes_are_close_to_those_of_arm() {
    let client = Client::new(Config { sku_list_bytes: 200_000, ..Config::default() });
    let set = client.arm.group().add_scale_set(ScaleSet::uniform("pool", 1));
    let vm = client.get(&format!("{set}/virtualMachines/0")).await.size;
    let expanded = client.get(&format!("{set}/virtualMachines/0?$expand=instanceView")).await.size;
    let skus = client.get(&format!("/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute/skus")).await.size;
    assert!((3600..4400).contains(&vm), "{vm}");
    assert!((1000..1700).contains(&(expanded - vm)), "{expanded}");
    assert!((200_000..210_000).contains(&skus), "{skus}");
    assert!((1600..2000).contains(&client.token.len()), "{}", client.token.len());
}

#[tokio::test]
async fn lists_show_only_what_the_role_may_read() {
    let client = Client::new(Config::default());
    let hidden = client.arm.group().add_disk("hidden");
    client.arm.add_group(SUBSCRIPTION, "team").add_disk("own");
    let team = client.with_token(client.arm.token("team", Role::Groups(vec!["TEAM".into()])));
    let disks = format!("/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute/disks");
    assert_eq!(client.list(&disks).await.len(), 2);
    assert_eq!(team.list(&disks).await.iter().map(|disk| &disk["name"]).collect::<Vec<_>>(), ["own"]);
    assert_eq!(team.get(&hidden).await.error(), (403, "AuthorizationFailed"));
}

#[tokio::test]
async fn flexible_sets_list_stubs_of_plain_vms() {
    let client = Client::new(Config::default());
    let group = client.arm.group();
    let set = group.add_scale_set(ScaleSet::flexible("flex", 3));
    group.add_vm("alone", None);
    client.arm.delete(&group.compute("virtualMachines/flex_00000001"));
    let stubs = client.list(&format!("{set}/virtualMachines")).await;
    assert_eq!(stubs.len(), 2);
    assert!(stubs[0]["properties"].is_null());
    assert_eq!(client.get(stubs[0]["id"].as_str().unwrap()).await.status, 400);
    let filtered = group.compute(&format!("virtualMachines?$filter='virtualMachineScaleSet/id'+eq+'{set}'"));
    assert_eq!(client.list(&filtered).await.len(), 2);
    assert_eq!(client.get(&set).await.body["sku"]["capacity"], 2);
}

#[tokio::test(start_paused = true)]
async fn a_later_read_can_see_an_earlier_revision() {
    let client = Client::new(Config { member_latency: Latency::millis(50, 50), ..Config::default() });
    let (client, disk) = (&client, &client.arm.group().add_disk("data"));
    let reads = (0..20).map(|start| async move {
        sleep(Duration::from_millis(start * 10)).await;
        client.arm.touch(disk);
        revision_of(&client.get(disk).await.body).unwrap()
    });
    assert!(!join_all(reads).await.is_sorted());
    assert!(client.arm.history(disk).is_sorted_by(|a, b| a.revision < b.revision && a.since <= b.since));
}

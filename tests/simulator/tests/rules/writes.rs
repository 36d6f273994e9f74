//! Writes and their operations.

use arm_simulator::{Config, Outcome, ScaleSet};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::client::{Client, outlast_operations};

#[tokio::test(start_paused = true)]
async fn new_instances_get_a_name_and_nic_when_the_operation_ends() {
    let client = Client::new(Config::default());
    let set = client.arm.group().add_scale_set(ScaleSet::uniform("pool", 1));
    let vm = format!("{set}/virtualMachines/1");
    let write = client.send("PATCH", &set, json!({ "sku": { "capacity": 2 } })).await;
    let poll = write.header("azure-asyncoperation");
    assert_eq!(client.get(poll).await.body["status"], "InProgress");
    assert!(client.get(&vm).await.body["properties"]["osProfile"].is_null());

    outlast_operations().await;
    assert_eq!(client.get(poll).await.body["status"], "Succeeded");
    assert_eq!(client.get(&vm).await.body["properties"]["osProfile"]["computerName"], "pool000001");
    assert_eq!(client.get(&format!("{vm}/networkInterfaces/nic")).await.status, 200);
    assert_eq!(client.get(&set).await.body["properties"]["provisioningState"], "Succeeded");
    assert_eq!(client.get(&format!("{poll}&extra=1")).await.status, 400);
    assert_eq!(client.get(&poll.replace("&s=", "&s=x")).await.status, 400);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_instance_goes_unpolled_and_its_id_can_return() {
    let client = Client::new(Config { reuse_instance_ids: true, ..Config::default() });
    let set = client.arm.group().add_scale_set(ScaleSet::uniform("pool", 3));
    let vm = format!("{set}/virtualMachines/1");
    let due = Instant::now() + Config::default().operation_duration;
    let write = client.send("POST", &format!("{set}/delete"), json!({ "instanceIds": ["1"] })).await;
    let old = client.get(&vm).await.body;
    assert_eq!(old["properties"]["provisioningState"], "Deleting");
    assert_eq!(client.get(write.header("location")).await.status, 202);

    outlast_operations().await;
    outlast_operations().await;
    assert_eq!(client.arm.history(&vm).last().map(|last| (last.exists, last.since)), Some((false, due)));
    assert_eq!(client.get(&vm).await.error(), (400, "InvalidParameter"));
    assert_eq!(client.get(write.header("location")).await.status, 200);
    assert_eq!(client.get(&set).await.body["sku"]["capacity"], 2);

    client.arm.scale(&set, 3);
    let new = client.get(&vm).await;
    assert_eq!(new.status, 200);
    assert_ne!(new.body["properties"]["vmId"], old["properties"]["vmId"]);

    client.send("DELETE", &set, Value::Null).await;
    assert_eq!(client.send("PATCH", &set, json!({})).await.status, 409);
    outlast_operations().await;
    assert_eq!(client.get(&vm).await.error(), (404, "ParentResourceNotFound"));
}

#[tokio::test(start_paused = true)]
async fn children_live_in_their_parent_and_share_its_etag() {
    let client = Client::new(Config::default());
    client.arm.group().add_cluster_network();
    let table = client.arm.group().network("routeTables/routes");
    let before = client.get(&table).await;
    assert_eq!(client.send("PUT", &format!("{table}/routes/new"), json!({})).await.status, 201);
    client.send("DELETE", &format!("{table}/routes/pods"), Value::Null).await;

    outlast_operations().await;
    let (after, route) = (client.get(&table).await, client.get(&format!("{table}/routes/new")).await);
    assert_eq!(after.body["properties"]["routes"], json!([route.body]));
    assert_eq!(route.body["properties"]["provisioningState"], "Succeeded");
    assert_eq!(route.header("etag"), after.header("etag"));
    assert_eq!(client.get(&format!("{table}/routes/pods")).await.error(), (404, "NotFound"));
    for (seen, status) in [(before, 412), (after, 200)] {
        let mut put = client.request("PUT", &table, &seen.body);
        put.headers_mut().insert("if-match", seen.headers["etag"].clone());
        assert_eq!(client.exchange(put).await.unwrap().status, status);
    }
}

#[tokio::test(start_paused = true)]
async fn a_disk_follows_its_vm_when_the_operation_ends() {
    let client = Client::new(Config::default());
    let (vm, disk) = (client.arm.group().add_vm("vm", None), client.arm.group().add_disk("data"));
    let mut manager = Value::Null;
    for (disks, next) in [(json!([{ "lun": 0, "managedDisk": { "id": disk } }]), json!(vm)), (json!([]), Value::Null)] {
        client.send("PATCH", &vm, json!({ "properties": { "storageProfile": { "dataDisks": disks } } })).await;
        assert_eq!(client.get(&disk).await.body["managedBy"], manager);
        outlast_operations().await;
        manager = next;
        assert_eq!(client.get(&disk).await.body["managedBy"], manager);
    }
}

#[tokio::test(start_paused = true)]
async fn an_operation_that_ends_badly_rolls_nothing_back() {
    let client = Client::new(Config::default());
    let ip = client.arm.group().add_public_ip("ip");
    for (outcome, status) in [(Outcome::Failed, "Failed"), (Outcome::Canceled, "Canceled")] {
        client.arm.plan_outcome(outcome);
        let write = client.send("PATCH", &ip, json!({ "tags": { "end": status } })).await;
        outlast_operations().await;
        let poll = client.get(write.header("azure-asyncoperation")).await;
        assert_eq!((poll.status, poll.body["status"].as_str()), (200, Some(status)));
        assert_eq!(client.get(&ip).await.body["tags"]["end"], status);
    }
}

#[tokio::test(start_paused = true)]
async fn tags_merge_and_a_group_takes_its_resources_with_it() {
    let client = Client::new(Config::default());
    let set = client.arm.group().add_scale_set(ScaleSet::uniform("pool", 1).with_tag("a", "1"));
    let merge = json!({ "operation": "Merge", "properties": { "tags": { "b": "2" } } });
    client.send("PATCH", &format!("{set}/providers/Microsoft.Resources/tags/default"), merge).await;
    assert_eq!(client.get(&set).await.body["tags"], json!({ "a": "1", "b": "2" }));

    let write = client.send("DELETE", client.arm.group().id(), Value::Null).await;
    assert_eq!(client.get(write.header("location")).await.status, 202);
    outlast_operations().await;
    assert_eq!(client.get(&set).await.error(), (404, "ResourceGroupNotFound"));
}

#[tokio::test(start_paused = true)]
async fn a_write_to_a_child_does_not_revive_a_parent_being_deleted() {
    let client = Client::new(Config::default());
    client.arm.group().add_cluster_network();
    let table = client.arm.group().network("routeTables/routes");
    client.send("DELETE", &table, Value::Null).await;
    assert_eq!(client.send("PUT", &format!("{table}/routes/new"), json!({})).await.status, 409);
    client.send("DELETE", &format!("{table}/routes/pods"), Value::Null).await;
    outlast_operations().await;
    assert_eq!(client.get(&table).await.error(), (404, "ResourceNotFound"));
}

#[tokio::test(start_paused = true)]
async fn compute_has_etags_only_from_2023_09_01() {
    let client = Client::new(Config::default());
    let set = client.arm.group().add_scale_set(ScaleSet::uniform("pool", 1));
    for id in [format!("{set}/virtualMachines/0"), client.arm.group().add_vm("vm", None), set] {
        for (version, has_etag) in [("2023-07-01", false), ("2023-09-01", true)] {
            let url = format!("{id}?api-version={version}");
            let list = format!("{}?api-version={version}&$expand=instanceView", id.rsplit_once('/').unwrap().0);
            let (member, items) = (client.get(&url).await, client.list(&list).await);
            let written = client.send("PATCH", &url, json!({})).await;
            assert_eq!(member.headers.contains_key("etag"), has_etag, "{url}");
            for body in [&member.body, &items[0], &written.body] {
                assert_eq!(body.get("etag").is_some(), has_etag, "{url}");
            }
            let mut stale = client.request("PUT", &url, &member.body);
            stale.headers_mut().insert("if-match", "\"0\"".parse().unwrap());
            assert_eq!(client.exchange(stale).await.unwrap().status, if has_etag { 412 } else { 200 }, "{url}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_put_of_a_scale_set_or_its_vm_keeps_what_it_leaves_out() {
    let client = Client::new(Config::default());
    let group = client.arm.group();
    let (set, vm) = (group.add_scale_set(ScaleSet::uniform("pool", 1)), group.add_vm("vm", None));
    let instance = format!("{set}/virtualMachines/0");
    for (id, merges) in [
        (&set, true),
        (&instance, true),
        (&vm, false),
        (&group.add_disk("d"), false),
        (&group.add_public_ip("ip"), false),
    ] {
        client.send("PATCH", id, json!({ "tags": { "a": "1" }, "properties": { "old": 1 } })).await;
        let body = client.send("PUT", id, json!({ "properties": { "new": 2 } })).await.body;
        assert_eq!(body["properties"]["new"], 2, "{id}");
        assert_eq!((body["tags"]["a"] == "1", body["properties"]["old"] == 1), (merges, merges), "{id}");
    }
    let body = client.send("PUT", &vm, json!({ "properties": { "storageProfile": { "dataDisks": [] } } })).await.body;
    assert_eq!(body["properties"]["osProfile"]["computerName"], "vm");
    assert_eq!(body["properties"]["storageProfile"]["osDisk"]["osType"], "Linux");
}

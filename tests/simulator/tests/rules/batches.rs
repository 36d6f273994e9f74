//! `POST /batch`.

use arm_simulator::{Config, Role, forge};
use serde_json::{Value, json};

use crate::client::Client;

fn batch(parts: &[(&str, &str)]) -> Value {
    let part = |(method, id): &(&str, &str)| json!({ "httpMethod": method, "url": format!("{id}?api-version=2024-11-01"), "name": id });
    json!({ "requests": parts.iter().map(part).collect::<Vec<_>>() })
}

fn statuses(answers: &Value) -> Vec<u64> {
    answers.as_array().unwrap().iter().map(|answer| answer["httpStatusCode"].as_u64().unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn each_part_is_authorised_charged_and_counted() {
    let client = Client::new(Config { quota: true, ..Config::default() });
    let (vm, missing) = (client.arm.group().add_vm("vm", None), client.arm.group().compute("disks/none"));
    let reader = client.with_token(client.arm.token("reader", Role::Reader));
    let answers = reader.send("POST", "/batch", batch(&[("GET", &vm), ("GET", &missing), ("DELETE", &vm)])).await.body;
    assert_eq!(statuses(&answers["responses"]), [200, 404, 403]);
    assert_eq!(answers["responses"][0]["name"], vm);
    assert_eq!(answers["responses"][0]["content"], client.arm.resource(&vm).unwrap());
    let counters = client.arm.counters();
    assert_eq!((counters.calls, counters.batches, counters.members, counters.writes), (4, 1, 2, 1));

    let answers = client.send("POST", "/batch", batch(&[("GET", vm.as_str()); 40])).await.body;
    assert_eq!(statuses(&answers["responses"]).iter().filter(|status| **status == 429).count(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_large_batch_leaves_its_result_for_its_sender_to_fetch() {
    let client = Client::new(Config { largest_immediate_batch: 1, ..Config::default() });
    let disk = client.arm.group().add_disk("data");
    let accepted = client.send("POST", "/batch", batch(&[("GET", disk.as_str()); 2])).await;
    assert_eq!(accepted.status, 202);
    assert_eq!(statuses(&client.get(accepted.header("location")).await.body["value"]), [200, 200]);
    let other = client.with_token(client.arm.token("other", Role::Contributor));
    assert_eq!(other.get(accepted.header("location")).await.status, 404);
}

#[tokio::test(start_paused = true)]
async fn a_bad_batch_runs_no_part() {
    let client = Client::new(Config::default());
    let disk = client.arm.group().add_disk("data");
    for bad in [("POST", "/batch"), ("GET", "/not a url"), ("G T", "/")] {
        assert_eq!(client.send("POST", "/batch", batch(&[("GET", &disk), bad])).await.status, 400);
    }
    assert_eq!(client.send("POST", "/batch", json!({})).await.status, 400);
    let forger = client.with_token(forge(&client.token));
    assert_eq!(forger.send("POST", "/batch", batch(&[("GET", &disk)])).await.status, 401);
    assert_eq!(client.arm.counters().members, 0);
}

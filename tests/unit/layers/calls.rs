//! The layers that every request passes.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request};
use http_body_util::Full;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;
use tower::{Layer, ServiceExt, service_fn};

use super::fakes::*;
use crate::{
    ClientFamily,
    inventory::Inventory,
    layer::{
        admit::admit,
        check::CheckWrites,
        classify::{Classified, Classify},
        client_rules::ClientRules,
        deletions::Deletions,
        deliver::Deliver,
        identify::{Identify, Tokens},
        invalidate::Invalidate,
        links::Links,
        lookup::Lookup,
        observe::Observe,
        record::RecordReads,
    },
    message::{Addressed, Budget, Call, Failure, Outcome},
};

#[tokio::test]
async fn observe_turns_a_failure_into_a_counted_response() {
    let metrics = Parts::new().await.metrics;
    let inner =
        service_fn(async |_| Ok(Classified { route: None, client: ClientFamily::Az, result: Err(Failure::Timeout) }));
    let Ok(response) = Observe::layer(metrics.clone()).layer(inner).oneshot(Request::new(())).await;
    assert_eq!(
        (response.status().as_u16(), response.headers()["cache-status"].as_bytes()),
        (504, &b"armcache; detail=error"[..])
    );
    assert!(metrics.render().contains(r#"armcache_requests_total{client="az",outcome="error",type="other"} 1"#));
}

#[tokio::test(start_paused = true)]
async fn classify_passes_on_a_whole_call_and_nothing_that_loops() {
    let (inner, seen) = answering(200, json!({}));
    let classify =
        Classify::layer(&Parts::new().await.config, "1.1 us".parse().unwrap(), Tokens::new(1 << 20)).layer(inner);
    for (via, is_passed) in [("1.1 other", true), ("1.1 us", false)] {
        let request = Request::put(address("a")).header("user-agent", "AZURECLI/2").header("via", via);
        let Ok(classified) = classify.clone().oneshot(request.body(Full::<Bytes>::from("{}")).unwrap()).await;
        assert_eq!(classified.result.is_ok(), is_passed);
    }
    let [call] = &seen.lock()[..] else { panic!("not one call") };
    assert_eq!((call.client, &call.body[..], call.route.is_resource()), (ClientFamily::Az, &b"{}"[..], true));
}

#[tokio::test(start_paused = true)]
async fn identify_finds_one_token_again_and_trusts_none_on_its_own_word() {
    let (inner, seen) = answering(200, json!({}));
    let identify = Identify::layer(Tokens::new(1 << 20)).layer(inner);
    for _ in 0..2 {
        send(&identify, Call { token: None, ..get(ADDRESSES) }).await;
    }
    let seen = seen.lock();
    assert!(Arc::ptr_eq(seen[0].token.as_ref().unwrap(), seen[1].token.as_ref().unwrap()));
    assert!(!seen[0].has_trusted_token());
}

#[tokio::test(start_paused = true)]
async fn links_lead_to_the_name_that_the_caller_used() {
    let (inner, _) = answering(200, json!({"nextLink": "https://management.azure.com/more"}));
    let call = Call { addressed: Addressed::Host("proxy.test".parse().unwrap()), ..get(ADDRESSES) };
    let reply = send(&Links::layer(&Parts::new().await.config).layer(inner), call).await;
    assert_eq!(json_of(&reply)["nextLink"], "https://proxy.test/more");
}

#[tokio::test(start_paused = true)]
async fn inventory_answers_its_own_routes_from_arms_lists() {
    let (parts, (inner, seen)) = (Parts::new().await, answering(200, json!({"value": []})));
    let inventory = Inventory::layer(&parts.config, parts.tombstones, &parts.metrics).unwrap().layer(inner);
    let reply = send(&inventory, get("/_armcache/v1/subscriptions/s/resourceGroups/g/nodeGroups")).await;
    assert_eq!((reply.status().as_u16(), reply.outcome), (200, Outcome::Inventory));
    assert!(seen.lock().iter().all(|call| call.route.is_list));
    assert_eq!(send(&inventory, get("/_armcachet")).await.outcome, Outcome::Bypass);
}

#[tokio::test(start_paused = true)]
async fn invalidate_moves_stamps_though_the_caller_hung_up_but_not_for_a_write_that_was_shed() {
    for is_shed in [false, true] {
        let parts = Parts::new().await;
        let (inner, _) =
            fake(move |_, _| if is_shed { Err(Failure::Overloaded("tests")) } else { Ok(reply(200, &json!({}))) });
        let invalidate =
            Invalidate::layer(parts.store.entries.clone(), parts.metrics.clone(), TaskTracker::new()).layer(inner);
        assert!(timeout(LATENCY / 2, invalidate.oneshot(call(Method::PUT, &address("a")))).await.is_err());
        sleep(LATENCY).await;
        assert_eq!(parts.miss(get(&address("a"))).await.stored.follows_write, !is_shed);
    }
}

#[tokio::test(start_paused = true)]
async fn record_and_check_refuse_a_write_of_what_a_hit_gave() {
    let parts = Parts::new().await;
    let version = |tags| json!({"id": address("a"), "tags": tags, "properties": {}});
    let (arm, _) =
        fake(move |_, earlier| Ok(reply(200, &version(if earlier == 0 { json!({}) } else { json!({"new": "x"}) }))));
    let ((inner, writes), fetch) = (answering(200, json!({})), parts.filling(arm));
    let Parts { config, metrics, store, tombstones, lifetimes } = parts;
    let lookup = Lookup::layer(store.entries, tombstones, lifetimes, Arc::default(), fetch).layer(inner);
    let stack = RecordReads::layer(store.records.clone(), &metrics)
        .layer(CheckWrites::layer(&config, store.records, &metrics).layer(lookup));
    for _ in 0..2 {
        send(&stack, get(&address("a"))).await;
    }
    let write = Call { body: version(json!({})).to_string().into(), ..call(Method::PUT, &address("a")) };
    assert!(matches!(stack.oneshot(write).await, Err(Failure::Outdated(field)) if &*field == "tags.new"));
    assert!(writes.lock().is_empty());
}

const VM: &str = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachines/a";

#[tokio::test(start_paused = true)]
async fn deletions_gives_a_tombstone_only_for_a_delete_that_arm_accepted() {
    for (status, is_deleting) in [(202, true), (409, false)] {
        let (tombstones, delete) = (Parts::new().await.tombstones, call(Method::DELETE, VM));
        send(&Deletions::layer(tombstones.clone()).layer(answering(status, json!({})).0), delete.clone()).await;
        assert_eq!(tombstones.table.cover(delete.claimed_principal().unwrap(), &delete.route.tracked), is_deleting);
    }
}

#[tokio::test(start_paused = true)]
async fn client_rules_ask_arm_for_the_disk_drivers_vms_alone() {
    let (parts, (inner, seen)) = (Parts::new().await, answering(200, json!({})));
    let rules = ClientRules::layer(parts.lifetimes, &parts.metrics).layer(inner);
    for (client, path) in
        [(ClientFamily::AzurediskCsi, VM), (ClientFamily::AzurediskCsi, ADDRESSES), (ClientFamily::Az, VM)]
    {
        send(&rules, Call { client, ..get(path) }).await;
    }
    assert_eq!(seen.lock().iter().map(|call| call.max_age.is_zero()).collect::<Vec<_>>(), [true, false, false]);
}

#[tokio::test(start_paused = true)]
async fn lookup_fetches_a_read_once_and_passes_on_what_is_not_cacheable() {
    let parts = Parts::new().await;
    let ((arm, fetched), (inner, passed)) = (answering(200, json!({"name": "a"})), answering(200, json!({})));
    let fetch = parts.filling(arm);
    let lookup =
        Lookup::layer(parts.store.entries, parts.tombstones, parts.lifetimes, Arc::default(), fetch).layer(inner);
    for (path, outcome) in
        [(&*address("a"), Outcome::Miss), (&address("a"), Outcome::Hit), ("/tenants", Outcome::Bypass)]
    {
        assert_eq!(send(&lookup, get(path)).await.outcome, outcome);
    }
    assert_eq!((fetched.lock().len(), passed.lock().len()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn deliver_refuses_reads_but_no_write_while_answers_lie_unread() {
    let deliver = Deliver::layer(4000).layer(answering(200, json!("a".repeat(998))).0);
    let mut unread = Vec::new();
    while let Ok(reply) = deliver.clone().oneshot(get(ADDRESSES)).await {
        unread.push(reply);
    }
    assert_eq!(unread.len(), 3);
    assert_eq!(send(&deliver, call(Method::PUT, ADDRESSES)).await.status(), 200);
    unread.pop();
    assert_eq!(send(&deliver, get(ADDRESSES)).await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn admit_refuses_past_its_bound_and_recovers() {
    let admit = admit(Budget::new(1), answering(200, json!({})).0);
    let (first, second) =
        tokio::join!(biased; admit.clone().oneshot(get(ADDRESSES)), admit.clone().oneshot(get(ADDRESSES)));
    assert!(first.is_ok() && matches!(second, Err(Failure::Overloaded(_))));
    assert_eq!(send(&admit, get(ADDRESSES)).await.status(), 200);
}

#[test]
fn flood_of_tokens_leaves_no_more_than_fit() {
    let tokens = Tokens::new(1 << 20);
    let find = |number: usize| {
        let value = format!("Bearer {number:010000}").parse().unwrap();
        tokens.find(&http::HeaderMap::from_iter([(http::header::AUTHORIZATION, value)])).unwrap()
    };
    let found: Vec<_> = (0..400).map(find).collect();
    let held = found.iter().filter(|token| Arc::strong_count(token) > 1).count();
    assert!((1..=104).contains(&held), "{held} tokens of 10 kB in a megabyte");
}

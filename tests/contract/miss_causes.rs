//! Each miss says why it was one.

use harness::{Caller, metric};
use serde_json::json;

use crate::rig::*;

async fn rig(toml: &str) -> Scripted {
    Scripted::new(toml::from_str(toml).unwrap(), |_, _| {}).await
}

#[tokio::test(start_paused = true)]
async fn each_cause_is_named_in_the_header_and_counted() {
    let rig = rig("").await;
    let first = rig.caller.get(&vm()).await;
    assert_eq!(first.header("cache-status"), Some("armcache; fwd=miss; cause=cold"));
    assert_eq!(rig.caller.get(&vm()).await.miss_cause(), None);
    assert_eq!(rig.get_after(6.0, &vm()).await.miss_cause(), Some("expired"));
    for directive in ["no-cache", "max-age=1"] {
        let reply = after(2.0, rig.caller.with("cache-control", directive).get(&vm())).await;
        assert_eq!(reply.miss_cause(), Some("asked_for"), "{directive}");
    }
    let renewed = Caller::new(&rig.proxy, &token("alice", "second"));
    assert_eq!(renewed.get(&vm()).await.miss_cause(), Some("unproven_token"));
    rig.caller.put(&vm(), &json!({})).await;
    assert_eq!(rig.caller.get(&vm()).await.miss_cause(), Some("invalidated"));

    let causes = ["cold", "expired", "asked_for", "unproven_token", "invalidated", "client_rule"];
    let counts = causes.map(|cause| metric(&rig.proxy.render_metrics(), "misses_total", &[("cause", cause)]));
    assert_eq!(counts, [1.0, 1.0, 2.0, 1.0, 1.0, 0.0]);
}

#[tokio::test(start_paused = true)]
async fn rule_is_the_cause_only_where_the_ttl_would_have_allowed_a_hit() {
    let rig = rig("[[rules]]\nprincipal = 'alice'\nmax_ttl = '1s'").await;
    rig.caller.get(&vm()).await;
    assert_eq!(rig.get_after(2.0, &vm()).await.miss_cause(), Some("client_rule"));
    assert_eq!(rig.get_after(6.0, &vm()).await.miss_cause(), Some("expired"));
}

#[tokio::test(start_paused = true)]
async fn write_is_not_blamed_for_an_entry_that_had_expired_anyway() {
    let rig = rig("").await;
    rig.caller.get(&vm()).await;
    after(6.0, rig.caller.put(&vm(), &json!({}))).await;
    assert_eq!(rig.caller.get(&vm()).await.miss_cause(), Some("expired"));
}

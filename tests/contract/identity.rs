//! Who may be given what is stored.

use std::time::SystemTime;

use harness::Caller;
use serde_json::json;
use wiremock::{Mock, matchers::header};

use crate::rig::*;

/// A caller whose token ARM has accepted on some other read.
async fn proven(rig: &Wired, token: &str) -> Caller {
    let caller = Caller::new(&rig.proxy, token);
    caller.get(GROUP).await;
    caller
}

async fn refuse(rig: &Wired, token: &str) {
    let refusal = error(401, "InvalidAuthenticationToken").insert_header("www-authenticate", "Bearer realm=\"arm\"");
    Mock::given(header("authorization", format!("Bearer {token}"))).respond_with(refusal).mount(&rig.arm).await;
}

#[tokio::test]
async fn forged_token_with_real_claims_gets_nothing_and_evicts_nothing() {
    let rig = Wired::new().await;
    rig.warm(&vm()).await;
    let forged = token("alice", "forged");
    refuse(&rig, &forged).await;
    for _ in 0..2 {
        let reply = Caller::new(&rig.proxy, &forged).get(&vm()).await;
        assert_eq!((reply.status.as_u16(), reply.header("www-authenticate")), (401, Some("Bearer realm=\"arm\"")));
    }
    assert!(rig.is_cached(&vm()).await);
}

#[tokio::test]
async fn principals_share_no_entries() {
    let rig = Wired::new().await;
    rig.warm(&vm()).await;
    for claims in [
        json!({"tid": "tenant", "oid": "bob", "appid": "app"}),
        json!({"tid": "other", "oid": "alice", "appid": "app"}),
        json!({"tid": "tenant", "oid": "alice", "appid": "other"}),
        json!({"tid": "tenanta", "oid": "lice", "appid": "app"}),
        json!({"tid": "tenant", "oid": "alice"}),
    ] {
        let other = proven(&rig, &jwt(&claims, "real")).await;
        assert!(!other.get(&vm()).await.is_hit(), "{claims}");
        assert!(other.get(&vm()).await.is_hit(), "{claims}");
    }
    assert_eq!(serial(&rig.caller.get(&vm()).await), 1);
}

#[tokio::test]
async fn callers_without_a_bearer_token_are_forwarded() {
    let rig = Wired::new().await;
    rig.warm(&vm()).await;
    let (anonymous, real) = (Caller::anonymous(&rig.proxy), token("alice", "first"));
    let odd = [format!("PoP {real}"), real, "Bearer ".into()].map(|value| anonymous.with("authorization", &value));
    for caller in odd.iter().chain([&anonymous]) {
        for _ in 0..2 {
            assert_eq!(caller.get(&vm()).await.cache_status(), "fwd=bypass");
        }
    }
    assert_eq!(rig.calls().await, 9);
}

#[tokio::test]
async fn request_with_two_tokens_is_forwarded() {
    let rig = Wired::new().await;
    rig.warm(&vm()).await;
    let real = format!("Bearer {}", token("alice", "first"));
    let request = http::Request::get(vm()).header("authorization", real).header("authorization", "Bearer other");
    let response = rig.proxy.handle(request.body(http_body_util::Empty::new()).unwrap()).await;
    assert_eq!(response.headers()["cache-status"], "armcache; fwd=bypass");
}

#[tokio::test]
async fn rotated_token_finds_a_warm_cache_once_arm_has_accepted_it() {
    let rig = Wired::new().await;
    rig.warm(&vm()).await;
    let with_azp = jwt(&json!({"tid": "tenant", "oid": "alice", "azp": "app"}), "third");
    for rotated in [token("alice", "second"), with_azp] {
        let (rotated, first) = (Caller::new(&rig.proxy, &rotated), compute("snapshots/a"));
        let proof = rotated.get(&first).await;
        assert!(!proof.is_hit());
        assert!(rotated.get(&vm()).await.is_hit());
        // The answer that proved the token is stored like any other.
        assert_eq!(serial(&rig.caller.get(&first).await), serial(&proof));
    }
}

#[tokio::test]
async fn only_a_successful_read_under_a_subscription_proves_a_token() {
    let rig = Wired::new().await;
    rig.warm(&vm()).await;
    rig.on("GET", &compute("snapshots/gone"), error(404, "NotFound"));
    let unproven = Caller::new(&rig.proxy, &token("alice", "second"));
    for url in [METADATA, "/tenants", "/subscriptions/../metadata/endpoints", &compute("snapshots/gone")] {
        unproven.get(url).await;
    }
    unproven.put(&compute("snapshots/a"), &json!({})).await;
    unproven.send(http::Method::OPTIONS, GROUP, "").await;
    assert!(!unproven.get(&vm()).await.is_hit());
}

#[tokio::test]
async fn token_that_is_no_jwt_is_its_own_principal() {
    let rig = Wired::new().await;
    for token in ["opaque", "opaque2", "a.b.c", "a.b.d"] {
        let caller = proven(&rig, token).await;
        assert!(!caller.get(&vm()).await.is_hit(), "{token}");
        assert!(caller.get(&vm()).await.is_hit(), "{token}");
    }
}

#[tokio::test]
async fn metadata_is_fetched_without_a_token_and_shared_by_all() {
    let rig = Wired::new().await;
    rig.caller.get(METADATA).await;
    assert!(!rig.last_request().await.headers.contains_key("authorization"));
    assert!(Caller::anonymous(&rig.proxy).get(&format!("/{METADATA}")).await.is_hit());
}

#[tokio::test]
async fn a_401_on_any_call_ends_the_tokens_trust() {
    let rig = Wired::new().await;
    rig.warm(&vm()).await;
    let sibling = proven(&rig, &token("alice", "second")).await;
    refuse(&rig, &token("alice", "first")).await;
    rig.caller.delete(&compute("snapshots/a")).await;
    assert_eq!(rig.caller.get(&vm()).await.status, 401);
    assert!(sibling.get(&vm()).await.is_hit());
}

#[tokio::test]
async fn a_403_drops_the_entry() {
    let rig = Wired::new().await;
    rig.warm(&vm()).await;
    rig.on("GET", &vm(), error(403, "AuthorizationFailed"));
    assert_eq!(rig.caller.with("cache-control", "no-cache").get(&vm()).await.status, 403);
    assert_eq!(rig.caller.get(&vm()).await.status, 403);
}

#[tokio::test]
async fn no_token_reaches_the_metrics() {
    let rig = Wired::new().await;
    Caller::new(&rig.proxy, "s3cret").with("user-agent", "s3cret").get(&compute("disks/s3cret")).await;
    assert_eq!(rig.metric("requests_total", &[]), 1.0);
    assert!(!rig.proxy.render_metrics().contains("s3cret"));
}

#[tokio::test(start_paused = true)]
async fn trust_lasts_sixty_seconds_from_arms_last_acceptance() {
    let rig = Scripted::new(config(""), |_, _| {}).await;
    rig.caller.get(&vm()).await;
    rig.get_after(30.0, GROUP).await;
    assert!(rig.get_after(59.0, &vm()).await.is_hit());
    assert!(!rig.get_after(1.0, &vm()).await.is_hit());
}

#[tokio::test(start_paused = true)]
async fn trust_ends_when_the_token_expires() {
    let rig = Scripted::new(config(""), |_, _| {}).await;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let caller = Caller::new(&rig.proxy, &jwt(&json!({"tid": "t", "oid": "o", "appid": "a", "exp": now + 30}), "real"));
    caller.get(&vm()).await;
    assert!(caller.get(&vm()).await.is_hit());
    assert!(!after(31.0, caller.get(&vm())).await.is_hit());
    assert!(!caller.get(&vm()).await.is_hit());
}

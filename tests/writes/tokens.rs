//! A change of rights shows as soon as any other outside change.

use std::time::Duration;

use arm_simulator::{Role, SUBSCRIPTION};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn tokens_that_differ_in_groups_or_roles_share_nothing() {
    let config = armcache::Config { upstream: "https://arm.test".parse().ok(), ..Default::default() };
    let arm = tower::service_fn(async |_| {
        Ok::<_, std::convert::Infallible>(http::Response::new(http_body_util::Full::<bytes::Bytes>::from(
            r#"{"value":[]}"#,
        )))
    });
    let proxy = armcache::Proxy::with_transport(&config, armcache::Transport::new(arm, WINDOW)).await.unwrap();
    let list = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks";
    let is_hit = async |claim: &str, rights: Value| {
        let claims = json!({"tid": "t", "oid": "o", "appid": "a", claim: rights});
        let token = format!("e30.{}.x", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
        let program = Program::new(vec![proxy.clone()], token);
        program.get("/subscriptions/s").await;
        program.get(list).await.is_hit()
    };
    for claim in ["groups", "wids", "roles"] {
        assert!(!is_hit(claim, json!(["a", "b"])).await && !is_hit(claim, json!(["a"])).await, "{claim}");
        assert!(is_hit(claim, json!(["b", "a"])).await, "{claim}");
    }
}

#[tokio::test(start_paused = true)]
async fn revoked_token_reads_for_one_ttl_at_most() {
    let rig = Rig::alone().await;
    let (disk, other) = (
        rig.group.add_disk("disk"),
        Program { token: rig.arm.token("controller", Role::Contributor), ..rig.program.clone() },
    );
    rig.program.warm(&disk).await;
    rig.arm.revoke(&rig.program.token);
    sleep(Duration::from_secs(5)).await;
    other.warm(&disk).await;
    assert_eq!(rig.program.get(&disk).await.status, 401);
}

#[tokio::test(start_paused = true)]
async fn provider_registered_outside_shows_within_the_network_ttl() {
    let (rig, provider) = (Rig::alone().await, format!("/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute"));
    let set = |state: &str| assert!(rig.arm.edit(&provider, |body| body["registrationState"] = json!(state)));
    set("NotRegistered");
    rig.program.warm(&provider).await;
    set("Registered");
    sleep(Duration::from_secs(15)).await;
    rig.program.get(rig.group.id()).await;
    assert_eq!(rig.program.get(&provider).await.json()["registrationState"], "Registered");
}

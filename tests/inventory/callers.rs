//! Who gets what, and which requests are the inventory's.

use arm_simulator::{Role, ScaleSet, forge};
use harness::Caller;
use http::Method;
use tokio::time::advance;

use crate::cluster::{Cluster, TTL, url};

#[tokio::test(start_paused = true)]
async fn other_callers_get_arms_own_refusal_on_every_route() {
    let cluster = Cluster::new().await;
    let set = cluster.arm.group().add_scale_set(ScaleSet::uniform("pool", 1));
    let ownership = format!("instances?providerID=azure://{set}/virtualMachines/0");
    let outsider = cluster.arm.token("outsider", Role::Groups(vec!["another".into()]));
    let strangers = [
        (Caller::new(&cluster.proxy, &outsider), 403),
        (Caller::new(&cluster.proxy, &forge(&cluster.token)), 401),
        (Caller::anonymous(&cluster.proxy), 401),
    ];
    for route in ["nodeGroups", "nodeGroups/pool/instances", &ownership, "nodes/pool_0"] {
        cluster.json(route).await;
        for (stranger, status) in &strangers {
            let ours = stranger.get(&url(route)).await;
            let list = cluster.arm.requests().pop().unwrap();
            let arms = stranger.get(&list.url).await;
            assert_eq!(
                (ours.status.as_u16(), list.status, &ours.body),
                (*status, Some(*status), &arms.body),
                "{route}"
            );
            assert_eq!(ours.header("www-authenticate"), arms.header("www-authenticate"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nobody_spends_another_principals_refresh_or_sees_its_tombstones() {
    let cluster = Cluster::new().await;
    let set = cluster.arm.group().add_scale_set(ScaleSet::uniform("pool", 2));
    cluster.json("nodes/pool_1").await;
    cluster.arm.delete(&format!("{set}/virtualMachines/1"));
    advance(TTL).await;
    assert_eq!(cluster.json("nodes/pool_1").await["state"], "gone");

    let forger = Caller::new(&cluster.proxy, &forge(&cluster.token));
    let reader = Caller::new(&cluster.proxy, &cluster.arm.token("reader", Role::Reader));
    assert_eq!(forger.get(&url("nodes/pool_2")).await.status, 401);
    assert_eq!(reader.get(&url("nodes/pool_1")).await.status, 404);
    cluster.arm.scale(&set, 2);
    assert_eq!(cluster.json("nodes/pool_2").await["state"], "present");
}

#[tokio::test(start_paused = true)]
async fn principal_that_loses_its_role_gets_nothing_from_its_indexes() {
    let cluster = Cluster::new().await;
    cluster.arm.group().add_scale_set(ScaleSet::uniform("pool", 1));
    cluster.json("nodes/pool_0").await;
    cluster.arm.set_role("operator", Role::Nothing);
    advance(TTL).await;
    assert_eq!(cluster.error("nodes/pool_0").await, (403, "AuthorizationFailed".into()));
}

#[tokio::test(start_paused = true)]
async fn nothing_under_the_prefix_is_forwarded() {
    let cluster = Cluster::new().await;
    for (method, target, status, code) in [
        (Method::GET, "/_armcache".into(), 404, "RouteNotFound"),
        (Method::PUT, "//_ARMCACHE/v2/x".into(), 404, "RouteNotFound"),
        (Method::GET, "/%5Farmcache/v1/".into(), 404, "RouteNotFound"),
        (Method::GET, url("nodes"), 404, "RouteNotFound"),
        (Method::DELETE, url("nodes/a"), 405, "MethodNotAllowed"),
        (Method::GET, url("nodes/a%2Fb"), 400, "BadRequest"),
        (Method::GET, url("nodes/%ff%00"), 400, "BadRequest"),
        (Method::GET, url("../other/nodeGroups"), 400, "BadRequest"),
    ] {
        let reply = cluster.caller.send(method, &target, "").await;
        assert_eq!((reply.status.as_u16(), &reply.json()["error"]["code"]), (status, &code.into()), "{target}");
        assert_eq!(reply.cache_status(), "detail=inventory");
    }
    assert_eq!(cluster.calls(), 0);
    cluster.caller.get("/_armcached").await;
    assert_eq!(cluster.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn routes_ignore_case_and_an_api_version() {
    let cluster = Cluster::new().await;
    cluster.arm.group().add_scale_set(ScaleSet::uniform("pool", 1));
    let reply = cluster.caller.get(&url("nodes/pool_0/?api-version=1").to_uppercase()).await;
    assert_eq!(reply.json()["state"], "present");
}

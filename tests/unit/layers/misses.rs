//! The layers that a miss passes.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::future::join_all;
use http::Method;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tower::Layer;

use super::fakes::*;
use crate::{
    arm::route::Route,
    layer::{
        coalesce::Coalesce,
        lease::Leasing,
        miss::{Fetched, Miss},
        paginate::Paginate,
        prefetch::Prefetch,
        prove::Prove,
        share::Share,
        trust::Trust,
        verify::{ListChecks, Verify},
    },
    message::{Call, Outcome, Sequence},
    quota::Quota,
    store::{
        Key,
        peers::{Flag, Lease, Peers},
    },
};

fn outcome(fetched: &Fetched) -> Option<Outcome> {
    if let Fetched::Answer(answer) = fetched { Some(answer.outcome) } else { None }
}

#[tokio::test(start_paused = true)]
async fn prove_spares_a_large_list_with_one_small_read() {
    let parts = Parts::new().await;
    let (arm, lists) = answering(200, json!({"value": ["a".repeat(1 << 20)]}));
    let ((direct, proofs), fill) = (answering(200, json!({})), parts.filling(arm));
    send(&fill, parts.miss(get(ADDRESSES)).await).await;
    let prove = Prove::layer(Trust::layer().layer(direct), &parts.metrics).layer(fill);
    let miss = parts.miss(unproven(Method::GET, ADDRESSES)).await;
    let fetched = join_all([send(&prove, miss.clone()), send(&prove, miss)]).await;
    assert!(fetched.iter().all(|fetched| matches!(fetched, Fetched::LookAgain)));
    assert_eq!((lists.lock().len(), proofs.lock().len()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn prefetch_answers_the_fourth_member_from_its_list_unless_it_is_off() {
    for is_on in [true, false] {
        let mut parts = Parts::new().await;
        parts.config.cache.prefetch = is_on;
        let members: Vec<_> = (0..9).map(|name| json!({"id": address(name), "name": "a"})).collect();
        let fetch =
            Coalesce::layer(&parts.config.limits).layer(parts.filling(answering(200, json!({"value": members})).0));
        let Parts { config, metrics, store, tombstones, lifetimes } = &parts;
        let quota = Arc::new(Quota::new(config, metrics, None));
        let prefetch = Prefetch::layer(
            config,
            store.entries.clone(),
            tombstones.clone(),
            lifetimes.clone(),
            Arc::default(),
            quota,
            metrics,
        )
        .layer(fetch);
        for name in 0..4 {
            let expected = if is_on && name == 3 { Outcome::Listed } else { Outcome::Miss };
            assert_eq!(outcome(&send(&prefetch, parts.miss(get(&address(name))).await).await), Some(expected));
        }
        assert_eq!(metrics.render().contains(r#"armcache_prefetches_total{reason="misses"} 1"#), is_on);
    }
}

#[tokio::test(start_paused = true)]
async fn coalesce_shares_one_fetch_of_each_url() {
    let (parts, (inner, seen)) = (Parts::new().await, fake(|_: &Miss, _| Ok(Fetched::LookAgain)));
    let coalesce = Coalesce::layer(&parts.config.limits).layer(inner);
    join_all(["a", "a", "b", "a"].map(async |name| send(&coalesce, parts.miss(get(&address(name))).await).await)).await;
    assert_eq!(seen.lock().len(), 2);
}

/// Peers that have always just fetched.
struct Quicker;

#[async_trait]
impl Peers for Quicker {
    async fn lease(&self, _: Key, _: Key, _: &Route, _: Sequence) -> Lease {
        Lease::Elsewhere
    }

    async fn raise(&self, _: Flag, _: Duration) {}

    async fn raised(&self, _: &[Flag]) -> Vec<(Flag, Duration)> {
        Vec::new()
    }
}

#[tokio::test(start_paused = true)]
async fn lease_waits_for_another_replica_unless_no_stored_answer_will_do() {
    let (parts, (inner, _)) = (Parts::new().await, fake(|_: &Miss, _| Ok(Fetched::Unshared)));
    let leasing = Leasing::layer(Some(Arc::new(Quicker))).layer(inner);
    assert!(matches!(send(&leasing, parts.miss(get(&address("a"))).await).await, Fetched::LookAgain));
    let mut fresh = parts.miss(get(&address("a"))).await;
    fresh.call.max_age = Duration::ZERO;
    assert!(matches!(send(&leasing, fresh).await, Fetched::Unshared));
}

#[tokio::test(start_paused = true)]
async fn fill_stores_only_a_whole_answer_to_a_proven_token() {
    let (whole, part) = (json!({"value": []}), json!({"value": [], "nextLink": "https://management.azure.com/more"}));
    for (call, status, body, is_stored) in [
        (get(ADDRESSES), 200, &whole, true),
        (get(ADDRESSES), 200, &part, false),
        (get(ADDRESSES), 404, &whole, false),
        (unproven(Method::GET, ADDRESSES), 200, &whole, false),
    ] {
        let parts = Parts::new().await;
        let fetched = send(&parts.filling(answering(status, body.clone()).0), parts.miss(call).await).await;
        assert_eq!((outcome(&fetched), parts.store.entries.size().0), (Some(Outcome::Miss), is_stored.into()));
    }
}

#[tokio::test(start_paused = true)]
async fn paginate_merges_the_pages_that_were_paid_for_and_links_to_the_rest() {
    let link = |page| format!("https://management.azure.com{ADDRESSES}?$skiptoken={page}");
    for (budget, merged) in [(3, json!({"value": [0, 1, 2]})), (2, json!({"value": [0, 1], "nextLink": link(2)}))] {
        let parts = Parts::new().await;
        let (inner, _) = fake(move |_: &Call, page| {
            Ok(reply(200, &json!({"value": [page], "nextLink": (page < 2).then(|| link(page + 1))})))
        });
        let call = parts.miss(get(ADDRESSES)).await.call;
        call.fetch.as_ref().unwrap().allow_pages(budget);
        assert_eq!(json_of(&send(&Paginate::layer(&parts.config).layer(inner), call).await), merged);
    }
}

#[tokio::test(start_paused = true)]
async fn prove_holds_a_burst_for_its_first_member_only_while_that_proves_the_token() {
    let parts = Parts::new().await;
    let fill = parts.filling(answering(404, json!({})).0);
    let prove = Prove::layer(answering(200, json!({})).0, &parts.metrics).layer(fill);
    let token = unproven(Method::GET, ADDRESSES).token;
    for rounds in [2, 1] {
        let began = Instant::now();
        let call = |name| Call { token: token.clone(), ..get(&address(name)) };
        join_all((0..3).map(async |name| send(&prove, parts.miss(call(name)).await).await)).await;
        assert_eq!(began.elapsed(), LATENCY * rounds);
    }
}

#[tokio::test(start_paused = true)]
async fn verify_lets_a_list_answer_only_if_its_item_equals_the_get() {
    let item = json!({"id": address("a"), "name": "a"});
    for own in [item.clone(), json!({"id": address("a"), "name": "a", "zones": ["1"]})] {
        let (parts, checks, is_equal) = (Parts::new().await, Arc::new(ListChecks::default()), own == item);
        let list = json!({"value": [item]});
        let fill =
            parts.filling(fake(move |call: &Call, _| Ok(reply(200, if call.route.is_list { &list } else { &own }))).0);
        let verify = Verify::layer(checks.clone(), &parts.metrics).layer(fill);
        send(&verify, parts.miss(get(ADDRESSES)).await).await;
        let member = get(&address("a"));
        assert_eq!(outcome(&send(&verify, parts.miss(member.clone()).await).await), Some(Outcome::Miss));
        sleep(Duration::from_mins(2)).await;
        assert_eq!(checks.may_answer(&member.route, 1, Instant::now()), is_equal);
        assert_eq!(checks.rules_out(&member.route, 1), !is_equal);
    }
}

#[tokio::test(start_paused = true)]
async fn share_gives_equal_gets_one_call_and_keeps_nothing() {
    let (arm, calls) = answering(200, json!({"name": "logs"}));
    let share = Share::layer(Parts::new().await.store.entries).layer(arm);
    let account = get("/subscriptions/s/resourceGroups/g/providers/Microsoft.Storage/storageAccounts/logs");
    for round in 1..=2 {
        let replies = join_all((0..3).map(|_| send(&share, account.clone()))).await;
        assert!(replies.iter().all(|reply| json_of(reply)["name"] == "logs"));
        assert_eq!(calls.lock().len(), round);
    }
}

//! The layers that count and record calls.

use std::time::Duration;

use http::Method;
use serde_json::json;
use tower::{Layer, ServiceExt};

use super::fakes::*;
use crate::{
    layer::{account::Account, charge::Charge, shadow::Shadow},
    message::{Failure, Reply},
    trial::{StandIn, Trial, Twin},
    usage::{Usage, summary::Order},
};

#[tokio::test(start_paused = true)]
async fn first_request_of_a_token_is_its_identitys_only_if_arm_lets_it_in() {
    for (status, identities) in [(200, 1), (401, 0), (429, 0)] {
        let usage = Usage::start();
        let charge = Charge::layer(usage.clone()).layer(answering(status, json!({})).0);
        send(&Account::layer(usage.clone()).layer(charge), unproven(Method::GET, &address("a"))).await;
        let summary = usage.summary(9, Order::Recent);
        let (total, unaccepted) = (summary.total.tally.recent, summary.unaccepted.recent);
        assert_eq!((summary.identities.len() as u64, unaccepted.requests), (identities, 1 - identities), "{status}");
        assert_eq!((total.requests, total.arm_calls), (1, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn call_of_the_proxys_own_is_no_request() {
    let usage = Usage::start();
    let account = Account::layer(usage.clone()).layer(answering(200, json!({})).0);
    send(&account, get(&address("a")).get(ADDRESSES).unwrap()).await;
    assert_eq!(usage.total().requests, 0);
}

#[tokio::test(start_paused = true)]
async fn charge_counts_waits_and_429s_and_no_call_that_never_left() {
    let (usage, wait) = (Usage::start(), Duration::from_secs(2));
    let (inner, _) = fake(move |_, before| match before {
        0 => Ok(Reply { waited: wait, ..reply(200, &json!({})) }),
        1 => Ok(Reply { throttled_for: Some(wait), ..reply(429, &json!({})) }),
        2 => Err(Failure::Throttled { retry_after: wait }),
        3 => Err(Failure::Overloaded("waiters")),
        _ => Err(Failure::Timeout),
    });
    let charge = Charge::layer(usage.clone()).layer(inner);
    for _ in 0..5 {
        let _ = charge.clone().oneshot(get(&address("a"))).await;
    }
    let wanted =
        json!({"requests": 0, "arm_calls": 3, "throttled": 1, "throttled_locally": 1, "waits": 1, "waited_ms": 2000});
    assert_eq!(json!(usage.total()), wanted);
}

#[tokio::test(start_paused = true)]
async fn shadow_gives_arms_answer_at_once_and_the_twin_its_turn_a_minute_later() {
    let Parts { config, metrics, .. } = Parts::new().await;
    let [(arm, _), (cache, cached), (calls, played)] = [1, 2, 3].map(|number| answering(200, json!(number)));
    let twin = Twin { calls, usage: Usage::start(), metrics: metrics.clone() };
    let shadow = Shadow::layer(Trial::start(&config, StandIn::new(&config), twin, &metrics), arm).layer(cache);
    assert_eq!(json_of(&send(&shadow, get(&address("a"))).await), json!(1));
    for (seconds, count) in [(59, 0), (2, 1)] {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        assert_eq!((played.lock().len(), cached.lock().len()), (count, 0));
    }
}

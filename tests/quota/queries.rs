//! Resource Graph and Cost Management, whose reads are POSTs with limits of their own.

use std::sync::Arc;

use futures_util::future::join_all;
use http::Response;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn forty_graph_queries_against_fifteen_in_five_seconds_all_get_200() {
    // When the window began, its queries, and all refusals.
    let state = Arc::new(Mutex::new((Instant::now(), 0u32, 0)));
    let arm = state.clone();
    let caller = scripted(move |_| {
        let (began, used, refused) = &mut *arm.lock();
        if *used == 0 || began.elapsed() >= seconds(5) {
            (*began, *used) = (Instant::now(), 0);
        }
        *used += 1;
        *refused += u32::from(*used > 15);
        let resets_after = (seconds(5) - began.elapsed()).as_secs_f64().ceil();
        Response::builder()
            .status(if *used > 15 { 429 } else { 200 })
            .header("x-ms-user-quota-remaining", 15u32.saturating_sub(*used))
            .header("x-ms-user-quota-resets-after", format!("00:00:{resets_after:02}"))
            .body("{}".into())
            .unwrap()
    })
    .await;
    let (target, query) = (url("/providers/Microsoft.ResourceGraph/resources"), json!({"query": "resources"}));
    let (replies, took) = timed(join_all((0..40).map(|_| caller.post(&target, &query)))).await;
    assert_eq!((count(&replies, 200), state.lock().2), (40, 0));
    assert!(took < seconds(11), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn cost_query_sits_out_the_wait_in_its_own_header() {
    let opens = Instant::now() + seconds(12);
    let caller = scripted(move |_| match Instant::now() < opens {
        true => Response::builder()
            .status(429)
            .header("x-ms-ratelimit-microsoft.costmanagement-client-retry-after", 0)
            .header("x-ms-ratelimit-microsoft.costmanagement-entity-retry-after", 12)
            .body("{}".into())
            .unwrap(),
        false => Response::new("{}".into()),
    })
    .await;
    let target = url("/subscriptions/s/providers/Microsoft.CostManagement/query");
    let (reply, took) = timed(caller.post(&target, &json!({}))).await;
    assert_eq!((reply.status.as_u16(), took.as_secs()), (200, 12));
}

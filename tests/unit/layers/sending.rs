//! The layers that each call to ARM passes.

use std::{sync::Arc, time::Duration};

use http::Method;
use serde_json::json;
use tokio::time::Instant;
use tower::Layer;

use super::fakes::*;
use crate::{
    layer::{collect::Collect, pace::Pace, retry::RetryReads, trust::Trust},
    quota::Quota,
};

#[tokio::test(start_paused = true)]
async fn retry_sends_a_read_again_and_never_a_write() {
    for (method, attempts) in [(Method::GET, 3), (Method::PUT, 1)] {
        let (parts, (inner, seen)) = (Parts::new().await, answering(503, json!({})));
        let reply =
            send(&RetryReads::layer(&parts.config, &parts.metrics).layer(inner), call(method, &address("a"))).await;
        assert_eq!((reply.status().as_u16(), seen.lock().len()), (503, attempts));
    }
}

#[tokio::test(start_paused = true)]
async fn pace_holds_the_next_read_until_a_429_is_over() {
    let (parts, wait) = (Parts::new().await, Duration::from_secs(7));
    let (inner, _) = answering(429, json!({"error": {"message": "Please try again after '7' seconds."}}));
    let pace = Pace::layer(Arc::new(Quota::new(&parts.config, &parts.metrics, None)), true).layer(inner);
    assert_eq!(send(&pace, get(&address("a"))).await.throttled_for, Some(wait));
    let began = Instant::now();
    send(&pace, get(&address("a"))).await;
    assert!(began.elapsed() >= wait);
}

#[tokio::test(start_paused = true)]
async fn collect_notes_when_a_fetch_left_and_forgets_an_attempt_that_may_be_retried() {
    for (status, has_left) in [(200, true), (503, false)] {
        let (parts, began) = (Parts::new().await, Instant::now());
        let collect = Collect::layer(&parts.config, parts.store.entries.clone()).layer(answering(status, json!({})).0);
        let call = parts.miss(get(&address("a"))).await.call;
        let fetch = call.fetch.clone().unwrap();
        assert_eq!(send(&collect, call).await.start.map(|start| start.sent), Some(began));
        assert_eq!(fetch.start.lock().is_some(), has_left);
    }
}

#[tokio::test(start_paused = true)]
async fn trust_follows_arms_answers_to_reads() {
    let call = unproven(Method::GET, ADDRESSES);
    for (status, is_trusted) in [(404, false), (200, true), (403, true), (401, false)] {
        send(&Trust::layer().layer(answering(status, json!({})).0), call.clone()).await;
        assert_eq!(call.has_trusted_token(), is_trusted, "{status}");
    }
}

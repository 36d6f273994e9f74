//! Which reads `hold` takes for polls, and what it does with their answers.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use http::Method;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tower::Layer;

use super::fakes::*;
use crate::{
    ClientFamily,
    layer::hold::Hold,
    message::{Call, Inner, Reply},
    polls::Polls,
    quota::Quota,
};

const STORM: usize = 150;
const PAUSE: Duration = Duration::from_secs(5);

async fn holding(inner: Fake<Call, Reply>) -> impl Inner {
    let parts = Parts::new().await;
    let quota = Arc::new(Quota::new(&parts.config, &parts.metrics, None));
    Hold::layer(Polls::new(&parts.config, quota, CancellationToken::new(), &parts.metrics)).layer(inner)
}

fn poll(number: usize) -> Call {
    let link = format!("/subscriptions/s/providers/Microsoft.Compute/locations/l/operations/{number}");
    Call { client: ClientFamily::AzurediskCsi, ..get(&link) }
}

async fn status(mut reply: Reply) -> serde_json::Value {
    reply.read(usize::MAX).await.unwrap();
    json_of(&reply)["status"].take()
}

/// Sends a storm of calls at once, and gives the time until the last answer.
async fn storm(hold: &impl Inner, call: impl Fn(usize) -> Call) -> Duration {
    let start = Instant::now();
    join_all((0..STORM).map(|number| send(hold, call(number)))).await;
    start.elapsed()
}

#[tokio::test(start_paused = true)]
async fn resource_written_with_no_link_is_held_only_for_the_writer_once_it_polls() {
    let (inner, seen) = answering(200, json!({"properties": {"provisioningState": "Updating"}}));
    let hold = holding(inner).await;
    storm(&hold, |number| call(Method::PUT, &address(number))).await;
    assert_eq!(storm(&hold, |number| get(&address(number))).await, LATENCY);
    sleep(PAUSE).await;
    for _ in 0..2 {
        assert_eq!(storm(&hold, |number| Call { client: ClientFamily::Az, ..get(&address(number)) }).await, LATENCY);
        assert_eq!(storm(&hold, |number| unproven(Method::GET, &address(number))).await, LATENCY);
    }
    assert!(storm(&hold, |number| get(&address(number))).await > PAUSE);
    assert_eq!(seen.lock().last().unwrap().max_age, Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn held_poll_is_sent_no_more_often_than_its_caller_or_arm_asks() {
    for (asked, pause) in [("0", PAUSE), ("15", PAUSE * 3)] {
        let (inner, seen) = fake(move |_: &Call, _| {
            let mut reply = reply(200, &json!({"status": "InProgress"}));
            reply.response.headers_mut().insert("retry-after", asked.parse().unwrap());
            Ok(reply)
        });
        let (hold, start) = (holding(inner).await, Instant::now());
        let caller = async |number| {
            let mut asked = 0;
            while start.elapsed() < PAUSE * 12 {
                status(send(&hold, poll(number)).await).await;
                asked += 1;
                sleep(pause).await;
            }
            let target = poll(number).target;
            let sent = seen.lock().iter().filter(|call| call.target == target).count() as u32;
            assert!(pause * sent <= start.elapsed(), "{sent} polls in {:?}", start.elapsed());
            sent > asked
        };
        let were_sent_again = join_all((0..STORM).map(caller)).await;
        assert!(were_sent_again.contains(&true));
    }
}

#[tokio::test(start_paused = true)]
async fn error_of_a_held_poll_is_passed_on_and_not_sent_again() {
    for status in [401, 404, 429, 500] {
        let (inner, seen) = answering(status, json!({}));
        let hold = holding(inner).await;
        let replies = join_all((0..STORM).map(|number| send(&hold, poll(number)))).await;
        assert!(replies.iter().all(|reply| reply.status() == status));
        assert_eq!(seen.lock().len(), STORM);
    }
}

#[tokio::test(start_paused = true)]
async fn held_body_is_the_last_answer_unless_that_has_another_status() {
    for (last_status, expected) in [(200, "Failed"), (401, "InProgress"), (503, "InProgress")] {
        let start = Instant::now();
        let (inner, _) = fake(move |_: &Call, _| match start.elapsed() < PAUSE {
            true => Ok(reply(200, &json!({"status": "InProgress"}))),
            false => Ok(reply(last_status, &json!({"status": "Failed"}))),
        });
        let hold = holding(inner).await;
        let caller = async |number| {
            let head = send(&hold, poll(number)).await;
            let is_ahead = start.elapsed() == LATENCY;
            let status = status(head).await;
            (is_ahead && start.elapsed() > PAUSE).then_some(status)
        };
        let bodies: Vec<_> = join_all((0..STORM).map(caller)).await.into_iter().flatten().collect();
        assert!(!bodies.is_empty() && bodies.iter().all(|status| status == expected), "{bodies:?}");
    }
}

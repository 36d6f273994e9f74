//! When polls are not held, and what ends a hold.

use std::time::Duration;

use futures_util::future::join_all;
use http::Method;
use tokio::time::{Instant, sleep, timeout};

use crate::{clients::*, storms::LONG};

/// Starts 200 operations of ten minutes, and gives their links.
async fn started(site: &Site) -> Vec<String> {
    site.lengths(600.0, 600.0);
    let start = async |(disk, vm): (String, String)| {
        site.get(DRIVER, &url(&disk)).await;
        let reply = site.send(DRIVER, Method::POST, &url(&format!("{vm}/restart")), "").await;
        reply.header("azure-asyncoperation").unwrap().to_owned()
    };
    join_all(site.targets("a", 200).into_iter().map(start)).await
}

/// Polls each link until `end`, and gives the longest wait for an answer.
async fn poll_until(site: &Site, links: &[String], end: Instant) -> Duration {
    let poll = async |link: &String| {
        let mut longest = Duration::ZERO;
        loop {
            let start = Instant::now();
            assert_eq!(site.get(DRIVER, link).await.json()["status"], "InProgress");
            longest = longest.max(start.elapsed());
            if Instant::now() + seconds(5) > end {
                return longest;
            }
            sleep(seconds(5)).await;
        }
    };
    join_all(links.iter().map(poll)).await.into_iter().max().unwrap()
}

fn after(count: u64) -> Instant {
    Instant::now() + seconds(count)
}

#[tokio::test(start_paused = true)]
async fn nothing_is_held_while_quota_is_ample_or_holding_is_off() {
    let hourly = "quota.principal = { capacity = 12000, per_minute = 6000 }";
    for (count, settings) in [(90, ""), (200, hourly), (200, "quota.hold_polls = false"), (200, "quota.pacing = false")]
    {
        let site = Site::with(1, settings).await;
        site.lengths(LONG.0, LONG.1);
        site.attaches(Client::DRIVER, "a", count).await;
        assert_eq!(site.polls_held(), 0.0, "{settings}");
    }
}

#[tokio::test(start_paused = true)]
async fn held_poll_gets_arms_answer_when_its_caller_would_have_polled_at_30_s() {
    let site = Site::new(1).await;
    let longest = poll_until(&site, &started(&site).await, after(35)).await;
    assert!((seconds(30)..seconds(32)).contains(&longest), "{longest:?}");
    assert_eq!(site.metric("polls_held", &[]), 0.0);
    assert!(site.metric("poll_releases_total", &[("reason", "deadline")]) > 0.0);
}

#[tokio::test(start_paused = true)]
async fn shutdown_lets_every_held_poll_go() {
    let site = Site::new(1).await;
    let links = started(&site).await;
    let stop = async {
        sleep(seconds(12)).await;
        assert!(site.metric("polls_held", &[]) > 190.0);
        site.proxies[0].release_polls();
        Instant::now()
    };
    let (_, stopped) = tokio::join!(poll_until(&site, &links, after(13)), stop);
    assert!(stopped.elapsed().as_millis() <= 200, "{:?}", stopped.elapsed());
}

#[tokio::test(start_paused = true)]
async fn callers_that_hang_up_cost_nothing_more_and_hold_up_nobody() {
    let site = Site::new(1).await;
    let links = started(&site).await;
    timeout(seconds(9), poll_until(&site, &links, after(60))).await.unwrap_err();
    let calls = site.arm.counters().calls;
    assert_eq!(site.metric("polls_held", &[]), 0.0);
    sleep(seconds(60)).await;
    assert_eq!(site.arm.counters().calls, calls);
    assert!(poll_until(&site, &links[..20], after(0)).await < seconds(1));
}

#[tokio::test(start_paused = true)]
async fn operations_that_nobody_polls_soon_stop_counting() {
    let site = Site::new(1).await;
    let links = started(&site).await;
    sleep(seconds(8)).await;
    poll_until(&site, &links[..50], after(0)).await;
    assert_eq!(site.polls_held(), 0.0);
}

#[tokio::test(start_paused = true)]
async fn held_polls_leave_their_client_connections_for_its_other_calls() {
    for replicas in [1, 3] {
        let site = Site::new(replicas).await;
        let (links, disk) = (started(&site).await, url(&site.arm.group().add_disk("other")));
        let read = async {
            sleep(seconds(8)).await;
            timeout(seconds(1), site.get(DRIVER, &disk)).await.unwrap();
        };
        tokio::join!(poll_until(&site, &links, after(10)), read);
        assert!(site.metric("poll_overflows_total", &[]) > 0.0);
    }
}

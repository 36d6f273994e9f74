//! When polls are not held, and what ends a hold.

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

async fn poll_all(site: &Site, links: &[String]) {
    for reply in join_all(links.iter().map(|link| site.get(DRIVER, link))).await {
        assert_eq!(reply.json()["status"], "InProgress");
    }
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
    let (links, start) = (started(&site).await, Instant::now());
    poll_all(&site, &links).await;
    assert!((seconds(30)..seconds(32)).contains(&start.elapsed()), "{:?}", start.elapsed());
    assert_eq!(site.metric("polls_held", &[]), 0.0);
    assert!(site.metric("poll_releases_total", &[("reason", "deadline")]) > 100.0);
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
    let ((), stopped) = tokio::join!(poll_all(&site, &links), stop);
    assert!(stopped.elapsed().as_millis() <= 200, "{:?}", stopped.elapsed());
}

#[tokio::test(start_paused = true)]
async fn callers_that_hang_up_cost_nothing_more_and_hold_up_nobody() {
    let site = Site::new(1).await;
    let links = started(&site).await;
    timeout(seconds(8), poll_all(&site, &links)).await.unwrap_err();
    let calls = site.arm.counters().calls;
    assert_eq!(site.metric("polls_held", &[]), 0.0);
    timeout(seconds(1), poll_all(&site, &links[..20])).await.unwrap();
    sleep(seconds(120)).await;
    assert_eq!(site.arm.counters().calls, calls + 20);
}

#[tokio::test(start_paused = true)]
async fn operations_that_nobody_polls_soon_stop_counting() {
    let site = Site::new(1).await;
    let links = started(&site).await;
    sleep(seconds(8)).await;
    poll_all(&site, &links[..50]).await;
    assert_eq!(site.polls_held(), 0.0);
}

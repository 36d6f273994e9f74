//! The seeded property test on three replicas, in real time. `ARMCACHE_SEED` chooses another seed.

use std::{env, time::Duration};

use armcache::{Config, Proxy};
use fastrand::Rng;
use futures_util::future::join_all;
use harness::{Redis, proxy_before};
use tokio::time::{Instant, sleep};

use crate::{
    checker::{self, Coverage},
    driver,
    fleet::reading,
    scenario::{RUN_MILLIS, Scenario},
};

/// A slow machine gets less done in a run, so it takes more of them.
const MAX_RUNS: u64 = 12;

#[derive(Clone, Copy, Debug)]
enum Trouble {
    Restart,
    Pause,
    Flush,
}

/// Runs until hits of each kind have been judged, with `troubles` in turn.
async fn assert_promises_hold(first_seed: u64, scale: f64, troubles: &[Trouble]) {
    let first_seed = env::var("ARMCACHE_SEED").map_or(first_seed, |seed| seed.parse().expect("ARMCACHE_SEED"));
    let mut coverage = Coverage::default();
    let mut errors = 0.0;
    for seed in first_seed..first_seed + MAX_RUNS {
        let (scenario, mut store) = (Scenario::new(seed, scale), Redis::start().await);
        let config = Config { redis: Some(store.url().into()), ..scenario.config() };
        let proxies: Vec<Proxy> = join_all([(); 3].map(|()| proxy_before(&scenario.arm, config.clone()))).await;
        let end = Instant::now() + scenario.millis(RUN_MILLIS);
        let (trace, ()) = tokio::join!(driver::drive(&scenario, &proxies), disturb(&mut store, troubles, seed, end));
        coverage.add(checker::check(&scenario, &trace));
        errors += proxies.iter().map(|proxy| reading(proxy, "store_errors_total")).sum::<f64>();
        let seen = ["hit", "hit; detail=member", "hit; detail=tombstone", "fwd=miss; collapsed; detail=listed"];
        println!("seed {seed}, {troubles:?}, {errors} store errors so far: {coverage:?}");
        let times = |what: &str| coverage.0.get(what).copied().unwrap_or(0);
        if seen.iter().all(|what| times(what) > 0) && times("answered read") > 5 * times("failed read") {
            break;
        }
    }
    coverage.assert_thorough();
    assert!(troubles.is_empty() || errors > 0.0, "no replica noticed the trouble");
}

/// Outages are both shorter and longer than two heartbeats, and most leave time to recover.
async fn disturb(store: &mut Redis, troubles: &[Trouble], seed: u64, end: Instant) {
    let mut random = Rng::with_seed(seed);
    for (round, trouble) in troubles.iter().cycle().enumerate() {
        sleep(Duration::from_millis(random.u64(500..4000))).await;
        if Instant::now() >= end {
            return;
        }
        let outage = Duration::from_millis(random.u64(if round % 2 == 0 { 1200..2500 } else { 0..1200 }));
        match trouble {
            Trouble::Restart => {
                store.kill();
                sleep(outage).await;
                store.restart().await;
            }
            Trouble::Pause => {
                store.pause();
                sleep(outage).await;
                store.resume();
            }
            Trouble::Flush => store.query(&redis::cmd("FLUSHALL")),
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn promises_hold_on_three_replicas() {
    assert_promises_hold(100, 0.2, &[]).await;
}

/// At this scale a Network TTL outlasts an outage and the settling after it.
const SLOW: f64 = 0.3;

#[tokio::test]
#[ignore = "needs redis-server"]
async fn promises_hold_while_the_store_is_killed_restarted_and_emptied() {
    assert_promises_hold(200, SLOW, &[Trouble::Restart, Trouble::Restart, Trouble::Flush]).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn promises_hold_while_the_store_is_paused() {
    assert_promises_hold(300, SLOW, &[Trouble::Pause]).await;
}

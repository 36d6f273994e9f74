//! Seeded runs of concurrent callers, outside changes and faults, checked against three promises:
//! read your writes, bounded age, and nothing invented.
//!
//! `ARMCACHE_SEEDS=100..400` chooses other seeds.

mod checker;
mod driver;
mod evidence;
mod scenario;

use std::{env, ops::Range};

use checker::Coverage;
use harness::proxy_before;
use scenario::Scenario;

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("ARMCACHE_SEEDS") else { return 0..4 };
    let range = text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    range.unwrap_or_else(|| panic!("ARMCACHE_SEEDS is {text:?}, not a range such as 100..400"))
}

async fn run(seed: u64) -> Coverage {
    // The proxy's jitter.
    fastrand::seed(seed);
    let scenario = Scenario::new(seed, 1.0);
    let proxy = proxy_before(&scenario.arm, scenario.config()).await;
    let trace = driver::drive(&scenario, &[proxy]).await;
    checker::check(&scenario, &trace)
}

#[test]
fn promises_hold_under_concurrent_reads_writes_and_faults() {
    let mut coverage = Coverage::default();
    for seed in seeds() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
        coverage.add(runtime.block_on(run(seed)));
    }
    println!("{coverage:#?}");
    coverage.assert_thorough();
}

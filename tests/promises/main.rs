//! Seeded runs of concurrent callers, outside changes and faults, checked against three promises:
//! read your writes, bounded age, and nothing invented.
//!
//! `ARMCACHE_SEEDS=100..400` chooses other seeds.

mod checker;
mod driver;
mod evidence;
mod scenario;

use checker::Coverage;
use harness::{on_paused_time, proxy_before, seeds};
use scenario::Scenario;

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
    for seed in seeds(0..4) {
        coverage.add(on_paused_time(run(seed)));
    }
    println!("{coverage:#?}");
    coverage.assert_thorough();
}

//! What seeded tests share.

use std::{env, ops::Range};

/// The range that `ARMCACHE_SEEDS` gives, or else `default`.
pub fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(text) = env::var("ARMCACHE_SEEDS") else { return default };
    let range = text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    range.unwrap_or_else(|| panic!("ARMCACHE_SEEDS is {text:?}, not a range such as 100..400"))
}

/// Runs `work` on a runtime of its own, so that no task of one seed lives on into the next.
pub fn on_paused_time<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap().block_on(work)
}

//! Keeps parsing and compressing of large bodies off the I/O threads.

use std::{num::NonZero, sync::LazyLock, thread::available_parallelism};

use tokio::sync::Semaphore;

/// Below this a thread switch costs about as much as the work.
const INLINE_BYTES: usize = 32 * 1024;

/// Runs `work`, which takes time in proportion to `bytes`.
pub(crate) async fn offload<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    // One more than the cores, so that huge bodies on all of them do not hold up the small.
    static TURNS: LazyLock<Semaphore> =
        LazyLock::new(|| Semaphore::new(available_parallelism().map_or(1, NonZero::get) + 1));
    if bytes <= INLINE_BYTES {
        return work();
    }
    let _turn = TURNS.acquire().await;
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and will drop this task.
        Err(_) => std::future::pending().await,
    }
}

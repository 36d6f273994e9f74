//! Keeps parsing and compressing of large bodies off the I/O threads.

use std::sync::Arc;

use tokio::sync::Semaphore;

/// Below this a thread switch costs about as much as the work.
const INLINE_BYTES: usize = 32 * 1024;
/// For each I/O thread. A fill takes two, and a huge one must not hold up all the others.
const TURNS_PER_THREAD: usize = 3;

/// Runs `work`, which takes time in proportion to `bytes`.
pub(crate) async fn offload<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    thread_local! {
        static TURNS: Arc<Semaphore> = Arc::new(Semaphore::new(TURNS_PER_THREAD));
    }
    if bytes <= INLINE_BYTES {
        return work();
    }
    let _turn = TURNS.with(Arc::clone).acquire_owned().await;
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and will drop this task.
        Err(_) => std::future::pending().await,
    }
}

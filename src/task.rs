//! Runs work apart from the request that wants it.

mod in_flight;

pub(crate) use self::in_flight::InFlight;

/// Below this a thread switch costs about as much as the work.
const INLINE_BYTES: usize = 32 * 1024;

/// Runs `work`, which takes time in proportion to `bytes`, where it holds up no I/O.
pub(crate) async fn offload<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes <= INLINE_BYTES {
        return work();
    }
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and will drop this task.
        Err(_) => std::future::pending().await,
    }
}

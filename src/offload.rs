//! Keeps parsing, compressing and freeing of large bodies off the I/O threads.

use std::{io, sync::OnceLock};

use bytes::Bytes;
use tokio::runtime::{Builder, Handle, Runtime};

/// Below this a thread switch costs about as much as the work.
const INLINE_BYTES: usize = 32 * 1024;
/// Giving this much back to the system takes about a millisecond.
const SLOW_TO_FREE: usize = 16 << 20;
/// Each holds about a megabyte.
const MOST_THREADS: usize = 8;

/// Lends only its blocking threads. Until it is started, the caller's own runtime does.
static WORKERS: OnceLock<Runtime> = OnceLock::new();

/// Gives the work a few threads of its own, which let the I/O threads go first.
pub(crate) fn start_workers(cores: usize) -> io::Result<()> {
    // A fill takes two, and a huge one must not hold up all the others. On one core, though,
    // they would only take turns in keeping the I/O thread waiting.
    let threads = if cores == 1 { 1 } else { MOST_THREADS.min(cores + 1) };
    let workers =
        Builder::new_current_thread().max_blocking_threads(threads).on_thread_start(lower_priority).build()?;
    WORKERS.get_or_init(|| workers);
    Ok(())
}

fn workers() -> Option<Handle> {
    WORKERS.get().map(|workers| workers.handle().clone()).or_else(|| Handle::try_current().ok())
}

/// Runs `work`, which takes time in proportion to `bytes`.
pub(crate) async fn offload<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    let Some(workers) = (bytes > INLINE_BYTES).then(workers).flatten() else { return work() };
    match workers.spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and will drop this task.
        Err(_) => std::future::pending().await,
    }
}

/// `bytes`, which if they are many will not be freed on an I/O thread.
pub(crate) fn freed_aside(bytes: Vec<u8>) -> Bytes {
    if bytes.len() < SLOW_TO_FREE { bytes.into() } else { Bytes::from_owner(Bulk(bytes)) }
}

struct Bulk(Vec<u8>);

impl AsRef<[u8]> for Bulk {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Bulk {
    fn drop(&mut self) {
        let bytes = std::mem::take(&mut self.0);
        if let Some(workers) = workers() {
            workers.spawn_blocking(move || drop(bytes));
        }
    }
}

/// Leaves the thread a tenth of a busy core. Only Linux has a priority for each thread.
fn lower_priority() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(10);
}

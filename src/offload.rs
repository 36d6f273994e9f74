//! Keeps parsing, compressing and freeing of large bodies off the I/O threads.

use std::{
    num::NonZero,
    sync::{Arc, LazyLock},
    thread,
};

use bytes::Bytes;
use tokio::{runtime::Handle, sync::Semaphore};

/// Below this a thread switch costs about as much as the work.
const INLINE_BYTES: usize = 32 * 1024;
/// Giving this much back to the system takes about a millisecond.
const SLOW_TO_FREE: usize = 16 << 20;
/// For each I/O thread. A fill takes two, and a huge one must not hold up all the others.
const TURNS_PER_THREAD: usize = 3;

/// More threads than this would only take turns in keeping an I/O thread waiting.
static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));

/// Runs `work`, which takes time in proportion to `bytes`.
pub(crate) async fn offload<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    thread_local! {
        static TURNS: Arc<Semaphore> = Arc::new(Semaphore::new(TURNS_PER_THREAD.min(*CORES)));
    }
    if bytes <= INLINE_BYTES {
        return work();
    }
    let _turn = TURNS.with(Arc::clone).acquire_owned().await;
    let work = || {
        lower_priority();
        work()
    };
    match tokio::task::spawn_blocking(work).await {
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
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(offload(bytes.len(), move || drop(bytes)));
        }
    }
}

/// Lets I/O threads go first, and keeps a tenth of a busy core. Only Linux has a priority for each thread.
fn lower_priority() {
    #[cfg(target_os = "linux")]
    thread_local! {
        static LOWERED: bool = rustix::process::nice(10).is_ok();
    }
    #[cfg(target_os = "linux")]
    LOWERED.with(|_| ());
}

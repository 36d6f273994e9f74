//! Runs an HTTP/2 stream on its connection's task, and spawns it only if it has to wait. A hit never does.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Waker},
};

use hyper::rt::Executor;

#[derive(Clone, Default)]
pub(super) struct Streams {
    will_wait: Arc<AtomicBool>,
}

impl Streams {
    /// Spares the next stream a try that would be in vain.
    pub(super) fn expect_wait(&self) {
        self.will_wait.store(true, Relaxed);
    }
}

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Streams {
    fn execute(&self, stream: F) {
        if self.will_wait.swap(false, Relaxed) {
            tokio::spawn(stream);
            return;
        }
        let mut stream = Box::pin(stream);
        // A spawned task is polled once in any case, and then leaves its real waker.
        if stream.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            tokio::spawn(stream);
        }
    }
}

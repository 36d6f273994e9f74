//! Runs an HTTP/2 stream on its connection's task, and spawns it only if it has to wait. A hit never does.

use std::task::{Context, Waker};

use hyper::rt::Executor;

#[derive(Clone)]
pub(super) struct Streams;

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let mut stream = Box::pin(stream);
        // A spawned task is polled once in any case, and then leaves its real waker.
        if stream.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            tokio::spawn(stream);
        }
    }
}

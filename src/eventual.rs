//! A value that is usually ready, so that a hit needs no allocation and no task switch.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;

#[must_use]
pub(crate) enum Eventual<T> {
    Now(T),
    Later(BoxFuture<'static, T>),
}

impl<T: Send + 'static> Eventual<T> {
    pub(crate) fn later(future: impl Future<Output = T> + Send + 'static) -> Self {
        Self::Later(Box::pin(future))
    }

    /// Goes on with the value. `context` is cloned only if there is a wait.
    #[inline]
    pub(crate) fn then<C, U>(self, context: &C, next: impl FnOnce(&C, T) -> Eventual<U> + Send + 'static) -> Eventual<U>
    where
        C: Clone + Send + 'static,
        U: Send + Unpin + 'static,
    {
        match self {
            Self::Now(value) => next(context, value),
            Self::Later(future) => {
                let context = context.clone();
                Eventual::later(async move {
                    let value = future.await;
                    next(&context, value).await
                })
            }
        }
    }
}

impl<T: Unpin> IntoFuture for Eventual<T> {
    type Output = T;
    type IntoFuture = EventualFuture<T>;

    fn into_future(self) -> EventualFuture<T> {
        EventualFuture(Some(self))
    }
}

/// The future of an answer that may already be there.
pub(crate) struct EventualFuture<T>(Option<Eventual<T>>);

impl<T: Unpin> Future for EventualFuture<T> {
    type Output = T;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        if let Some(Eventual::Later(future)) = &mut self.0 {
            return future.as_mut().poll(context);
        }
        match self.0.take() {
            Some(Eventual::Now(value)) => Poll::Ready(value),
            _ => Poll::Pending,
        }
    }
}

//! What the layers pass to each other: a [`Call`] goes down, and a [`Reply`] or a [`Failure`] comes back.

mod bearer;
pub(crate) mod body;
mod budget;
mod call;
mod entry;
pub(crate) mod failure;
mod fetch;
pub(crate) mod gzip;
mod outcome;
mod reply;
mod token;

use futures_util::future::BoxFuture;
use tower::Service;

pub use self::body::Body;
pub(crate) use self::{
    bearer::{Bearer, IdentityNames},
    budget::{Budget, Party, Reservation},
    call::{Addressed, Call},
    entry::{Entry, SharedTombstone, TombstoneState},
    failure::Failure,
    fetch::{Fetch, Sequence, Start, Version},
    outcome::{MissCause, Outcome},
    reply::Reply,
    token::Token,
};

pub(crate) type Answer<T = Reply> = BoxFuture<'static, Result<T, Failure>>;

/// What a layer needs of the service below it.
pub(crate) trait Inner<In = Call, Out = Reply>:
    Service<In, Response = Out, Error = Failure, Future: Send + 'static> + Clone + Send + Sync + 'static
{
}

impl<S, In, Out> Inner<In, Out> for S where
    S: Service<In, Response = Out, Error = Failure, Future: Send + 'static> + Clone + Send + Sync + 'static
{
}

/// The items of `Service` that layers have in common: the reply's type, a boxed future unless
/// another is named, and the readiness of `self.inner`.
macro_rules! forward_to_inner {
    ($reply:ty) => {
        $crate::message::forward_to_inner!($reply, $crate::message::Answer<$reply>);
    };
    ($reply:ty, $future:ty) => {
        type Response = $reply;
        type Error = $crate::message::Failure;
        type Future = $future;

        fn poll_ready(&mut self, context: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), Self::Error>> {
            self.inner.poll_ready(context)
        }
    };
}
pub(crate) use forward_to_inner;

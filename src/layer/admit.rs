//! Bounds the requests that wait for ARM. It stands below `lookup`, so hits flow under any overload.
//!
//! tower's `ConcurrencyLimit` would do, but it gives out places before it knows for whom.

use std::{future::ready, sync::Arc};

use futures_util::FutureExt;
use tower::Service;

use super::miss::Miss;
use crate::message::{Budget, Call, Failure, forward_to_inner};

#[derive(Clone)]
pub(crate) struct Admit<S> {
    places: Budget,
    inner: S,
}

/// Puts `inner` under the bound. All services that are given the same `places` share it.
pub(crate) fn admit<S>(places: Budget, inner: S) -> Admit<S> {
    Admit { places, inner }
}

impl<In: AsRef<Call>, S> Service<In> for Admit<S>
where
    S: Service<In, Response: Send + 'static, Error = Failure, Future: Send + 'static>,
{
    forward_to_inner!(S::Response);

    fn call(&mut self, request: In) -> Self::Future {
        let call = request.as_ref();
        let Some(place) = self.places.take(call.party(), 1).map(Arc::new) else {
            return Box::pin(ready(Err(Failure::Overloaded("waiting requests"))));
        };
        // A fetch goes on if its caller hangs up, and still counts as that caller's.
        if let Some(fetch) = &call.fetch {
            let _ = fetch.place.set(place.clone());
        }
        Box::pin(self.inner.call(request).inspect(move |_| drop(place)))
    }
}

impl AsRef<Call> for Call {
    fn as_ref(&self) -> &Call {
        self
    }
}

impl AsRef<Call> for Miss {
    fn as_ref(&self) -> &Call {
        &self.call
    }
}

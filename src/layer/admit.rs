//! Bounds the requests that wait for ARM. Hits never wait, so they flow under any overload.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::{Middleware, Stack};
use crate::{
    call::{Answer, Call},
    eventual::Eventual,
    failure::Failure,
};

pub(crate) struct Admit {
    places: Arc<Semaphore>,
}

impl Admit {
    pub(crate) fn new(waiters: usize) -> Self {
        Self { places: Arc::new(Semaphore::new(waiters.min(Semaphore::MAX_PERMITS))) }
    }
}

impl Middleware for Admit {
    fn handle(self: &Arc<Self>, call: Call, next: &Stack) -> Answer {
        match next.run(call) {
            // Nothing has been sent yet: the future is lazy.
            Eventual::Later(answer) => match self.places.clone().try_acquire_owned() {
                Ok(place) => Eventual::later(async move {
                    let _place = place;
                    answer.await
                }),
                Err(_) => Eventual::Now(Err(Failure::Overloaded("waiting requests"))),
            },
            ready => ready,
        }
    }
}

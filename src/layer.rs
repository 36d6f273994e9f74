//! The steps of a request. Each does one thing; `proxy` puts them in order.

pub(crate) mod admit;
pub(crate) mod cache;
pub(crate) mod classify;
pub(crate) mod guard;
pub(crate) mod identify;
pub(crate) mod invalidate;
pub(crate) mod links;
pub(crate) mod observe;
pub(crate) mod paginate;
pub(crate) mod shadow;
pub(crate) mod throttle;

use std::sync::Arc;

use tower::{Layer, layer::layer_fn};

use crate::call::{Answer, Call};

pub(crate) trait Middleware: Send + Sync + Sized + 'static {
    fn handle(self: &Arc<Self>, call: Call, next: &Stack) -> Answer;
}

pub(crate) fn layer<M: Middleware>(middleware: M) -> impl Layer<Stack, Service = Stack> + use<M> {
    let middleware = Arc::new(middleware);
    layer_fn(move |next: Stack| {
        let middleware = middleware.clone();
        Stack::new(move |call| middleware.handle(call, &next))
    })
}

/// The layers from some point down. Each layer bounds its own waiting.
#[derive(Clone)]
pub(crate) struct Stack(Arc<dyn Fn(Call) -> Answer + Send + Sync>);

impl Stack {
    pub(crate) fn new(handler: impl Fn(Call) -> Answer + Send + Sync + 'static) -> Self {
        Self(Arc::new(handler))
    }

    pub(crate) fn run(&self, call: Call) -> Answer {
        (self.0)(call)
    }
}

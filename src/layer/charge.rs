//! Bills each call to ARM, with its wait and its 429, to the request that caused it.

use std::sync::Arc;

use http::StatusCode;
use tower::{Layer, Service, layer::layer_fn};

use crate::{
    arm::{authentication::is_anonymous, route::Route, type_name},
    message::{Answer, Call, Failure, Inner, Reply, forward_to_inner},
    usage::{Counts, Payer, Usage},
};

#[derive(Clone)]
pub(crate) struct Charge<S> {
    usage: Arc<Usage>,
    inner: S,
}

impl<S> Charge<S> {
    pub(crate) fn layer(usage: Arc<Usage>) -> impl Layer<S, Service = Self> + use<S> {
        layer_fn(move |inner| Self { usage: usage.clone(), inner })
    }
}

impl<S: Inner> Service<Call> for Charge<S> {
    forward_to_inner!(Reply);

    fn call(&mut self, call: Call) -> Answer {
        let (usage, payer, route) = (self.usage.clone(), Payer::of(&call), call.route.clone());
        let answer = self.inner.call(call);
        Box::pin(async move {
            let result = answer.await;
            match &result {
                Ok(reply) => bill(&usage, &payer, &route, reply),
                Err(Failure::Throttled { .. }) => {
                    usage.add(&payer, Counts { throttled_locally: 1, ..Counts::default() })
                }
                Err(Failure::Overloaded(_)) => {}
                Err(_) => usage.add(&payer, Counts { arm_calls: 1, ..Counts::default() }),
            }
            result
        })
    }
}

fn bill(usage: &Usage, payer: &Payer, route: &Route, reply: &Reply) {
    let bearer = payer.token.as_ref().map(|token| &token.bearer);
    if let Some(bearer) = bearer.filter(|bearer| !bearer.was_accepted() && lets_token_in(route, reply)) {
        bearer.accept();
    }
    let counts = Counts {
        arm_calls: 1,
        throttled: reply.throttled_for.is_some().into(),
        waits: (!reply.waited.is_zero()).into(),
        waited_ms: reply.waited.as_millis() as u64,
        ..Counts::default()
    };
    let was_throttled = usage.update(payer, |row| {
        reply.levels.iter().for_each(|(policy, left)| row.note_level(policy, left));
        let was_throttled = row.was_just_throttled();
        row.add(counts);
        was_throttled
    });
    // 429s come by the thousand, so each row logs one in half a minute.
    if let Some(wait) = reply.throttled_for.filter(|_| !was_throttled) {
        let names = bearer.filter(|bearer| bearer.was_accepted()).map(|bearer| &bearer.names);
        tracing::warn!(
            identity = names.map_or("(unaccepted token)", |names| names.label()),
            application_id = names.and_then(|names| names.application_id.as_deref()),
            program = payer.program.name(),
            r#type = type_name::of(route),
            resource = route.path.as_str(),
            ?wait,
            "ARM is throttling"
        );
    }
}

/// ARM refuses some calls before it has looked at the token. It tells of quota only afterwards, but for its own 429.
fn lets_token_in(route: &Route, reply: &Reply) -> bool {
    let needs_token = route.kind.is_some() || route.path.is_batch();
    let is_let_in = match reply.status() {
        StatusCode::UNAUTHORIZED => false,
        StatusCode::TOO_MANY_REQUESTS => reply.levels.of_provider().next().is_some(),
        status => reply.levels.iter().next().is_some() || status.is_success() && needs_token,
    };
    is_let_in && route.path.is_clean() && !is_anonymous(&route.path)
}

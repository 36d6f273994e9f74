//! Keeps a cached read from turning into a harmful write.

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Method, StatusCode, header};
use serde::Deserialize;
use tower::{Layer, Service, ServiceExt, layer::layer_fn};

use crate::{
    arm::{claims::Principal, query::Query, route::Route, types::SCALE_SET},
    message::{Answer, Call, Failure, Inner, Outcome, Reply, TombstoneState, forward_to_inner},
    store::{GUARD_WINDOW, Records},
    tombstones::Tombstones,
};

/// Goes by the principal that a token claims: a PUT often carries a token that no read has proved,
/// and ARM turns a forged one away with or without an `If-Match`.
#[derive(Clone)]
pub(crate) struct Guard<S> {
    guard: Arc<Guarding>,
    inner: S,
}

struct Guarding {
    store: Arc<dyn Records>,
    tombstones: Arc<Tombstones>,
    write_timeout: Duration,
}

impl<S> Guard<S> {
    pub(crate) fn layer(
        store: Arc<dyn Records>,
        tombstones: Arc<Tombstones>,
        write_timeout: Duration,
    ) -> impl Layer<S, Service = Self> {
        let guard = Arc::new(Guarding { store, tombstones, write_timeout });
        layer_fn(move |inner| Self { guard: guard.clone(), inner })
    }
}

impl<S: Inner> Service<Call> for Guard<S> {
    forward_to_inner!(Reply);

    fn call(&mut self, call: Call) -> Answer {
        let (guard, route) = (self.guard.clone(), call.route.clone());
        match call.claimed_principal() {
            Some(principal) if !call.method.is_safe() => Box::pin(guard.write(principal, call, self.inner.clone())),
            Some(principal) if call.method == Method::GET && route.is_resource() => {
                let answer = self.inner.call(call);
                Box::pin(async move { guard.note_read(principal, &route, answer.await?).await })
            }
            _ => Box::pin(self.inner.call(call)),
        }
    }
}

impl Guarding {
    async fn note_read(&self, principal: Principal, route: &Route, reply: Reply) -> Result<Reply, Failure> {
        let etag = reply.served.as_ref().and_then(|served| Some((served.etag.as_ref()?, served.version)));
        match (reply.outcome, reply.status()) {
            (Outcome::Miss | Outcome::Bypass, StatusCode::OK) => self.store.note_etag(principal, route, None).await,
            // Any token can draw a 404, and a forged one must not lift a guard.
            (Outcome::Miss | Outcome::Coalesced, StatusCode::NOT_FOUND) if reply.served.is_some() => {
                self.store.note_etag(principal, route, None).await;
            }
            (_, StatusCode::OK) if etag.is_some() => self.store.note_etag(principal, route, etag).await,
            _ => {}
        }
        Ok(reply)
    }

    async fn write(self: Arc<Self>, principal: Principal, mut call: Call, inner: impl Inner) -> Result<Reply, Failure> {
        let (method, route, body) = (call.method.clone(), call.route.clone(), call.body.clone());
        let etag = self.etag_to_match(principal, &call).await;
        if let Some(etag) = &etag {
            // A caller may give up and try again while this try is still under way.
            self.store.hold_etag(principal, &route, etag, self.write_timeout + GUARD_WINDOW).await;
            call.headers.insert(header::IF_MATCH, etag.clone());
        }
        let mut reply = match self.is_scale_set_deleting(principal, &call, inner.clone()).await {
            true => Err(Failure::ScaleSetDeleting),
            false => inner.oneshot(call).await,
        };
        let status = reply.as_ref().ok().map(|reply| reply.response.status());
        if route.is_resource() && status.is_some_and(|status| ends_record(&method, status)) {
            self.store.note_etag(principal, &route, None).await;
        } else if let Some(etag) = &etag {
            // This failure moves the stamps, but the retry has the same body and needs the same guard.
            self.store.hold_etag(principal, &route, etag, GUARD_WINDOW).await;
        }
        if status.is_some_and(|status| status.is_success()) {
            self.tombstones.note_write(principal, &method, &route, body).await;
        }
        if let (Ok(reply), Some(_)) = (&mut reply, etag) {
            reply.outcome = Outcome::GuardedWrite;
        }
        reply
    }

    async fn etag_to_match(&self, principal: Principal, call: &Call) -> Option<HeaderValue> {
        #[derive(Deserialize)]
        struct Tagged {
            etag: Option<String>,
        }
        let is_conditional =
            [header::IF_MATCH, header::IF_NONE_MATCH].iter().any(|name| call.headers.contains_key(name));
        if call.method != Method::PUT || is_conditional || !call.route.is_resource() {
            return None;
        }
        let served = self.store.noted_etag(principal, &call.route).await?;
        let own = serde_json::from_slice(&call.body).ok().and_then(|body: Tagged| body.etag);
        // Another etag shows that the body came from some other read.
        own.is_none_or(|own| own.is_empty() || own == served).then_some(served)
    }

    /// Asks ARM, if the scale set was last seen deleting. In doubt the write goes through.
    async fn is_scale_set_deleting(&self, principal: Principal, call: &Call, inner: impl Inner) -> bool {
        let is_update = [Method::PUT, Method::PATCH].contains(&call.method) && call.route.is(SCALE_SET);
        let Some(owner) = call.route.own_tracked().filter(|_| is_update) else { return false };
        if !self.tombstones.may_be_deleting(principal, owner).await {
            return false;
        }
        let query = Query::parse(call.target.query().unwrap_or_default());
        let target = format!("{}?api-version={}", call.target.path(), query.api_version().unwrap_or_default());
        let Some(mut check) = call.get(&target) else { return false };
        check.max_age = Duration::ZERO;
        check.is_urgent = true;
        let Ok(reply) = inner.oneshot(check).await else { return false };
        reply.response.status() == StatusCode::OK
            && reply.served.is_some()
            && self.tombstones.table.state(principal, owner) == Some(TombstoneState::Deleting)
    }
}

/// Whether the caller is done with what it read, after this answer to its write.
fn ends_record(method: &Method, status: StatusCode) -> bool {
    match *method {
        Method::PUT => status.is_success() || status == StatusCode::PRECONDITION_FAILED,
        Method::DELETE => status.is_success(),
        _ => false,
    }
}

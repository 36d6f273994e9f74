//! Keeps a cached read from turning into a harmful write.

mod deletions;

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Method, StatusCode, header};
use serde::Deserialize;

use super::{Middleware, Stack};
use crate::{
    arm::{claims::Principal, query::Query, route::Route, types::SCALE_SET},
    call::{Answer, Call, Reply, ReplyFields},
    eventual::Eventual,
    failure::Failure,
    outcome::Outcome,
    store::{
        GUARD_WINDOW, Key, Store,
        tombstones::{TombstoneState, Tombstones},
    },
};

/// Goes by the principal that a token claims: a PUT often carries a token that no read has proved,
/// and ARM turns a forged one away with or without an `If-Match`.
pub(crate) struct Guard {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) tombstones: Arc<Tombstones>,
    pub(crate) write_timeout: Duration,
}

impl Middleware for Guard {
    fn handle(self: &Arc<Self>, call: Call, next: &Stack) -> Answer {
        let Some(principal) =
            call.claimed_principal().filter(|_| call.route.kind.is_some() || call.method == Method::POST)
        else {
            return next.run(call);
        };
        if !call.method.is_safe() {
            return Eventual::later(self.clone().write(principal, call, next.clone()));
        }
        if call.method != Method::GET || !call.route.is_resource() {
            return next.run(call);
        }
        let route = call.route.clone();
        next.run(call).then(self, move |guard, reply| {
            guard.note_read(principal, &route, &reply).then(&(), |(), ()| Eventual::Now(reply))
        })
    }
}

impl Guard {
    fn note_read(&self, principal: Principal, route: &Arc<Route>, reply: &Result<Reply, Failure>) -> Eventual<()> {
        let Ok(ReplyFields { response, outcome, served, .. }) = reply.as_deref() else { return Eventual::Now(()) };
        match (outcome, response.status()) {
            (Outcome::Miss | Outcome::Bypass, StatusCode::OK) => self.store.note_etag(principal, route, None),
            // Any token can draw a 404, and a forged one must not lift a guard.
            (Outcome::Miss | Outcome::Coalesced, StatusCode::NOT_FOUND) if served.is_some() => {
                self.store.note_etag(principal, route, None)
            }
            (_, StatusCode::OK) => {
                match served.as_ref().and_then(|served| Some((served.etag.as_ref()?, served.version))) {
                    None => Eventual::Now(()),
                    etag => self.store.note_etag(principal, route, etag),
                }
            }
            _ => Eventual::Now(()),
        }
    }

    async fn write(self: Arc<Self>, principal: Principal, mut call: Call, next: Stack) -> Result<Reply, Failure> {
        let (method, route, body) = (call.method.clone(), call.route.clone(), call.body.clone());
        let etag = self.etag_to_match(principal, &call).await;
        if let Some(etag) = &etag {
            // A caller may give up and try again while this try is still under way.
            self.store.hold_etag(principal, &route, etag, self.write_timeout + GUARD_WINDOW).await;
            call.headers.insert(header::IF_MATCH, etag.clone());
        }
        let mut reply = match self.is_scale_set_deleting(principal, &call, &next).await {
            true => Err(Failure::ScaleSetDeleting),
            false => next.run(call).await,
        };
        let status = reply.as_ref().ok().map(|reply| reply.response.status());
        if route.is_resource() && status.is_some_and(|status| ends_record(&method, status)) {
            self.store.note_etag(principal, &route, None).await;
        } else if let Some(etag) = &etag {
            // This failure moves the stamps, but the retry has the same body and needs the same guard.
            self.store.hold_etag(principal, &route, etag, GUARD_WINDOW).await;
        }
        if status.is_some_and(|status| status.is_success()) {
            self.note_accepted(principal, &method, &route, body).await;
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
    async fn is_scale_set_deleting(&self, principal: Principal, call: &Call, next: &Stack) -> bool {
        let is_update = [Method::PUT, Method::PATCH].contains(&call.method) && call.route.is(SCALE_SET);
        let Some(owner) = call.route.own_tracked().filter(|_| is_update) else { return false };
        if self.tombstones.state(principal, owner) != Some(TombstoneState::Deleting)
            && !self.store.is_noted_deleting(Key(principal, owner.id)).await
        {
            return false;
        }
        let query = Query::parse(call.target.query().unwrap_or_default());
        let target = format!("{}?api-version={}", call.target.path(), query.api_version().unwrap_or_default());
        let Some(mut check) = call.get(&target) else { return false };
        check.headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        check.is_urgent = true;
        let Ok(reply) = next.run(check).await else { return false };
        reply.response.status() == StatusCode::OK
            && reply.served.is_some()
            && self.tombstones.state(principal, owner) == Some(TombstoneState::Deleting)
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

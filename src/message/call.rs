//! A request on its way down the stack.

use std::{net::IpAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Method, header, uri::PathAndQuery};
use tokio::time::Instant;

use super::{Fetch, Party, Token};
use crate::{
    ClientFamily, Origin,
    arm::{claims::Principal, route::Route},
};

#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) method: Method,
    /// The path and query that ARM gets.
    pub(crate) target: PathAndQuery,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    pub(crate) route: Arc<Route>,
    /// The request that a call of the proxy's own is billed to.
    pub(crate) cause: Option<Arc<Route>>,
    pub(crate) client: ClientFamily,
    /// Where the request came from, if over a network.
    pub(crate) peer: Option<IpAddr>,
    /// The caller's bearer token, proven or not. Set by `identify`.
    pub(crate) token: Option<Arc<Token>>,
    /// Ages and deadlines count from here.
    pub(crate) arrived: Instant,
    /// How the caller addressed the proxy, for `links`.
    pub(crate) addressed: Addressed,
    /// A cap on the age of the answer, beside the TTL. Zero asks for a fetch that has yet to leave.
    pub(crate) max_age: Duration,
    /// Set by `lookup` when the answer is for the cache.
    pub(crate) fetch: Option<Arc<Fetch>>,
    /// Lets a read use the quota reserve: it follows a write, continues a list, or stands for many members.
    pub(crate) is_urgent: bool,
}

/// A request's own authority, checked only if a link has to be rewritten.
#[derive(Clone, Default)]
pub(crate) enum Addressed {
    Authority(http::uri::Authority),
    Host(http::HeaderValue),
    #[default]
    Nowhere,
}

impl Addressed {
    pub(crate) fn origin(&self, scheme: &str) -> Option<Origin> {
        let authority = match self {
            Self::Authority(authority) => authority.as_str(),
            Self::Host(host) => host.to_str().ok()?,
            Self::Nowhere => return None,
        };
        format!("{scheme}://{authority}").parse().ok()
    }
}

impl Call {
    /// A call that has just arrived, with no headers and no body.
    pub(crate) fn new(method: Method, target: PathAndQuery, route: Arc<Route>) -> Self {
        Self {
            method,
            target,
            headers: HeaderMap::new(),
            body: Bytes::new(),
            route,
            cause: None,
            client: ClientFamily::Other,
            peer: None,
            token: None,
            arrived: Instant::now(),
            addressed: Addressed::Nowhere,
            max_age: Duration::MAX,
            fetch: None,
            is_urgent: false,
        }
    }

    /// Whether ARM has lately accepted the caller's token.
    pub(crate) fn has_trusted_token(&self) -> bool {
        self.token.as_ref().is_some_and(|token| token.is_trusted(Instant::now()))
    }

    /// Whose share of a bound the call uses.
    pub(crate) fn party(&self) -> Party {
        Party::of(self.token.as_deref(), self.peer)
    }

    /// Whom the token claims to be. Use it only where a false claim gains nothing.
    pub(crate) fn claimed_principal(&self) -> Option<Principal> {
        self.token.as_ref().map(|token| token.principal)
    }

    /// A GET of another URL on behalf of the same caller.
    pub(crate) fn get(&self, target: &str) -> Option<Call> {
        let mut headers = self.headers.clone();
        for name in [
            header::CONTENT_LENGTH,
            header::CONTENT_TYPE,
            header::IF_MATCH,
            header::IF_NONE_MATCH,
            header::ACCEPT_ENCODING,
        ] {
            headers.remove(name);
        }
        let get = Self::new(Method::GET, target.parse().ok()?, Arc::new(Route::new(&Method::GET, target, None)));
        let cause = Some(self.cause.as_ref().unwrap_or(&self.route).clone());
        Some(Self {
            headers,
            cause,
            client: self.client,
            peer: self.peer,
            token: self.token.clone(),
            arrived: self.arrived,
            ..get
        })
    }
}

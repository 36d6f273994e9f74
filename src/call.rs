//! What travels down the stack, and what comes back up.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use bytes::Bytes;
use http::{HeaderMap, Method, Response, header, uri::PathAndQuery};
use tokio::time::Instant;

use crate::{
    ClientFamily, Origin,
    arm::{
        claims::Principal,
        route::{Action, Route},
    },
    body::Body,
    eventual::Eventual,
    failure::Failure,
    outcome::Outcome,
    store::Served,
    token::Token,
};

pub(crate) type Answer = Eventual<Result<Reply, Failure>>;

/// Boxed, since every layer and every future would otherwise copy it.
pub(crate) type Call = Box<Request>;

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) method: Method,
    /// The path and query that ARM gets.
    pub(crate) target: PathAndQuery,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    pub(crate) route: Arc<Route>,
    pub(crate) client: ClientFamily,
    /// The caller's bearer token, proven or not.
    pub(crate) token: Option<Arc<Token>>,
    pub(crate) arrived: Instant,
    /// How the caller addressed the proxy; only `links` needs it, and takes it.
    pub(crate) addressed: Addressed,
    /// Set when the answer is for the cache.
    pub(crate) fill: Option<Arc<dyn Fill>>,
    /// Lets a read use the quota reserve: it follows a write, or continues a list.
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

/// The cache's side of a fetch, as `upstream` sees it.
pub(crate) trait Fill: Send + Sync {
    /// Called right before each attempt leaves, so that time spent waiting for quota does not age the answer.
    fn depart(self: Arc<Self>) -> Eventual<()>;

    /// The last attempt is void and another may follow, which later readers can still share.
    fn turn_back(&self) {}

    /// Asks to hold `bytes` more of the answer in memory. After a refusal it is streamed.
    fn reserve(&self, bytes: usize) -> bool;

    /// Asks to fetch one more page of a list. After a refusal the list is abandoned.
    fn turn_page(&self) -> bool {
        true
    }
}

impl Request {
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
        Some(Box::new(Self {
            method: Method::GET,
            target: target.parse().ok()?,
            headers,
            body: Bytes::new(),
            route: Arc::new(Route::new(&Method::GET, target, None)),
            token: self.token.clone(),
            addressed: Addressed::Nowhere,
            fill: None,
            is_urgent: false,
            ..*self
        }))
    }
}

/// Boxed for the same reason as a [`Call`].
pub(crate) struct Reply(Box<ReplyFields>);

pub(crate) struct ReplyFields {
    pub(crate) response: Response<Body>,
    pub(crate) outcome: Outcome,
    /// Set when the body is a stored answer or a part of one. Such a body holds no links.
    pub(crate) served: Option<Served>,
    /// How many of ARM's pages make up the body, if it was read to its end for the cache.
    pub(crate) pages: Option<u32>,
}

impl Reply {
    pub(crate) fn new(response: Response<Body>, outcome: Outcome) -> Self {
        Self::of_stored(response, outcome, None)
    }

    #[inline]
    pub(crate) fn of_stored(response: Response<Body>, outcome: Outcome, served: Option<Served>) -> Self {
        Self(Box::new(ReplyFields { response, outcome, served, pages: None }))
    }

    pub(crate) fn into_response(self) -> Response<Body> {
        self.0.response
    }

    pub(crate) fn from_arm(response: Response<Body>, route: &Route) -> Self {
        Self::new(
            response,
            match route.action {
                Action::Read(_) | Action::Forward => Outcome::Bypass,
                Action::Poll(_) => Outcome::Poll,
                Action::Write(_) => Outcome::Write,
            },
        )
    }
}

impl Deref for Reply {
    type Target = ReplyFields;

    fn deref(&self) -> &ReplyFields {
        &self.0
    }
}

impl DerefMut for Reply {
    fn deref_mut(&mut self) -> &mut ReplyFields {
        &mut self.0
    }
}

impl From<Failure> for Reply {
    fn from(failure: Failure) -> Self {
        let outcome = match failure {
            Failure::Throttled { .. } => Outcome::Throttled,
            Failure::ScaleSetDeleting => Outcome::RefusedWrite,
            _ => Outcome::Error,
        };
        Self::new(failure.to_response(), outcome)
    }
}

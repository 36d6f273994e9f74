//! The entrance: checks a request against the limits, and turns it into a [`Call`].

use std::{
    convert::Infallible,
    future::ready,
    net::IpAddr,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Method, Request, header, request::Parts, uri::PathAndQuery};
use http_body_util::BodyExt;
use quick_cache::{Weighter, sync::Cache};
use tokio::time::timeout;
use tower::{Layer, Service, ServiceExt, layer::layer_fn};

use super::identify::Tokens;
use crate::{
    ClientFamily, Config,
    arm::{
        operation,
        route::{Action, Route},
    },
    config::{Limits, TtlConfig},
    message::{Addressed, Budget, Call, Failure, Inner, Party, Reply, body},
};

/// All request bodies together may hold as much as this many of the largest.
const LARGEST_BODIES: u64 = 8;
const MAX_USER_AGENTS: usize = 256;
const LONGEST_USER_AGENT: usize = 512;

#[derive(Clone)]
pub(crate) struct Classify<S> {
    classifier: Arc<Classifier>,
    /// Where the requests to this clone come from.
    pub(crate) peer: Option<IpAddr>,
    inner: S,
}

/// How a request ended, and what it was.
pub(crate) struct Classified {
    /// `None` for a request that was refused before it became a call.
    pub(crate) route: Option<Arc<Route>>,
    pub(crate) client: ClientFamily,
    pub(crate) result: Result<Reply, Failure>,
}

struct Classifier {
    limits: Limits,
    ttl: TtlConfig,
    /// What this process adds to `Via`.
    via: HeaderValue,
    /// Cacheable GETs by their raw target, so that a hit parses nothing.
    routes: Cache<String, Arc<Route>, RouteWeight>,
    clients: Cache<Vec<u8>, ClientFamily>,
    bodies: Budget,
    tokens: Tokens,
}

#[derive(Clone)]
struct RouteWeight;

impl Weighter<String, Arc<Route>> for RouteWeight {
    fn weight(&self, target: &String, route: &Arc<Route>) -> u64 {
        (target.len() + route.weight() + 128) as u64
    }
}

impl<S> Classify<S> {
    pub(crate) fn layer(config: &Config, via: HeaderValue, tokens: Tokens) -> impl Layer<S, Service = Self> + use<S> {
        let route_bytes = config.cache.route_bytes();
        let classifier = Arc::new(Classifier {
            limits: config.limits.clone(),
            ttl: config.ttl.clone(),
            via,
            routes: Cache::with_weighter((route_bytes / 1024) as usize, route_bytes, RouteWeight),
            clients: Cache::new(MAX_USER_AGENTS),
            bodies: Budget::new(config.limits.request_body.as_u64().saturating_mul(LARGEST_BODIES)),
            tokens,
        });
        layer_fn(move |inner| Self { classifier: classifier.clone(), peer: None, inner })
    }
}

impl<S: Inner, B: http_body::Body<Data = Bytes> + Send + 'static> Service<Request<B>> for Classify<S> {
    type Response = Classified;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Classified, Infallible>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        // No layer fails to get ready: each refuses a call when it is made.
        self.inner.poll_ready(context).map(|_| Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (head, body) = request.into_parts();
        let call = match self.classifier.head(head) {
            Ok(call) => Call { peer: self.peer, ..call },
            Err(failure) => {
                return Box::pin(ready(Ok(Classified {
                    route: None,
                    client: ClientFamily::Other,
                    result: Err(failure),
                })));
            }
        };
        let (route, client) = (Some(call.route.clone()), call.client);
        if body.is_end_stream() {
            return Box::pin(self.inner.call(call).map(move |result| Ok(Classified { route, client, result })));
        }
        let (classifier, inner) = (self.classifier.clone(), self.inner.clone());
        let answer = async move { inner.oneshot(classifier.with_body(call, body).await?).await };
        Box::pin(answer.map(move |result| Ok(Classified { route, client, result })))
    }
}

impl Classifier {
    fn head(&self, head: Parts) -> Result<Call, Failure> {
        let Parts { method, uri, headers, mut extensions, .. } = head;
        // The server's refusal of the whole connection.
        if let Some(refusal) = extensions.remove() {
            return Err(refusal);
        }
        let uri = uri.into_parts();
        let mut target = uri.path_and_query.filter(|target| target.as_str().starts_with('/')).ok_or_else(not_a_path)?;
        if target.as_str().len() as u64 > self.limits.url.as_u64() {
            return Err(Failure::UrlTooLong(self.limits.url));
        }
        let (mut size, mut client, mut addressed) = (0, ClientFamily::Other, uri.authority.map(Addressed::Authority));
        for (name, value) in &headers {
            size += name.as_str().len() + value.len();
            if name == header::USER_AGENT {
                client = self.client(value.as_bytes());
            } else if name == header::HOST && addressed.is_none() {
                addressed = Some(Addressed::Host(value.clone()));
            } else if name == header::VIA && memchr::memmem::find(value.as_bytes(), self.via.as_bytes()).is_some() {
                return Err(Failure::Loop);
            }
        }
        if size as u64 > self.limits.headers.as_u64() {
            return Err(Failure::HeadersTooLarge(self.limits.headers));
        }
        let route = self.route(&method, &mut target)?;
        Ok(Call { headers, client, addressed: addressed.unwrap_or_default(), ..Call::new(method, target, route) })
    }

    fn route(&self, method: &Method, target: &mut PathAndQuery) -> Result<Arc<Route>, Failure> {
        if method == Method::GET
            && let Some(route) = self.routes.get(target.as_str())
        {
            return Ok(route);
        }
        let route = Arc::new(route_of(method, target, &self.ttl)?);
        if method == Method::GET && !route.continues_a_list && !matches!(route.action, Action::Poll(_)) {
            self.routes.insert(target.as_str().to_owned(), route.clone());
        }
        Ok(route)
    }

    fn client(&self, user_agent: &[u8]) -> ClientFamily {
        let user_agent = user_agent.get(..LONGEST_USER_AGENT).unwrap_or(user_agent);
        self.clients.get(user_agent).unwrap_or_else(|| {
            let client = ClientFamily::of(user_agent);
            self.clients.insert(user_agent.to_vec(), client);
            client
        })
    }

    /// Reads the body whole, so that ARM never gets half of a write.
    async fn with_body(&self, mut call: Call, body: impl http_body::Body<Data = Bytes>) -> Result<Call, Failure> {
        let limit = self.limits.request_body;
        let party = Party::of(self.tokens.find(&call.headers).as_deref(), call.peer);
        let (mut bytes, mut memory) = (Vec::new(), self.bodies.reservation_for(party));
        let read = async move {
            let mut body = std::pin::pin!(body.map_err(|_| Failure::BadRequest("its body was cut off".into())));
            if http_body::Body::size_hint(&body).lower() > limit.as_u64() {
                return Err(Failure::BodyTooLarge(limit));
            }
            while let Some(frame) = body.frame().await {
                let chunk = frame?.into_data().unwrap_or_default();
                let length = bytes.len() + chunk.len();
                if length as u64 > limit.as_u64() {
                    return Err(Failure::BodyTooLarge(limit));
                }
                if !memory.grow_to(length) {
                    return Err(Failure::Overloaded("request bodies in memory"));
                }
                bytes.extend_from_slice(&chunk);
            }
            if let Action::Write(_) = call.route.action {
                let mut route = route_of(&call.method, &mut call.target.clone(), &self.ttl)?;
                route.read_body(&bytes);
                call.route = Arc::new(route);
            }
            call.body = body::keeping(bytes, memory);
            Ok(call)
        };
        timeout(self.limits.request_timeout, read).await.unwrap_or(Err(Failure::SlowRequest))
    }
}

/// Takes any poll tag off `target`.
pub(super) fn route_of(method: &Method, target: &mut PathAndQuery, ttl: &TtlConfig) -> Result<Route, Failure> {
    let (untagged, tag) = operation::untag(target.as_str()).unzip();
    if let Some(untagged) = untagged {
        *target = untagged.parse().map_err(|_| not_a_path())?;
    }
    Ok(Route::with_extra_types(method, target.as_str(), tag, |name| ttl.extra_types.get(name).map(|ttl| **ttl)))
}

fn not_a_path() -> Failure {
    Failure::BadRequest("its target is not a path; for HTTPS_PROXY, use the port of `connect_listen`".into())
}

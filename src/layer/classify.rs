//! The entrance: checks a request against the limits, and turns it into a [`Call`].

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, header, request::Parts, uri::PathAndQuery};
use http_body_util::BodyExt;
use quick_cache::{Weighter, sync::Cache};
use tokio::time::{Instant, timeout};

use crate::{
    ClientFamily, Config,
    arm::{
        operation,
        route::{Action, Route},
    },
    budget::{Budget, Reservation},
    call::{self, Addressed, Call},
    config::Limits,
    eventual::Eventual,
    failure::Failure,
};

/// All request bodies together may hold as much as this many of the largest.
const LARGEST_BODIES: u64 = 16;
const MAX_USER_AGENTS: usize = 256;
const LONGEST_USER_AGENT: usize = 512;

pub(crate) struct Classify {
    limits: Limits,
    /// What this process adds to `Via`.
    via: HeaderValue,
    /// Cacheable GETs by their raw target, so that a hit parses nothing.
    routes: Cache<String, Arc<Route>, RouteWeight>,
    clients: Cache<Vec<u8>, ClientFamily>,
    bodies: Budget,
}

#[derive(Clone)]
struct RouteWeight;

impl Weighter<String, Arc<Route>> for RouteWeight {
    fn weight(&self, target: &String, route: &Arc<Route>) -> u64 {
        (target.len() + route.weight() + 128) as u64
    }
}

impl Classify {
    pub(crate) fn new(config: &Config, via: HeaderValue) -> Self {
        let route_bytes = config.cache.route_bytes();
        Self {
            limits: config.limits.clone(),
            via,
            routes: Cache::with_weighter((route_bytes / 1024) as usize, route_bytes, RouteWeight),
            clients: Cache::new(MAX_USER_AGENTS),
            bodies: Budget::new(config.limits.request_body.as_u64().saturating_mul(LARGEST_BODIES)),
        }
    }

    #[inline]
    pub(crate) fn call<B>(&self, request: Request<B>) -> Eventual<Result<Call, Failure>>
    where
        B: http_body::Body<Data = Bytes> + Send + 'static,
    {
        let (head, body) = request.into_parts();
        match self.head(head) {
            Ok(call) if !body.is_end_stream() => self.with_body(call, body),
            call => Eventual::Now(call),
        }
    }

    fn head(&self, head: Parts) -> Result<Call, Failure> {
        let Parts { method, uri, headers, .. } = head;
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
        Ok(Box::new(call::Request {
            route: self.route(&method, &mut target)?,
            method,
            target,
            headers,
            body: Bytes::new(),
            client,
            token: None,
            arrived: Instant::now(),
            addressed: addressed.unwrap_or_default(),
            fill: None,
            is_urgent: false,
        }))
    }

    /// Takes any poll tag off `target`.
    fn route(&self, method: &Method, target: &mut PathAndQuery) -> Result<Arc<Route>, Failure> {
        if method == Method::GET
            && let Some(route) = self.routes.get(target.as_str())
        {
            return Ok(route);
        }
        if let Some((untagged, effect)) = operation::untag(target.as_str()) {
            *target = untagged.parse().map_err(|_| not_a_path())?;
            return Ok(Arc::new(Route::new(method, &untagged, Some(effect))));
        }
        let route = Arc::new(Route::new(method, target.as_str(), None));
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
    fn with_body<B>(&self, mut call: Call, body: B) -> Eventual<Result<Call, Failure>>
    where
        B: http_body::Body<Data = Bytes> + Send + 'static,
    {
        let (limit, patience) = (self.limits.request_body, self.limits.request_timeout);
        let mut held = HeldBody { bytes: Vec::new(), reservation: self.bodies.reservation() };
        let read = async move {
            let mut body = std::pin::pin!(body.map_err(|_| Failure::BadRequest("its body was cut off".into())));
            if http_body::Body::size_hint(&body).lower() > limit.as_u64() {
                return Err(Failure::BodyTooLarge(limit));
            }
            while let Some(frame) = body.frame().await {
                let chunk = frame?.into_data().unwrap_or_default();
                let length = held.bytes.len() + chunk.len();
                if length as u64 > limit.as_u64() {
                    return Err(Failure::BodyTooLarge(limit));
                }
                if !held.reservation.grow_to(length) {
                    return Err(Failure::Overloaded("request bodies in memory"));
                }
                held.bytes.extend_from_slice(&chunk);
            }
            if let Some(Route { action: Action::Write(effect), .. }) = Arc::get_mut(&mut call.route) {
                effect.widen_by_body(&held.bytes);
            }
            call.body = Bytes::from_owner(held);
            Ok(call)
        };
        Eventual::later(async move { timeout(patience, read).await.unwrap_or(Err(Failure::SlowRequest)) })
    }
}

struct HeldBody {
    bytes: Vec<u8>,
    reservation: Reservation,
}

impl AsRef<[u8]> for HeldBody {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn not_a_path() -> Failure {
    Failure::BadRequest("its target is not a path; for HTTPS_PROXY, use the port of `connect_listen`".into())
}

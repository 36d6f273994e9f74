//! A client of a proxy, or of the simulator, in the same process.

use std::pin::Pin;

use arm_simulator::Simulator;
use armcache::{Body, Proxy};
use bytes::Bytes;
use http::{HeaderMap, Method, Request, StatusCode};
use http_body_util::{BodyExt, Full};
use serde_json::Value;

/// How a [`Caller`] addresses the proxy, and so where links lead.
pub const PROXY_ORIGIN: &str = "https://proxy.test";

/// Sends requests with a fixed set of headers.
#[derive(Clone)]
pub struct Caller {
    server: Server,
    headers: HeaderMap,
}

#[derive(Clone)]
enum Server {
    Proxy(Box<Proxy>),
    Arm(Simulator),
}

/// A whole response.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Caller {
    /// A caller with no token.
    pub fn anonymous(proxy: &Proxy) -> Self {
        Self { server: Server::Proxy(proxy.clone().into()), headers: HeaderMap::new() }.with("host", "proxy.test")
    }

    /// A caller with a bearer token.
    pub fn new(proxy: &Proxy, token: &str) -> Self {
        Self::anonymous(proxy).with("authorization", &format!("Bearer {token}"))
    }

    /// A caller that goes round the proxy.
    pub fn direct(arm: &Simulator, token: &str) -> Self {
        let caller = Self { server: Server::Arm(arm.clone()), headers: HeaderMap::new() };
        caller.with("authorization", &format!("Bearer {token}"))
    }

    /// The same caller with one header set.
    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut caller = self.clone();
        caller.headers.insert(name, value.parse().unwrap());
        caller
    }

    /// `url` is a path and query, or a link that leads to the proxy.
    pub async fn send(&self, method: Method, url: &str, body: impl Into<Bytes>) -> Reply {
        self.try_send(method, url, body).await.expect("the connection broke")
    }

    /// `None` if the connection breaks.
    pub async fn try_send(&self, method: Method, url: &str, body: impl Into<Bytes>) -> Option<Reply> {
        let origin = if let Server::Arm(arm) = &self.server { &arm.origin() } else { PROXY_ORIGIN };
        let target = url.strip_prefix(origin).unwrap_or(url);
        assert!(target.starts_with('/'), "{url} leads away from {origin}");
        let mut request = Request::builder().method(method).uri(target).body(body.into()).unwrap();
        *request.headers_mut() = self.headers.clone();
        let (head, body) = match &self.server {
            Server::Proxy(proxy) => {
                let (head, body) = proxy.handle(request.map(Full::new)).await.into_parts();
                (head, read(body).await?)
            }
            Server::Arm(arm) => {
                let (head, body) = arm.handle(request).await.ok()?.into_parts();
                (head, body.collect().await.ok()?.to_bytes())
            }
        };
        Some(Reply { status: head.status, headers: head.headers, body })
    }

    /// Sends a GET.
    pub async fn get(&self, url: &str) -> Reply {
        self.send(Method::GET, url, "").await
    }

    /// Sends a PUT.
    pub async fn put(&self, url: &str, body: &Value) -> Reply {
        self.with("content-type", "application/json").send(Method::PUT, url, body.to_string()).await
    }

    /// Sends a POST.
    pub async fn post(&self, url: &str, body: &Value) -> Reply {
        self.with("content-type", "application/json").send(Method::POST, url, body.to_string()).await
    }

    /// Sends a DELETE.
    pub async fn delete(&self, url: &str) -> Reply {
        self.send(Method::DELETE, url, "").await
    }
}

/// Boxed, since rustc cannot otherwise see that a caller's future is `Send`.
fn read(body: Body) -> Pin<Box<dyn Future<Output = Option<Bytes>> + Send>> {
    let collected: Pin<Box<dyn Future<Output = _> + Send>> = Box::pin(body.collect());
    Box::pin(async { Some(collected.await.ok()?.to_bytes()) })
}

impl Reply {
    /// The body, parsed.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// A header's first value.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// `Cache-Status` less the cache's name and a miss's cause, such as `hit; detail=member`.
    pub fn cache_status(&self) -> &str {
        let status = self.header("cache-status").and_then(|status| status.strip_prefix("armcache; ")).unwrap();
        status.split_once("; cause=").map_or(status, |(status, _)| status)
    }

    /// The cause that `Cache-Status` gives for a miss.
    pub fn miss_cause(&self) -> Option<&str> {
        Some(self.header("cache-status")?.split_once("; cause=")?.1)
    }

    /// Whether the answer came from what was stored.
    pub fn is_hit(&self) -> bool {
        self.cache_status().starts_with("hit")
    }
}

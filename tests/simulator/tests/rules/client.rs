//! A caller of the simulator, in process.

use arm_simulator::{Config, Role, Simulator};
use http::{HeaderMap, Request};
use http_body_util::BodyExt;
use serde_json::Value;

pub(crate) struct Client {
    pub(crate) arm: Simulator,
    pub(crate) token: String,
}

pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) size: usize,
    pub(crate) body: Value,
}

impl Answer {
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    pub(crate) fn error(&self) -> (u16, &str) {
        (self.status, self.body["error"]["code"].as_str().unwrap_or_default())
    }
}

impl Client {
    pub(crate) fn new(config: Config) -> Self {
        let arm = Simulator::new(config);
        Self { token: arm.token("tester", Role::Contributor), arm }
    }

    pub(crate) fn with_token(&self, token: String) -> Self {
        Self { arm: self.arm.clone(), token }
    }

    pub(crate) fn request(&self, method: &str, url: &str, body: &Value) -> Request<bytes::Bytes> {
        let separator = if url.contains('?') { '&' } else { '?' };
        let url = if url.contains("api-version") {
            url.to_owned()
        } else {
            format!("{url}{separator}api-version=2024-11-01")
        };
        let request =
            Request::builder().method(method).uri(url).header("authorization", format!("Bearer {}", self.token));
        request.body(body.to_string().into()).unwrap()
    }

    pub(crate) async fn exchange(&self, request: Request<bytes::Bytes>) -> std::io::Result<Answer> {
        let (head, body) = self.arm.handle(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        let json = if body.is_empty() { Value::Null } else { serde_json::from_slice(&body)? };
        Ok(Answer { status: head.status.as_u16(), headers: head.headers, size: body.len(), body: json })
    }

    pub(crate) async fn send(&self, method: &str, url: &str, body: Value) -> Answer {
        self.exchange(self.request(method, url, &body)).await.unwrap()
    }

    pub(crate) async fn get(&self, url: &str) -> Answer {
        self.send("GET", url, Value::Null).await
    }

    /// The items of all pages.
    pub(crate) async fn list(&self, url: &str) -> Vec<Value> {
        let (mut items, mut next) = (Vec::new(), Some(url.to_owned()));
        while let Some(url) = next {
            let page = self.get(&url).await.body;
            items.extend_from_slice(page["value"].as_array().unwrap());
            next = page["nextLink"].as_str().map(str::to_owned);
        }
        items
    }
}

pub(crate) async fn outlast_operations() {
    tokio::time::sleep(Config::default().operation_duration).await;
}

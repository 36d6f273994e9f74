//! A client of a running proxy, for the commands that call one.

use std::{path::Path, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use tower::BoxError;

use crate::{Config, Origin, message::failure::causes, upstream::tls::client_config};

/// Where commands find the caller's token. Never a flag: other users can read those.
pub(super) const TOKEN_VARIABLE: &str = "ARMCACHE_TOKEN";

const TIMEOUT: Duration = Duration::from_secs(60);
const LARGEST_ANSWER: usize = 256 << 20;

pub(super) struct Remote {
    pub(super) origin: Origin,
    client: Client<HttpsConnector<HttpConnector>, Empty<Bytes>>,
    /// Sent with every request.
    pub(super) headers: HeaderMap,
}

impl Remote {
    /// Trusts the system's roots, and `ca` or else the CA of a proxy with default settings on this machine.
    pub(super) fn new(origin: Origin, ca: Option<&Path>) -> Result<Self, BoxError> {
        let local = Config { state_dir: std::env::var_os("ARMCACHE_STATE_DIR").map(Into::into), ..Config::default() };
        let own = local.ca_file().ok().filter(|file| file.exists());
        let tls = client_config(&origin, ca.or(own.as_deref()))?;
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_all_versions().build();
        let headers = HeaderMap::from_iter([(header::USER_AGENT, HeaderValue::from_static("armcache"))]);
        Ok(Self { origin, client: Client::builder(TokioExecutor::new()).build(connector), headers })
    }

    /// GETs a path and query. An error names every cause.
    pub(super) async fn get(&self, target: &str, token: Option<&HeaderValue>) -> Result<Response<Bytes>, BoxError> {
        if token.is_some() && !self.origin.is_tls() && !self.origin.is_loopback() {
            return Err(format!("{}: will not send a token in clear beyond loopback", self.origin).into());
        }
        let mut request = Request::get(format!("{}{target}", self.origin)).body(Empty::new())?;
        *request.headers_mut() = self.headers.clone();
        request.headers_mut().extend(token.map(|token| (header::AUTHORIZATION, token.clone())));
        let exchange = async {
            let (head, body) = self.client.request(request).await?.into_parts();
            Ok::<_, BoxError>(Response::from_parts(
                head,
                Limited::new(body, LARGEST_ANSWER).collect().await?.to_bytes(),
            ))
        };
        let answer = tokio::time::timeout(TIMEOUT, exchange).await.unwrap_or_else(|_| Err("no answer in time".into()));
        answer.map_err(|error| format!("{}: {}", self.origin, causes(&*error)).into())
    }
}

/// The `Authorization` header for the token in a variable, pasted with or without `Bearer` and quotes.
pub(super) fn authorization(variable: &str) -> Result<Option<HeaderValue>, BoxError> {
    let text = std::env::var(variable).unwrap_or_default();
    let Some(token) = text.trim().trim_matches('"').split_whitespace().next_back() else { return Ok(None) };
    let mut value =
        HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| format!("{variable} is not a token"))?;
    value.set_sensitive(true);
    Ok(Some(value))
}

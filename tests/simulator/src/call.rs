//! A request, parsed once.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use http::{Method, Request};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{path::Path, reply::Reply};

/// What a request to ARM is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallKind {
    /// A GET of one resource or of its instance view.
    Member,
    /// A GET of one page of a list.
    List,
    /// A PUT, PATCH, POST or DELETE.
    Write,
    /// A GET of an operation.
    Poll,
    /// A GET of `/metadata/endpoints`.
    Metadata,
    /// A POST to `/batch`, or a GET of its result. Each part is a call of its own too.
    Batch,
}

pub(crate) struct Call {
    pub(crate) request: Request<Bytes>,
    pub(crate) path: Path,
    pub(crate) kind: CallKind,
    pub(crate) query: Vec<(String, String)>,
}

impl Call {
    pub(crate) fn new(request: Request<Bytes>) -> Self {
        let uri = request.uri();
        let path = Path::new(&percent_encoding::percent_decode_str(uri.path()).decode_utf8_lossy());
        let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let kind = if path.segment(0) == "batch" {
            CallKind::Batch
        } else if !matches!(*request.method(), Method::GET | Method::HEAD) {
            CallKind::Write
        } else if path.key == "/metadata/endpoints" {
            CallKind::Metadata
        } else if path.is_member()
            && ["/operations", "/operationresults", "/diskoperations"].iter().any(|end| path.kind.ends_with(end))
        {
            CallKind::Poll
        } else if path.is_member() || path.kind.ends_with("/instanceview") {
            CallKind::Member
        } else {
            CallKind::List
        };
        Self { request, path, kind, query }
    }

    pub(crate) fn method(&self) -> &Method {
        self.request.method()
    }

    pub(crate) fn url(&self) -> &str {
        self.request.uri().path_and_query().map_or("/", |url| url.as_str())
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.request.headers().get(name)?.to_str().ok()
    }

    pub(crate) fn parameter(&self, name: &str) -> Option<&str> {
        let (_, value) = self.query.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
        Some(value)
    }

    /// Whether the call's api-version is a date before this one.
    pub(crate) fn predates(&self, version: &str) -> bool {
        self.parameter("api-version").is_some_and(|own| ("2000"..version).contains(&own))
    }

    /// The JSON body. A missing one reads as `{}`.
    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T, Reply> {
        let body = self.request.body();
        serde_json::from_slice(if body.is_empty() { b"{}" } else { body })
            .map_err(|error| Reply::invalid_content(&error.to_string()))
    }

    /// Where in its list this request reads. `None` for a skip token that was never issued.
    pub(crate) fn cursor(&self) -> Option<Cursor> {
        match self.parameter("$skipToken") {
            None => Some(Cursor { page: 1, after: String::new() }),
            Some(token) => serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok(),
        }
    }
}

/// What a skip token holds. Each page reads the state of its own moment, as ARM's do.
#[derive(Serialize, Deserialize)]
pub(crate) struct Cursor {
    pub(crate) page: u32,
    pub(crate) after: String,
}

impl Cursor {
    pub(crate) fn token(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!(self).to_string())
    }
}

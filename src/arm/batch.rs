//! `POST /batch`, which carries many requests in one. ARM does not document it.

use std::{borrow::Cow, collections::BTreeMap};

use http::{HeaderMap, Method, StatusCode};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::value::{RawValue, to_raw_value};

use super::{
    effect::Effect,
    operation,
    route::{Action, Route},
};

/// Any other field, or another spelling of one, could change what ARM does.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Batch<'a> {
    #[serde(borrow)]
    pub(crate) requests: Vec<Part<'a>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Part<'a> {
    #[serde(borrow)]
    http_method: Cow<'a, str>,
    #[serde(borrow, alias = "relativeUrl")]
    pub(crate) url: Cow<'a, str>,
    pub(crate) name: Option<String>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    /// The portal's own telemetry.
    #[serde(rename = "requestHeaderDetails")]
    _details: Option<IgnoredAny>,
}

impl<'a> Batch<'a> {
    pub(crate) fn parse(body: &'a [u8]) -> Option<Self> {
        // serde would also fill the fields from an array.
        body.trim_ascii_start().starts_with(b"{").then(|| serde_json::from_slice(body).ok())?
    }

    /// What the batch in `body` may change.
    pub(crate) fn effect(body: &'a [u8]) -> Effect {
        Self::parse(body).map_or(Effect::Everything, |batch| Effect::of_all(batch.requests.iter().map(Part::effect)))
    }
}

impl Part<'_> {
    fn method(&self) -> Option<Method> {
        self.http_method.to_ascii_uppercase().parse().ok()
    }

    pub(crate) fn is_plain_get(&self) -> bool {
        self.method() == Some(Method::GET) && self.content.is_none()
    }

    /// The path and query, whatever host the URL names.
    pub(crate) fn target(&self) -> &str {
        match self.url.split_once("//") {
            Some((scheme, rest)) if scheme.ends_with(':') && !scheme.contains(['/', '?']) => {
                &rest[rest.find(['/', '?']).unwrap_or(rest.len())..]
            }
            _ => &self.url,
        }
    }

    /// A poll counts as if its operation had ended, since nobody reads the answers of a forwarded batch.
    fn effect(&self) -> Effect {
        let Some(method) = self.method() else { return Effect::Everything };
        let tag = operation::untag(self.target()).map(|(_, effect)| effect);
        match Route::new(&method, self.target(), tag).action {
            Action::Read(_) | Action::Forward => Effect::Nothing,
            Action::Poll(effect) => effect,
            Action::Write(mut effect) => {
                effect.widen_by_body(self.content.map_or("", RawValue::get).as_bytes());
                effect
            }
        }
    }
}

/// One item of `responses`, as JSON.
pub(crate) fn answer_to_part(
    name: Option<&str>,
    status: StatusCode,
    headers: &HeaderMap,
    body: &[u8],
) -> serde_json::Result<Vec<u8>> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Answer<'a> {
        #[serde(skip_serializing_if = "Option::is_none")]
        name: Option<&'a str>,
        http_status_code: u16,
        headers: BTreeMap<String, String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        content: Option<&'a RawValue>,
        content_length: usize,
    }
    let text;
    let content = match serde_json::from_slice(body) {
        Ok(json) => Some(json),
        Err(_) if body.is_empty() => None,
        Err(_) => {
            text = to_raw_value(&String::from_utf8_lossy(body))?;
            Some(&*text)
        }
    };
    let joined =
        |name| headers.get_all(name).iter().filter_map(|value| value.to_str().ok()).collect::<Vec<_>>().join(",");
    let headers = headers.keys().map(|name| (spelling(name.as_str()), joined(name))).collect();
    serde_json::to_vec(&Answer {
        name,
        http_status_code: status.as_u16(),
        headers,
        content,
        content_length: body.len(),
    })
}

/// A header's name as ARM spells it. As a key in JSON, its letter case matters.
fn spelling(name: &str) -> String {
    let capitalised = |word: &str| match word {
        "etag" => "ETag".to_owned(),
        "asyncoperation" => "AsyncOperation".to_owned(),
        _ => word.split_at_checked(1).map(|(first, rest)| first.to_ascii_uppercase() + rest).unwrap_or_default(),
    };
    if name.starts_with("x-ms-") {
        name.to_owned()
    } else {
        name.split('-').map(capitalised).collect::<Vec<_>>().join("-")
    }
}

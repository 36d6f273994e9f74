//! What a bearer token says about itself. None of it counts until ARM has accepted the token.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::Deserialize;
use serde_json::Value;

use super::digest::Digest;

/// Who ARM answers. Principals share nothing, because ARM filters lists by role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Principal(pub(crate) Digest);

impl Principal {
    /// Owns the answers that need no token.
    pub(crate) const ANONYMOUS: Self = Self(Digest(0));
}

#[derive(Debug, Default, Deserialize)]
pub(crate) struct Claims {
    tid: Option<String>,
    pub(crate) oid: Option<String>,
    appid: Option<String>,
    azp: Option<String>,
    groups: Option<Value>,
    wids: Option<Value>,
    roles: Option<Value>,
    /// Seconds since the Unix epoch.
    pub(crate) exp: Option<f64>,
    /// The resource id of a managed identity.
    pub(crate) xms_mirid: Option<String>,
}

impl Claims {
    /// The claims of a JWT; none for any other token.
    pub(crate) fn of(token: &[u8]) -> Self {
        let mut parts = token.split(|&byte| byte == b'.');
        let (Some(_), Some(payload), Some(_), None) = (parts.next(), parts.next(), parts.next(), parts.next()) else {
            return Self::default();
        };
        let json = BASE64_URL_SAFE_NO_PAD.decode(payload).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }

    pub(crate) fn application(&self) -> Option<&str> {
        self.appid.as_deref().or(self.azp.as_deref())
    }

    /// Whom ARM counts quota against. `None` unless tenant, object and application are all named.
    pub(crate) fn identity(&self) -> Option<Digest> {
        let names = [self.tid.as_deref()?, self.oid.as_deref()?, self.application()?];
        names.iter().all(|name| !name.is_empty()).then(|| Digest::of(&names))
    }

    /// The identity with its groups and roles, in which two of its tokens can differ.
    pub(crate) fn principal(&self) -> Option<Principal> {
        let rights = [&self.groups, &self.wids, &self.roles].map(|claim| {
            let mut claim = claim.clone().unwrap_or_default();
            claim.as_array_mut().into_iter().for_each(|names| names.sort_by_cached_key(Value::to_string));
            claim.to_string()
        });
        Some(Principal(Digest::of(&[self.identity()?.to_string(), rights.join(",")])))
    }
}

/// The token of a `Bearer` authorization header.
pub(crate) fn bearer_token(authorization: &[u8]) -> Option<&[u8]> {
    let (scheme, token) = authorization.split_at_checked("Bearer ".len())?;
    (scheme.eq_ignore_ascii_case(b"Bearer ") && !token.is_empty()).then_some(token)
}

#[cfg(test)]
mod tests;

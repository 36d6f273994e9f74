//! Principals, their roles and their tokens.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_128;

use crate::{
    CallKind, Simulator, TENANT,
    bodies::metadata::AUDIENCE,
    call::Call,
    path::{GROUP_DEPTH, Path},
    random::{filler, guid},
    reply::Reply,
};

const SIGNATURE_LENGTH: usize = 342;

/// What a principal may do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Read and write everything.
    #[default]
    Contributor,
    /// Read everything.
    Reader,
    /// Read and write in these resource groups. Wider lists show only what is in them.
    Groups(Vec<String>),
    /// Sign in, and get 403 for anything in a subscription.
    Nothing,
}

impl Role {
    pub(crate) fn may_read(&self, path: &Path) -> bool {
        match (self, path.group()) {
            (Self::Nothing, _) => path.segment(0) != "subscriptions",
            (Self::Groups(groups), Some(group)) => groups.iter().any(|own| own.eq_ignore_ascii_case(group)),
            _ => true,
        }
    }

    fn allows(&self, call: &Call) -> bool {
        match (self, call.kind) {
            (Self::Contributor, _) => true,
            (Self::Groups(_), CallKind::Write) => {
                call.path.depth >= GROUP_DEPTH && call.path.group().is_some() && self.may_read(&call.path)
            }
            (_, CallKind::Write) => false,
            _ => call.path.depth == 1 || self.may_read(&call.path),
        }
    }
}

/// What kind of token to mint.
#[derive(Clone, Copy, Debug)]
pub struct TokenOptions {
    /// The simulator counts it in tokio's time; the `exp` claim counts it on the wall clock.
    pub lifetime: Duration,
    /// A string with no claims, in place of a JWT.
    pub opaque: bool,
}

impl Default for TokenOptions {
    fn default() -> Self {
        Self { lifetime: Duration::from_secs(24 * 3600), opaque: false }
    }
}

struct Grant {
    principal: String,
    expires: Instant,
    revoked: bool,
}

#[derive(Default)]
pub(crate) struct Directory {
    roles: HashMap<String, Role>,
    /// By a hash of the whole token, so a change to a claim or to the signature makes it unknown.
    grants: HashMap<u128, Grant>,
}

impl Directory {
    pub(crate) fn mint(&mut self, principal: &str, options: TokenOptions) -> String {
        self.roles.entry(principal.to_owned()).or_default();
        let serial = format!("{principal} {}", self.grants.len());
        let token = if options.opaque { filler(&serial, 600) } else { jwt(principal, &serial, options.lifetime) };
        let grant =
            Grant { principal: principal.to_owned(), expires: Instant::now() + options.lifetime, revoked: false };
        self.grants.insert(xxh3_128(token.as_bytes()), grant);
        token
    }

    /// Whom the call's token was issued to, valid or not.
    pub(crate) fn holder(&self, call: &Call) -> Option<String> {
        Some(self.grant(call)?.principal.clone())
    }

    /// The caller's name and role, or ARM's 401 or 403.
    pub(crate) fn admit(&self, call: &Call, login: &str) -> Result<(String, Role), Reply> {
        let (code, reason) = match self.grant(call) {
            None if call.header("authorization").is_none() => {
                ("AuthenticationFailed", "The Authorization header is missing.")
            }
            None => ("InvalidAuthenticationToken", "The access token is invalid."),
            Some(grant) if grant.revoked => ("InvalidAuthenticationToken", "The access token was revoked."),
            Some(grant) if grant.expires <= Instant::now() => {
                ("ExpiredAuthenticationToken", "The access token has expired.")
            }
            Some(Grant { principal, .. }) => {
                let role = &self.roles[principal];
                if role.allows(call) {
                    return Ok((principal.clone(), role.clone()));
                }
                let message = format!(
                    "The client '{}' does not have authorization over scope '{}'.",
                    object_id(principal),
                    call.path.id
                );
                return Err(Reply::gateway_error(403, "AuthorizationFailed", &message));
            }
        };
        let challenge = format!(
            "Bearer authorization_uri=\"{login}/{TENANT}\", error=\"invalid_token\", error_description=\"{reason}\""
        );
        Err(Reply::gateway_error(401, code, reason).with("www-authenticate", challenge))
    }

    fn grant(&self, call: &Call) -> Option<&Grant> {
        let (scheme, token) = call.header("authorization")?.split_once(' ')?;
        self.grants.get(&xxh3_128(token.as_bytes())).filter(|_| scheme.eq_ignore_ascii_case("Bearer"))
    }
}

/// Tokens and roles. A principal is known by a name of your choice, and starts as a contributor.
impl Simulator {
    /// Gives a principal a role, and mints a token for it.
    pub fn token(&self, principal: &str, role: Role) -> String {
        self.set_role(principal, role);
        self.mint(principal, TokenOptions::default())
    }

    /// Mints one more token for a principal. Its earlier ones stay valid.
    pub fn mint(&self, principal: &str, options: TokenOptions) -> String {
        self.lock().directory.mint(principal, options)
    }

    /// Mints a new token for the holder of this one, which stays valid.
    ///
    /// # Panics
    /// If the simulator did not issue the token.
    pub fn rotate(&self, token: &str) -> String {
        let directory = &mut self.lock().directory;
        let principal = directory.grants[&xxh3_128(token.as_bytes())].principal.clone();
        directory.mint(&principal, TokenOptions::default())
    }

    /// Makes a token get 401 from now on.
    pub fn revoke(&self, token: &str) {
        if let Some(grant) = self.lock().directory.grants.get_mut(&xxh3_128(token.as_bytes())) {
            grant.revoked = true;
        }
    }

    /// Changes what all of a principal's tokens may do, at once.
    pub fn set_role(&self, principal: &str, role: Role) {
        self.lock().directory.roles.insert(principal.to_owned(), role);
    }
}

/// A token with the same claims and a wrong signature, which gets 401.
pub fn forge(token: &str) -> String {
    let claims = token.rsplit_once('.').map_or(token, |(claims, _)| claims);
    format!("{claims}.{}", filler(token, SIGNATURE_LENGTH))
}

pub(crate) fn object_id(principal: &str) -> String {
    guid(&format!("object {principal}"))
}

fn jwt(principal: &str, serial: &str, lifetime: Duration) -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let is_client_id = principal.len() == 36 && principal.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
    let header = json!({ "typ": "JWT", "alg": "RS256", "kid": filler("key", 27) });
    let claims = json!({
        "aud": AUDIENCE,
        "iss": format!("https://login.arm.test/{TENANT}/"),
        "iat": now,
        "nbf": now,
        "exp": now + lifetime.as_secs(),
        "tid": TENANT,
        "oid": object_id(principal),
        "sub": object_id(principal),
        "appid": if is_client_id { principal.to_owned() } else { guid(principal) },
        "idtyp": "app",
        "xms_mirid": format!("/subscriptions/s/resourcegroups/g/providers/Microsoft.ManagedIdentity/userAssignedIdentities/{principal}"),
        "uti": filler(serial, 22),
        "aio": filler(principal, 600),
        "ver": "1.0",
    });
    let [header, claims] = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    let signature = BASE64_URL_SAFE_NO_PAD.encode(filler(serial, SIGNATURE_LENGTH * 3 / 4));
    format!("{header}.{claims}.{signature}")
}

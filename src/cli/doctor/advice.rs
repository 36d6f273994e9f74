//! What to fix, by symptom.

use bytes::Bytes;
use http::{Response, StatusCode};
use serde_json::Value;

use super::report::Fault;
use crate::{Origin, cli::remote::TOKEN_VARIABLE};

/// For a call that failed below HTTP. `error` names every cause.
pub(super) fn no_answer(error: &str, origin: &Origin) -> Fault {
    let (host, says) = (origin.host(), |sign| error.contains(sign));
    let fix = if says("not valid for name") {
        format!("add {host} to tls_names and move the old CA away, or serve a tls_cert that names it")
    } else if says("certificate expired") || says("not valid yet") {
        "check the clocks of both machines, and renew tls_cert".into()
    } else if says("invalid peer certificate") {
        "pass --ca with the file on the `ca:` line of `armcache serve`, and give clients the same file".into()
    } else if says("corrupt message") {
        "this port does not speak TLS; use the endpoint that `armcache serve` prints".into()
    } else if says("in clear") {
        format!("use an https:// URL, or unset {TOKEN_VARIABLE}")
    } else if says("dns error") {
        format!("make {host} resolve on this machine")
    } else if says("tcp connect error") || says("no answer in time") {
        "start the proxy, and check its `listen` (loopback by default) and any firewall between".into()
    } else {
        "check that this is the endpoint that `armcache serve` prints".into()
    };
    Fault::new(error, fix)
}

/// The data port answers plain HTTP only to say that it speaks TLS.
pub(super) fn in_right_scheme(answer: Response<Bytes>) -> Result<Response<Bytes>, Fault> {
    match answer.status() == StatusCode::BAD_REQUEST && memchr::memmem::find(answer.body(), b"speaks TLS").is_some() {
        true => Err(Fault::new("this port speaks TLS", "use https:// in the URL")),
        false => Ok(answer),
    }
}

/// For an error status, from the proxy or from Resource Manager.
pub(super) fn refusal(status: StatusCode, body: &Value) -> Fault {
    let fix = match status.as_u16() {
        401 => &format!("put a fresh token for the Resource Manager of this cloud in {TOKEN_VARIABLE}"),
        403 => "give the token's principal the Reader role, or pass another --subscription",
        404 => "check --subscription, and the proxy's `cloud` and `upstream`",
        429 => "the quota is used up; try again later",
        508 => "the proxy's own DNS or HTTPS_PROXY leads back to it; keep those overrides to the clients",
        502 | 504 => "the proxy cannot reach Resource Manager; check its `upstream`, `upstream_ca` and HTTPS_PROXY",
        _ => "see the proxy's log, and try again",
    };
    let message = body["error"]["message"].as_str().unwrap_or("no reason given");
    Fault::new(format!("{status}: {message}"), fix)
}

pub(super) fn not_arm(symptom: impl Into<String>) -> Fault {
    Fault::new(symptom, "check that the proxy's `upstream` is a Resource Manager")
}

//! Just enough of Entra ID for a client-credentials login.

use std::{
    collections::HashMap,
    time::{SystemTime, UNIX_EPOCH},
};

use serde_json::json;

use crate::{Simulator, TENANT, TokenOptions, call::Call, reply::Reply};

/// `None` if the call is not a login's.
pub(crate) fn answer(simulator: &Simulator, call: &Call) -> Option<Result<Reply, Reply>> {
    let path = &call.path.key;
    if call.path.segment(0) == "subscriptions" {
        return None;
    }
    let tenant = || format!("{}/{TENANT}", simulator.lock().world.login_origin());
    if path.ends_with("/.well-known/openid-configuration") {
        let tenant = tenant();
        Some(Ok(Reply::ok(&json!({
            "issuer": format!("{tenant}/v2.0"),
            "authorization_endpoint": format!("{tenant}/oauth2/v2.0/authorize"),
            "token_endpoint": format!("{tenant}/oauth2/v2.0/token"),
            "token_endpoint_auth_methods_supported": ["client_secret_post", "private_key_jwt"],
        }))))
    } else if path.ends_with("/discovery/instance") {
        let configuration = format!("{}/v2.0/.well-known/openid-configuration", tenant());
        // MSAL looks for a cached token under these names, so without them it logs in for every call.
        let host = configuration.split('/').nth(2);
        let names = json!({ "preferred_network": host, "preferred_cache": host, "aliases": [host] });
        Some(Ok(Reply::ok(
            &json!({ "tenant_discovery_endpoint": configuration, "api-version": "1.1", "metadata": [names] }),
        )))
    } else if path.ends_with("/oauth2/v2.0/token") || path.ends_with("/oauth2/token") {
        Some(issue_token(simulator, call))
    } else {
        None
    }
}

/// The client id names the principal. Any secret or assertion will do.
fn issue_token(simulator: &Simulator, call: &Call) -> Result<Reply, Reply> {
    let refuse = |error, cause| Reply::new(400, json!({ "error": error, "error_description": cause }).to_string());
    let form: HashMap<_, _> = form_urlencoded::parse(call.request.body()).collect();
    if form.get("grant_type").is_none_or(|grant| grant != "client_credentials") {
        return Err(refuse("unsupported_grant_type", "grant_type must be client_credentials."));
    }
    let client = form.get("client_id").ok_or_else(|| refuse("invalid_request", "client_id is missing."))?;
    if !form.contains_key("client_secret") && !form.contains_key("client_assertion") {
        return Err(refuse("invalid_client", "client_secret or client_assertion is missing."));
    }
    let options = TokenOptions::default();
    let seconds = options.lifetime.as_secs();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    Ok(Reply::ok(&json!({
        "token_type": "Bearer",
        "expires_in": seconds,
        "ext_expires_in": seconds,
        // ADAL reads only these, and takes a token without them for expired.
        "expires_on": (now + seconds).to_string(),
        "not_before": now.to_string(),
        "access_token": simulator.mint(client, options),
    })))
}

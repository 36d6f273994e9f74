//! The admin port: probes, metrics, reports, and listing and purging entries.

mod page;
mod reports;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Extension, Json, Router,
    extract::{Query, Request, State, rejection::QueryRejection},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::get,
};
use http::{StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tower::Layer;

use crate::{
    Config, Origin, Proxy,
    arm::{
        claims::{Principal, bearer_token},
        digest::Digest,
        path::ArmPath,
    },
    message::{Entry, failure::error_response},
};

const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// Ends a connection whose caller does not read. Scrapers just reconnect.
const CONNECTION_LIFE: Duration = Duration::from_secs(600);
const DEFAULT_ENTRY_LIMIT: usize = 1000;
const NO_ROUTE: &str =
    "this is armcache's admin port, which has /, /usage, /report, /entries, /metrics, /healthz and /readyz";

struct Admin {
    proxy: Proxy,
    /// Compared as a digest, so that timing tells nothing of the token.
    token: Option<Digest>,
    stopping: CancellationToken,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Selection {
    prefix: Option<String>,
    limit: Option<usize>,
}

pub(super) fn router(config: &Config, proxy: Proxy, stopping: CancellationToken) -> Router {
    let token = config.admin_token.as_ref().map(|token| Digest::of(&[token.expose().trim()]));
    let admin = Arc::new(Admin { proxy, token, stopping });
    Router::new()
        .route("/entries", get(list).delete(purge))
        .route("/usage", get(reports::usage))
        .route("/report", get(reports::trial))
        .route("/status", get(reports::status))
        .route_layer(from_fn_with_state(admin.clone(), operators_only))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .merge(page::routes())
        .fallback(async || error_response(StatusCode::NOT_FOUND, "NotFound", NO_ROUTE).into_response())
        .with_state(admin)
}

pub(super) async fn serve(router: Router, stream: tokio::net::TcpStream, peer: SocketAddr) {
    let service = TowerToHyperService::new(Extension(peer).layer(router));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
    let _ = tokio::time::timeout(CONNECTION_LIFE, http.serve_connection(TokioIo::new(stream), service)).await;
}

async fn operators_only(
    State(admin): State<Arc<Admin>>,
    Extension(peer): Extension<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    let headers = request.headers();
    // The Host too: a web page can reach loopback under a name of its own.
    let host =
        headers.get(header::HOST).and_then(|host| format!("http://{}", host.to_str().ok()?).parse::<Origin>().ok());
    let is_local = peer.ip().to_canonical().is_loopback() && host.is_some_and(|host| host.is_loopback());
    let token = headers
        .get(header::AUTHORIZATION)
        .and_then(|value| bearer_token(value.as_bytes()))
        .map(|token| Digest::of(&[token]));
    if is_local || token.is_some() && token == admin.token {
        return next.run(request).await;
    }
    error_response(StatusCode::FORBIDDEN, "Forbidden", "call from loopback, or send admin_token as a bearer token")
        .into_response()
}

async fn ready(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    if admin.stopping.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}

async fn metrics(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], admin.proxy.render_metrics())
}

async fn list(State(admin): State<Arc<Admin>>, selection: Result<Query<Selection>, QueryRejection>) -> Response {
    let Selection { prefix, limit } = match selection {
        Ok(Query(selection)) => selection,
        Err(rejection) => return bad_request(&rejection.body_text()),
    };
    let listing = tokio::task::spawn_blocking(move || {
        let prefix = ArmPath::parse(prefix.as_deref().unwrap_or_default().trim());
        let mut entries = admin.proxy.entries();
        entries.retain(|(_, entry)| is_under(&entry.url, &prefix));
        entries.sort_unstable_by(|(_, a), (_, b)| a.url.cmp(&b.url));
        let total = entries.len();
        let entries: Vec<_> = entries.iter().take(limit.unwrap_or(DEFAULT_ENTRY_LIMIT)).map(summary).collect();
        Json(json!({"total": total, "value": entries})).into_response()
    });
    listing.await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

fn summary((principal, entry): &(Principal, Arc<Entry>)) -> Value {
    json!({
        // A digest: it tells principals apart, and no more.
        "principal": principal.0.to_string(),
        "url": entry.url,
        "status": entry.status.as_u16(),
        "age_seconds": entry.age(Instant::now()).as_secs_f64(),
        "ttl_seconds": entry.life.as_secs_f64(),
        "bytes": entry.weight(),
        "members": entry.document.members.len(),
    })
}

async fn purge(State(admin): State<Arc<Admin>>, selection: Result<Query<Selection>, QueryRejection>) -> Response {
    match selection.as_ref().map(|selection| selection.prefix.as_deref().map(str::trim)) {
        Ok(Some(prefix)) if prefix.starts_with('/') => {
            admin.proxy.purge(prefix).await;
            StatusCode::NO_CONTENT.into_response()
        }
        Ok(_) => bad_request("give prefix=, a resource id or its leading segments; / stands for everything"),
        Err(rejection) => bad_request(&rejection.body_text()),
    }
}

/// By whole segments, as a purge goes: `rg` does not cover `rg2`.
fn is_under(url: &str, prefix: &ArmPath) -> bool {
    url.strip_prefix(prefix.as_str().trim_end_matches('/')).is_some_and(|rest| rest.starts_with(['/', '?']))
}

fn bad_request(message: &str) -> Response {
    error_response(StatusCode::BAD_REQUEST, "BadRequest", message).into_response()
}

//! Who spends the quota, what the trial has found, and all that the status page shows.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Query, State, rejection::QueryRejection},
    response::{IntoResponse, Response},
};
use http::{StatusCode, header};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Admin, bad_request};
use crate::{
    message::failure::error_response,
    usage::{TICK, summary::Order},
};

const DEFAULT_LIMIT: usize = 20;
const PAGE_LIMIT: usize = 5;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Selection {
    limit: Option<usize>,
    #[serde(default)]
    order: Order,
}

pub(super) async fn usage(
    State(admin): State<Arc<Admin>>,
    selection: Result<Query<Selection>, QueryRejection>,
) -> Response {
    match selection {
        Ok(Query(Selection { limit, order })) => {
            answer(move || Some(json!(admin.proxy.usage_summary(limit.unwrap_or(DEFAULT_LIMIT), order)))).await
        }
        Err(rejection) => bad_request(&rejection.body_text()),
    }
}

pub(super) async fn trial(State(admin): State<Arc<Admin>>) -> Response {
    answer(move || admin.proxy.report()).await
}

pub(super) async fn status(State(admin): State<Arc<Admin>>) -> Response {
    answer(move || {
        let (usage, metrics) = admin.proxy.cache_accounts();
        let samples = usage.history().into_iter().map(|total| [total.requests, total.arm_calls, total.throttled]);
        Some(json!({
            "version": env!("CARGO_PKG_VERSION"),
            "usage": admin.proxy.usage_summary(PAGE_LIMIT, Order::Recent),
            "report": admin.proxy.report(),
            "history": {"step_seconds": TICK.as_secs(), "totals": Vec::from_iter(samples)},
            "misses": Vec::from_iter(metrics.misses().map(|(cause, count)| (<&str>::from(cause), count))),
        }))
    })
    .await
}

/// Works apart from the I/O threads. Only the trial's report can be missing.
async fn answer(make: impl FnOnce() -> Option<Value> + Send + 'static) -> Response {
    match tokio::task::spawn_blocking(make).await {
        Ok(Some(json)) => ([(header::CACHE_CONTROL, "no-store")], Json(json)).into_response(),
        Ok(None) => {
            let message = "no trial is running, since this proxy was not started with --shadow; see `armcache top`";
            error_response(StatusCode::NOT_FOUND, "NoTrial", message).into_response()
        }
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

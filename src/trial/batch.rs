//! Takes a `/batch` of GETs apart, since ARM bills each part, and the cache would answer each by itself.

use http::StatusCode;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Exchange, Recording};
use crate::{
    arm::batch::{Batch, Part},
    message::{Budget, Call},
};

#[derive(Deserialize)]
struct Answers<'a> {
    #[serde(borrow)]
    responses: Vec<Answer<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer<'a> {
    name: Option<String>,
    http_status_code: u16,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
}

/// Whether the twin would take it apart.
pub(super) fn is_of_reads(call: &Call) -> bool {
    let parts = call.route.path.is_batch().then(|| Batch::parse(&call.body)).flatten();
    parts.is_some_and(|batch| batch.requests.iter().all(|part| part.is_plain_get()))
}

/// An exchange for each part. `None` if the answers are elsewhere, as behind a 202.
pub(super) fn parts(batch: &Exchange, memory: &Budget) -> Option<Vec<Exchange>> {
    let whole = batch.answer.as_ref().filter(|answer| answer.status == StatusCode::OK)?;
    let answers = serde_json::from_slice::<Answers>(&whole.body).ok()?.responses;
    let part = |(position, part): (usize, Part)| {
        let in_place = answers.get(position).filter(|answer| answer.name == part.name);
        let answer = in_place.or_else(|| answers.iter().find(|answer| answer.name == part.name))?;
        let mut exchange =
            Exchange::begin(&Call { cause: None, ..batch.call.get(part.target())? }, memory.reservation());
        exchange.ended = batch.ended;
        match StatusCode::from_u16(answer.http_status_code).ok()? {
            StatusCode::TOO_MANY_REQUESTS => exchange.note_refusal(),
            status => {
                let content = answer.content.filter(|_| exchange.needs_body(status));
                let body = content.map_or("{}", RawValue::get).to_owned().into();
                exchange.answer = Some(Recording { status, body, latency: whole.latency, ..Recording::default() });
            }
        }
        Some(exchange)
    };
    Batch::parse(&batch.call.body)?.requests.into_iter().enumerate().map(part).collect()
}

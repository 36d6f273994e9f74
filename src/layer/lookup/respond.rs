//! Builds a reader's response from an entry's prebuilt bytes.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use http::{HeaderMap, HeaderName, HeaderValue, Response, header};

use super::Reader;
use crate::{
    layer::miss::FetchedAnswer,
    message::{Entry, Outcome, Reply, body},
};

const CLIENT_REQUEST_ID: HeaderName = HeaderName::from_static("x-ms-client-request-id");

/// Age, Vary, Content-Encoding, Cache-Status, and hyper's Date and Content-Length.
const OWN_HEADERS: usize = 6;

/// What a reader who shared a fetch needs in order to act on an error or a redirect.
const SHARED_HEADERS: [HeaderName; 6] = [
    header::RETRY_AFTER,
    HeaderName::from_static("retry-after-ms"),
    HeaderName::from_static("x-ms-retry-after-ms"),
    header::WWW_AUTHENTICATE,
    header::LOCATION,
    header::CONTENT_ENCODING,
];

pub(super) fn stored(reader: Reader, entry: &Arc<Entry>, outcome: Outcome) -> Reply {
    let is_part = matches!(outcome, Outcome::Member | Outcome::Listed);
    let member = is_part.then(|| entry.document.members.get(&reader.call.route.id)).flatten();
    if is_part || reader.call.route.is_list {
        entry.hits.fetch_add(1, Relaxed);
    }
    let accepts_gzip = reader.directives.gzip;
    let mut headers = replayed_headers(reader, entry);
    let Some(member) = member else { return whole(entry, headers, accepts_gzip, outcome, true) };
    match &member.etag {
        Some(etag) => headers.insert(header::ETAG, etag.clone()),
        None => headers.remove(header::ETAG),
    };
    let mut response = Response::new(body::whole(entry.body.slice(member.bytes.clone())));
    *response.headers_mut() = headers;
    Reply { served: Some(entry.clone()), ..Reply::new(response, outcome) }
}

pub(super) fn fetched(reader: Reader, answer: &FetchedAnswer) -> Reply {
    let (FetchedAnswer { entry, outcome, .. }, accepts_gzip) = (answer, reader.directives.gzip);
    let headers = match outcome {
        Outcome::Listed => return stored(reader, entry, *outcome),
        Outcome::Miss => (*answer.headers).clone(),
        _ => {
            let mut headers = replayed_headers(reader, entry);
            let shared = answer.headers.iter().filter(|(name, _)| SHARED_HEADERS.contains(name));
            headers.extend(shared.map(|(name, value)| (name.clone(), value.clone())));
            headers
        }
    };
    whole(entry, headers, accepts_gzip, *outcome, answer.is_complete)
}

/// Reuses the request's map, which spares a hit its largest allocation.
fn replayed_headers(Reader { call, directives, .. }: Reader, entry: &Entry) -> HeaderMap {
    let mut headers = call.headers;
    let request_id = directives.returns_request_id.then(|| headers.remove(CLIENT_REQUEST_ID)).flatten();
    headers.clear();
    headers.reserve(entry.headers.len() + OWN_HEADERS);
    for (name, value) in &entry.headers {
        headers.append(name, value.clone());
    }
    if let Some(request_id) = request_id {
        headers.append(CLIENT_REQUEST_ID, request_id);
    }
    headers.append(header::AGE, entry.age(call.arrived).as_secs().into());
    headers
}

fn whole(entry: &Arc<Entry>, mut headers: HeaderMap, accepts_gzip: bool, outcome: Outcome, is_complete: bool) -> Reply {
    let mut bytes = &entry.body;
    if let Some(gzip) = &entry.gzip {
        headers.insert(header::VARY, const { HeaderValue::from_static("Accept-Encoding") });
        if accepts_gzip {
            headers.insert(header::CONTENT_ENCODING, const { HeaderValue::from_static("gzip") });
            bytes = gzip;
        }
    }
    let mut response = Response::new(body::whole(bytes.clone()));
    *response.status_mut() = entry.status;
    *response.headers_mut() = headers;
    Reply { served: is_complete.then(|| entry.clone()), ..Reply::new(response, outcome) }
}

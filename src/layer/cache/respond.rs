//! Builds a reader's response from an entry's prebuilt bytes.

use http::{HeaderMap, HeaderName, HeaderValue, Response, header};

use super::{Found, Reader, fill::Answered};
use crate::{
    body,
    call::Reply,
    outcome::Outcome,
    store::{Look, Served, Version, entry::Entry},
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

#[inline]
pub(super) fn stored(reader: Reader, look: &Look, Found { entry, outcome }: Found) -> Reply {
    let is_part = matches!(outcome, Outcome::Member | Outcome::Listed);
    let member = is_part.then(|| entry.document.members.get(&reader.call.route.id)).flatten();
    let (gzip, version) = (reader.asks.gzip, look.sources[0].version);
    let mut headers = replayed_headers(reader, entry);
    let Some(member) = member else { return whole(entry, headers, gzip, outcome, Some(version)) };
    match &member.etag {
        Some(etag) => headers.insert(header::ETAG, etag.clone()),
        None => headers.remove(header::ETAG),
    };
    let mut response = Response::new(body::whole(entry.body.slice(member.bytes.clone())));
    *response.headers_mut() = headers;
    let served = Served { generation: entry.generation, version, etag: member.etag.clone() };
    Reply::of_stored(response, outcome, Some(served))
}

pub(super) fn fetched(reader: Reader, answered: &Answered, is_leader: bool) -> Reply {
    let (entry, gzip) = (&answered.entry, reader.asks.gzip);
    let version = answered.is_understood.then_some(entry.start.version);
    if is_leader {
        return whole(entry, answered.headers.clone(), gzip, Outcome::Miss, version);
    }
    let mut headers = replayed_headers(reader, entry);
    headers.extend(
        answered
            .headers
            .iter()
            .filter(|(name, _)| SHARED_HEADERS.contains(name))
            .map(|(name, value)| (name.clone(), value.clone())),
    );
    whole(entry, headers, gzip, Outcome::Coalesced, version)
}

/// Reuses the request's map, which spares a hit its largest allocation.
#[inline]
fn replayed_headers(Reader { call, asks, .. }: Reader, entry: &Entry) -> HeaderMap {
    let mut headers = call.headers;
    let request_id = asks.own_request_id.then(|| headers.remove(CLIENT_REQUEST_ID)).flatten();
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

#[inline]
fn whole(
    entry: &Entry,
    mut headers: HeaderMap,
    accepts_gzip: bool,
    outcome: Outcome,
    version: Option<Version>,
) -> Reply {
    let mut bytes = &entry.body;
    if let Some(gzip) = &entry.gzip {
        headers.insert(header::VARY, const { HeaderValue::from_static("Accept-Encoding") });
        if accepts_gzip {
            headers.insert(header::CONTENT_ENCODING, const { HeaderValue::from_static("gzip") });
            bytes = gzip.serve(&entry.body);
        }
    }
    let mut response = Response::new(body::whole(bytes.clone()));
    *response.status_mut() = entry.status;
    *response.headers_mut() = headers;
    let served =
        version.map(|version| Served { generation: entry.generation, version, etag: entry.document.etag.clone() });
    Reply::of_stored(response, outcome, served)
}

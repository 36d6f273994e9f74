//! Which headers go on to ARM, and which come back.

use http::{HeaderMap, HeaderName, header};

const HOP_BY_HOP: [HeaderName; 9] = [
    header::CONNECTION,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
    header::PROXY_AUTHENTICATE,
    header::PROXY_AUTHORIZATION,
    header::TE,
    header::TRAILER,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
];

/// ARM sets `Referer` itself, and providers build their links from it. The others spoke of a body that we have read.
const NOT_FOR_ARM: [HeaderName; 3] = [header::REFERER, header::EXPECT, header::CONTENT_LENGTH];

/// hyper parses an answer's headers into the map that its request came in. ARM sends about twenty.
const ROOM_FOR_ANSWER: usize = 24;

pub(super) fn for_arm(callers: &HeaderMap) -> HeaderMap {
    let mut headers = HeaderMap::with_capacity(ROOM_FOR_ANSWER);
    for (name, value) in callers.iter().filter(|(name, _)| !HOP_BY_HOP.contains(name) && !NOT_FOR_ARM.contains(name)) {
        headers.append(name, value.clone());
    }
    for name in named_by_connection(callers) {
        headers.remove(name);
    }
    headers
}

pub(super) fn for_caller(headers: &mut HeaderMap) {
    let mut hop_by_hop: Vec<_> = named_by_connection(headers).collect();
    for (name, value) in headers.iter_mut() {
        // Keeps ids out of HPACK's table, where they would push out the headers that do repeat.
        value.set_sensitive(name.as_str().ends_with("-request-id") || name == "x-msedge-ref");
        if HOP_BY_HOP.contains(name) {
            hop_by_hop.push(name.clone());
        }
    }
    for name in hop_by_hop {
        headers.remove(name);
    }
}

fn named_by_connection(headers: &HeaderMap) -> impl Iterator<Item = HeaderName> {
    let values = headers.get_all(header::CONNECTION).into_iter().filter(|value| *value != "keep-alive");
    let named = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    let named = named.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok());
    // A caller must not make us trust a token that ARM then never sees.
    named.filter(|name| name != header::AUTHORIZATION)
}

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

pub(super) fn for_arm(headers: &mut HeaderMap) {
    remove_hop_by_hop(headers);
    for name in NOT_FOR_ARM {
        headers.remove(name);
    }
}

pub(super) fn remove_hop_by_hop(headers: &mut HeaderMap) {
    for name in named_by_connection(headers).collect::<Vec<_>>().into_iter().chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

fn named_by_connection(headers: &HeaderMap) -> impl Iterator<Item = HeaderName> {
    let values = headers.get_all(header::CONNECTION).into_iter();
    let named = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    let named = named.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok());
    // A caller must not make us trust a token that ARM then never sees.
    named.filter(|name| name != header::AUTHORIZATION)
}

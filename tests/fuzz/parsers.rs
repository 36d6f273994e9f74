//! Feeds libFuzzer's inputs to the parsers of paths, queries, tokens and bodies. See `run`.
//!
//! An input is a request target, a line break, and a body.

#![no_main]

// `arm` is private to armcache, and pure, so it is compiled here once more.
#[allow(dead_code, unused_imports, unreachable_pub, missing_docs)]
#[path = "../../src"]
mod source {
    pub(crate) mod arm;
}

use std::time::SystemTime;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use serde_json::Value;
use source::arm::{
    self,
    claims::{Claims, bearer_token},
    digest::Digest,
    document::Document,
    effect::Effect,
    link_scanner::LinkScanner,
    operation::{self, Progress},
    page::{self, Page},
    path::ArmPath,
    query::Query,
    quota::{levels, refusal},
    route::{Action, Route},
    types::Class,
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (line, body) = input.split_at(memchr::memchr(b'\n', input).unwrap_or(input.len()));
    let Ok(target) = str::from_utf8(line) else { return };
    let read = Route::new(&Method::GET, target, None);
    check_target(target, &read);
    check_write(target, &read, body);
    check_token(line, body);
    check_members(&read, body);
    check_page(body);
    check_links(body, line.len());
    check_refusal(line, body);
});

fn check_target(target: &str, route: &Route) {
    let canonical = Query::parse(target).canonical();
    assert_eq!(Query::parse(&canonical).canonical(), canonical);
    route.scope_target(target);
    let Some(read) = route.read() else { return };
    let again = Route::new(&Method::GET, &read.url, None);
    assert_eq!(again.read().map(|again| again.own().url), Some(read.own().url), "a key names its own URL");
    if let Some(source) = read.list() {
        let list = Route::new(&Method::GET, &read.list_target(target).unwrap(), None);
        assert_eq!(list.read().map(|list| list.own().url), Some(source.url), "a list is fetched under its key");
    }
}

fn check_write(target: &str, read: &Route, body: &[u8]) {
    let mut write = Route::new(&Method::PUT, target, None);
    write.read_body(body);
    let Action::Write(effect) = write.action else { panic!("a PUT is a write") };
    let (link, tagged) = operation::untag(&operation::tag_link("/poll?a=b", &effect)).unwrap();
    assert_eq!(link, "/poll?a=b");
    // Nobody can write the catalog.
    let sources = read.read().filter(|_| read.kind.is_some_and(|kind| kind.class != Class::Catalog));
    for stamps in [effect.stamps(), tagged.stamps()] {
        for source in sources.iter().flat_map(|read| &read.sources) {
            assert!(source.stamps.iter().any(|stamp| stamps.contains(stamp)), "a write outdates reads of its URL");
        }
    }
    operation::untag(target);
    Effect::of_write(&Method::POST, &ArmPath::parse(target)).stamps();
}

fn check_token(header: &[u8], payload: &[u8]) {
    bearer_token(header).map(Claims::of);
    let claims = Claims::of(format!("e30.{}.x", BASE64_URL_SAFE_NO_PAD.encode(payload)).as_bytes());
    if let (Some(_), Ok(Value::Object(fields))) = (claims.principal(), serde_json::from_slice(payload)) {
        assert_eq!(claims.oid.as_deref(), fields["oid"].as_str());
    }
}

fn check_members(route: &Route, body: &[u8]) {
    for (id, member) in Document::read(route, body).iter().flat_map(|document| &document.members) {
        // `Value` refuses some valid JSON, such as huge numbers.
        if let Ok(member) = serde_json::from_slice::<Value>(&body[member.bytes.clone()]) {
            assert_eq!(member["id"].as_str().map(Digest::of_id), Some(*id), "a member answers for its own id");
        }
    }
}

fn check_page(body: &[u8]) {
    if let (Some(page), Ok(Value::Object(fields))) = (Page::parse(body), serde_json::from_slice(body)) {
        let merged: Value = serde_json::from_slice(&page::merge(vec![&body[page.members]], None)).unwrap();
        assert_eq!(merged["value"], fields["value"], "a merge loses no member");
    }
}

fn check_links(body: &[u8], chunk_size: usize) {
    let rewrite = |link: &str| link.contains("://").then(|| format!("\"ours\\{link}"));
    let whole = LinkScanner::rewrite_whole(Bytes::copy_from_slice(body), rewrite);
    let mut scanner = LinkScanner::new(rewrite);
    let mut streamed = Vec::new();
    for chunk in body.chunks(chunk_size % 16 + 1) {
        streamed.extend(scanner.feed(Bytes::copy_from_slice(chunk)));
    }
    streamed.extend(scanner.finish());
    assert_eq!(streamed, whole.as_deref().unwrap_or(body), "chunks change nothing");
    arm::metadata::rewrite(body, rewrite);
}

fn check_refusal(header: &[u8], body: &[u8]) {
    let mut headers = HeaderMap::new();
    for name in ["retry-after", "x-ms-ratelimit-remaining-resource"] {
        headers.extend(HeaderValue::from_bytes(header).map(|value| (http::HeaderName::from_static(name), value)));
    }
    assert!(
        levels::Levels::of(&headers).iter().all(|(policy, _)| policy.bytes().all(|byte| byte.is_ascii_alphanumeric()))
    );
    if let Some(refusal) = refusal::Refusal::parse(&headers, body, SystemTime::UNIX_EPOCH) {
        assert!(!refusal.wait.is_zero() && refusal.wait <= refusal::LONGEST_WAIT);
    }
    Progress::of_poll(StatusCode::OK, body);
    arm::error::says_gone(StatusCode::BAD_REQUEST, body);
}

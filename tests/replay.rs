//! Replays recorded ARM traffic through the proxy, with a long TTL, each read made twice, and a hit before each write.
//!
//! `ARMCACHE_RECORDINGS` names a folder of `.jsonl` files with one exchange a line. The clock stands still,
//! so nothing expires: only invalidation keeps an answer right.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    fs,
    path::Path,
    sync::Arc,
    time::Duration,
};

use armcache::{Config, Proxy, Transport};
use bytes::Bytes;
use harness::{Caller, PROXY_ORIGIN, Reply};
use http::{Request, Response};
use http_body_util::Full;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

const ARM: &str = "https://arm.test";
const LINK_HEADERS: [&str; 3] = ["azure-asyncoperation", "location", "operation-location"];

/// Written out here, so that a row missing from the proxy's table counts against it.
const CACHED_TYPES: [(&str, &str); 2] = [
    (
        "microsoft.compute",
        "virtualmachines virtualmachinescalesets disks snapshots availabilitysets skus proximityplacementgroups \
         hostgroups diskencryptionsets images galleries",
    ),
    (
        "microsoft.network",
        "networkinterfaces loadbalancers publicipaddresses publicipprefixes virtualnetworks networksecuritygroups \
         routetables natgateways privatelinkservices privateendpoints applicationsecuritygroups applicationgateways \
         applicationgatewaywebapplicationfirewallpolicies azurefirewalls firewallpolicies ipgroups bastionhosts \
         dnszones privatednszones",
    ),
];

#[derive(Deserialize)]
struct Exchange {
    method: String,
    url: String,
    request_headers: BTreeMap<String, String>,
    request_body: Option<String>,
    status: u16,
    headers: BTreeMap<String, String>,
    body: String,
}

/// Plays ARM's part in one recording.
struct Tape {
    exchanges: Vec<Exchange>,
    playing: Mutex<Playing>,
}

#[derive(Default)]
struct Playing {
    position: usize,
    calls: usize,
    /// The exchanges whose answers the proxy has had.
    heard: Vec<usize>,
}

#[derive(Debug, Default)]
struct Counts {
    recordings: usize,
    exchanges: usize,
    /// Differ from ARM's answer, and were fetched before some write or some operation's end.
    stale: Vec<String>,
    /// Differ from ARM's answer, with neither in between.
    changed_by_itself: Vec<String>,
    /// Match nothing that ARM had said.
    invented: Vec<String>,
    writes_after_hits: usize,
    /// Got a 412 that ARM did not give.
    refused: Vec<String>,
    links: usize,
    links_round: Vec<String>,
    /// Repeated reads of cached types that were saved, and all of them, by whether ARM said 200.
    repeats: BTreeMap<bool, (usize, usize)>,
}

fn parse(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap_or_else(|_| String::from_utf8_lossy(body).into())
}

/// A URL's path and sorted query, however it was escaped.
fn plain(url: &str) -> (String, Vec<(String, String)>) {
    let url = url.strip_prefix(ARM).map_or(url, |rest| rest.trim_start_matches(":443"));
    let (path, query) = url.split_once('?').unwrap_or((url, ""));
    let mut query: Vec<_> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    query.sort();
    (percent_encoding::percent_decode_str(path).decode_utf8_lossy().to_lowercase(), query)
}

fn is_of_cached_type(url: &str) -> bool {
    let (path, _) = plain(url);
    if matches!(path.split('/').collect::<Vec<_>>()[..], ["", "subscriptions", _, "resourcegroups", _]) {
        return true;
    }
    let [_, provided] = path.split("/providers/").collect::<Vec<_>>()[..] else { return false };
    let mut segments = provided.split('/');
    let (namespace, name) = (segments.next(), segments.next());
    CACHED_TYPES.iter().any(|(own, names)| namespace == Some(own) && names.split(' ').any(|own| name == Some(own)))
}

fn holds(whole: &Value, part: &Value) -> bool {
    whole == part
        || match whole {
            Value::Array(items) => items.iter().any(|item| holds(item, part)),
            Value::Object(fields) => fields.values().any(|field| holds(field, part)),
            _ => false,
        }
}

/// The resource with this id at any depth, but not a mere reference to it.
fn resource_in<'a>(body: &'a Value, id: &str) -> Option<&'a Value> {
    match body {
        Value::Array(items) => items.iter().find_map(|item| resource_in(item, id)),
        Value::Object(fields) => {
            let is_own = body["id"].as_str().is_some_and(|own| own.eq_ignore_ascii_case(id));
            if is_own && fields.contains_key("properties") {
                return Some(body);
            }
            fields.values().find_map(|field| resource_in(field, id))
        }
        _ => None,
    }
}

impl Tape {
    fn load(file: &Path) -> Self {
        let text = fs::read_to_string(file).unwrap();
        let text =
            text.replace("https://management.azure.com", ARM).replace("https://management.chinacloudapi.cn", ARM);
        let exchanges = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        Self { exchanges, playing: Mutex::default() }
    }

    /// The next GET of `url` from `position` on, if no write comes first.
    fn find(&self, position: usize, url: &str) -> Option<usize> {
        let reads = (position..self.exchanges.len()).take_while(|at| self.exchanges[*at].method == "GET");
        reads.into_iter().find(|at| plain(&self.exchanges[*at].url) == plain(url))
    }

    fn answer(&self, request: &Request<Full<Bytes>>) -> Response<Full<Bytes>> {
        let mut playing = self.playing.lock();
        playing.calls += 1;
        let (url, current) = (request.uri().to_string(), &self.exchanges[playing.position]);
        let is_current = request.method() == &*current.method && plain(&url).0 == plain(&current.url).0;
        let later_page = self.find(playing.position, &url).filter(|_| url.to_lowercase().contains("skiptoken"));
        if request.method() == "GET" && current.method != "GET" {
            let (status, body) = self.state_before(playing.position, &url);
            return Response::builder().status(status).body(body.to_string().into()).unwrap();
        }
        // The proxy may ask for a list that nobody recorded.
        let Some(at) = later_page.or(is_current.then_some(playing.position)) else {
            return Response::builder().status(501).body(Full::default()).unwrap();
        };
        playing.heard.push(at);
        let exchange = &self.exchanges[at];
        let head = exchange.headers.iter().fold(Response::builder(), |head, (name, value)| head.header(name, value));
        head.status(exchange.status).body(exchange.body.clone().into()).unwrap()
    }

    /// How the resource at `url` last stood before the write at `position`.
    fn state_before(&self, position: usize, url: &str) -> (u16, Value) {
        let (id, _) = plain(url);
        let gone = (404, serde_json::json!({"error": {"code": "ResourceNotFound"}}));
        let state = |exchange: &Exchange| {
            let is_gone = exchange.status == 404 || exchange.method == "DELETE" && exchange.status < 300;
            if is_gone && plain(&exchange.url).0 == id {
                return Some(gone.clone());
            }
            Some((200, resource_in(&parse(exchange.body.as_bytes()), &id)?.clone()))
        };
        self.exchanges[..position].iter().rev().find_map(state).unwrap_or(gone)
    }

    /// A recorded body, with the members of the pages that follow it.
    fn merged(&self, at: usize) -> Value {
        let mut body = parse(self.exchanges[at].body.as_bytes());
        if let Some(next) = body["nextLink"].as_str().and_then(|link| self.find(at + 1, link)) {
            let rest = self.merged(next)["value"].as_array().cloned().unwrap_or_default();
            body = serde_json::json!({"value": ([body["value"].as_array().unwrap().clone(), rest].concat())});
        }
        body
    }

    /// Whether `answer` is what ARM said at `at`, but for where its links lead.
    fn said(&self, at: usize, answer: &Reply) -> bool {
        let ours = parse(String::from_utf8_lossy(&answer.body).replace(PROXY_ORIGIN, ARM).as_bytes());
        let arms = parse(self.exchanges[at].body.replace(&format!("{ARM}:443"), ARM).as_bytes());
        let is_same_body = answer.body == self.exchanges[at].body || ours == arms || ours == self.merged(at);
        answer.status == self.exchanges[at].status && is_same_body
    }

    /// The latest exchange that the proxy can have taken `answer` from.
    fn source_of(&self, answer: &Reply) -> Option<usize> {
        let body = parse(&answer.body);
        self.playing.lock().heard.iter().rev().copied().find(|at| holds(&self.merged(*at), &body))
    }
}

impl Exchange {
    fn ends_an_operation(&self) -> bool {
        let status = parse(self.body.as_bytes())["status"].as_str().map(str::to_lowercase);
        self.status != 202 && status.is_none_or(|status| ["succeeded", "failed", "canceled"].contains(&&*status))
    }
}

impl Counts {
    fn check_links(&mut self, place: &str, answer: &Reply) {
        let body = parse(&answer.body);
        let in_body = body.as_object().into_iter().flat_map(|fields| fields.values()).filter_map(Value::as_str);
        for link in answer.headers.values().filter_map(|value| value.to_str().ok()).chain(in_body) {
            self.links += usize::from(link.starts_with(PROXY_ORIGIN));
            if link.starts_with(ARM) {
                self.links_round.push(place.to_owned());
            }
        }
    }
}

async fn replay(file: &Path, counts: &mut Counts) {
    let tape = Arc::new(Tape::load(file));
    let mut config = Config { upstream: Some(ARM.parse().unwrap()), ..Config::default() };
    (config.ttl.compute, config.ttl.network) = (Duration::from_secs(600), Duration::from_secs(600));
    config.retry.max_retries = 0;
    let player = tape.clone();
    let arm = tower::service_fn(move |request| std::future::ready(Ok::<_, Infallible>(player.answer(&request))));
    let proxy = Proxy::with_transport(&config, Transport::new(arm, config.limits.read_timeout)).await.unwrap();

    // The links that the proxy handed out, by the path and query of ARM's own.
    let mut polls = HashMap::new();
    let mut last_change = None;
    for (at, exchange) in tape.exchanges.iter().enumerate() {
        tape.playing.lock().position = at;
        let place = format!("{}:{}", file.file_stem().unwrap().display(), at + 1);
        let mut caller = Caller::new(&proxy, "recorder");
        for name in ["if-match", "if-none-match", "content-type"] {
            caller = exchange.request_headers.get(name).map_or(caller.clone(), |value| caller.with(name, value));
        }
        let is_read = exchange.method == "GET";
        let poll: Option<String> = polls.get(&plain(&exchange.url)).filter(|_| is_read).cloned();
        let url = poll.as_deref().unwrap_or(&exchange.url);
        if ["PUT", "PATCH", "DELETE"].contains(&&*exchange.method) && is_of_cached_type(url) {
            let reader = Caller::new(&proxy, "recorder");
            reader.get(url).await;
            counts.writes_after_hits += usize::from(reader.get(url).await.is_hit());
        }
        for is_repeat in [false, true].into_iter().take(if is_read { 2 } else { 1 }) {
            let calls = tape.playing.lock().calls;
            let body = exchange.request_body.clone().unwrap_or_default();
            let answer = caller.send(exchange.method.parse().unwrap(), url, body).await;
            if is_repeat && is_of_cached_type(&exchange.url) {
                let (saved, all) = counts.repeats.entry(exchange.status == 200).or_default();
                *saved += usize::from(tape.playing.lock().calls == calls);
                *all += 1;
            }
            if answer.cache_status() == "detail=refused-write" {
                counts.refused.push(format!("{place}: {}", answer.json()["error"]["message"]));
            } else if !tape.said(at, &answer) {
                let place = format!("{place}{} ({})", if is_repeat { " again" } else { "" }, answer.cache_status());
                match tape.source_of(&answer) {
                    None => counts.invented.push(place),
                    Some(source) if last_change > Some(source) => counts.stale.push(place),
                    Some(_) => counts.changed_by_itself.push(place),
                }
            }
            counts.check_links(&place, &answer);
            for name in LINK_HEADERS {
                if let Some((arms, ours)) = exchange.headers.get(name).zip(answer.header(name))
                    && ours.starts_with(PROXY_ORIGIN)
                {
                    polls.insert(plain(arms), ours.to_owned());
                }
            }
        }
        let is_poll = poll.is_some() || plain(&exchange.url).0.contains("operation");
        if !is_read && exchange.method != "HEAD" || is_poll && exchange.ends_an_operation() {
            last_change = Some(at);
        }
    }
    counts.recordings += 1;
    counts.exchanges += tape.exchanges.len();
}

#[tokio::test(start_paused = true)]
#[ignore = "needs ARMCACHE_RECORDINGS"]
async fn recorded_traffic_gets_no_stale_answer_and_no_link_round_the_proxy() {
    let folder = std::env::var("ARMCACHE_RECORDINGS").expect("ARMCACHE_RECORDINGS must name the recordings' folder");
    let files = fs::read_dir(&folder).unwrap_or_else(|error| panic!("{folder}: {error}"));
    let mut files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "jsonl"));
    files.sort();
    assert!(!files.is_empty(), "{folder} holds no .jsonl file");
    let (mut counts, began) = (Counts::default(), tokio::time::Instant::now());
    for file in &files {
        replay(file, &mut counts).await;
    }

    let (saved, all) = counts.repeats.values().fold((0, 0), |sum, (saved, all)| (sum.0 + saved, sum.1 + all));
    let (saved_200s, all_200s) = counts.repeats[&true];
    println!("recordings: {}, exchanges: {}, time waited: {:?}", counts.recordings, counts.exchanges, began.elapsed());
    println!("stale across a write or finished operation: {} {:#?}", counts.stale.len(), counts.stale);
    println!("links round the proxy: {} (and {} through it)", counts.links_round.len(), counts.links);
    println!("repeated reads of cached types saved: {saved} of {all}, {:.1}%", 100.0 * saved as f64 / all as f64);
    println!("  of those that ARM answered with 200: {saved_200s} of {all_200s}");
    println!("changed with no write between: {} {:#?}", counts.changed_by_itself.len(), counts.changed_by_itself);
    println!("never said by ARM: {} {:#?}", counts.invented.len(), counts.invented);
    println!(
        "writes after a hit: {}, refused: {} {:#?}",
        counts.writes_after_hits,
        counts.refused.len(),
        counts.refused
    );
    assert!(counts.writes_after_hits > 0);
    assert_eq!(counts.refused, [""; 0]);
    assert_eq!(counts.stale, [""; 0]);
    assert_eq!(counts.links_round, [""; 0]);
    assert_eq!(counts.invented, [""; 0]);
    // Errors are never stored, tombstones aside, so only a 200 can be saved.
    assert!(saved_200s * 100 >= all_200s * 95, "{saved_200s} of {all_200s} repeated reads were saved");
}

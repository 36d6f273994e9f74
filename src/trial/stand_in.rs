//! The twin's upstream: it answers from what ARM told the callers, and calls nobody.

use std::{
    convert::Infallible,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::time::{Instant, sleep};

use super::{
    Exchange, LAG, Recording,
    archive::{Archive, url_of},
};
use crate::{
    Config, Transport,
    arm::{claims::Principal, digest::Digest, page, route::Route},
    message::Call,
    store::Key,
    task::offload,
};

/// Names the exchange that is being played. The twin's own calls inherit it, and no layer tells calls apart by it.
const CUE: HeaderName = HeaderName::from_static("x-ms-client-request-id");
/// Any level tells the twin that ARM let the token in. This one holds no call back.
const LET_IN: HeaderName = HeaderName::from_static("x-ms-ratelimit-remaining-subscription-writes");
/// For lists that nobody asked ARM for. `doctor --survey` tells the real size.
const ASSUMED_PAGE_SIZE: usize = 100;
const ASSUMED_LATENCY: Duration = Duration::from_millis(200);
/// Those who wait for a list came a little before it left. With their next answers it would hide a later change.
const JUST_BEFORE: Duration = Duration::from_millis(500);
const MAX_CUES: usize = 1 << 16;
const MAX_MERGED_PAGES: usize = 1 << 14;

pub(crate) struct StandIn {
    pub(super) archive: Arc<Archive>,
    /// They outlast their exchanges, since a list that the twin began may go on.
    cues: Cache<u64, (Principal, Weak<Exchange>)>,
    serial: AtomicU64,
    /// When the last write or poll that was played had ended. Earlier answers may be outdated.
    last_write: Mutex<Instant>,
    /// The pages of the lists that the twin has been asked for.
    merged_pages: Cache<Key, ()>,
}

impl StandIn {
    pub(crate) fn new(config: &Config) -> Arc<Self> {
        Arc::new(Self {
            archive: Arc::new(Archive::new(config.upstream_origin(), config.cache.max_size.as_u64() / 4)),
            cues: Cache::new(MAX_CUES),
            serial: AtomicU64::new(0),
            last_write: Instant::now().into(),
            merged_pages: Cache::new(MAX_MERGED_PAGES),
        })
    }

    pub(crate) fn transport(self: Arc<Self>) -> Transport {
        Transport::new(tower::service_fn(move |request| self.clone().answer(request)), LAG)
    }

    /// The call with which to play an exchange, for as long as that is kept.
    pub(super) fn cue(&self, exchange: &Arc<Exchange>) -> Call {
        let serial = self.serial.fetch_add(1, Relaxed);
        self.cues.insert(serial, (principal_of(exchange), Arc::downgrade(exchange)));
        if !exchange.is_read() {
            *self.last_write.lock() = exchange.ended;
        }
        let mut call = Call { arrived: Instant::now(), ..exchange.call.clone() };
        call.headers.insert(CUE, serial.into());
        call
    }

    /// Whether the exchange is for a later page of a list that the twin would have given whole.
    pub(super) fn was_merged(&self, exchange: &Exchange) -> bool {
        let (call, principal) = (&exchange.call, principal_of(exchange));
        let was_merged = call.route.continues_a_list
            && self.merged_pages.contains_key(&Key(principal, url_of(call.target.as_str())));
        let is_merged = was_merged || call.route.is_list && call.route.read().is_some();
        if let Some(next) =
            exchange.answer.as_ref().filter(|_| is_merged).and_then(|page| self.archive.next_page(&page.body))
        {
            self.merged_pages.insert(Key(principal, next), ());
        }
        was_merged
    }

    async fn answer(self: Arc<Self>, request: Request<Full<Bytes>>) -> Result<Response<Full<Bytes>>, Infallible> {
        let serial = |value: &HeaderValue| value.to_str().ok()?.parse::<u64>().ok();
        let cue = request.headers().get(CUE).and_then(serial).and_then(|serial| self.cues.get(&serial));
        let (principal, exchange) = cue.map_or((Principal::ANONYMOUS, None), |(who, what)| (who, what.upgrade()));
        let target = request.uri().to_string();
        let is_own = |it: &Exchange| it.call.method == request.method() && it.call.target == target.as_str();
        // Only reads take time, since a write is played at the moment that it ended.
        let takes_time = exchange.as_ref().is_none_or(|exchange| exchange.is_read());
        let is_let_in = exchange.as_ref().is_some_and(|exchange| exchange.was_let_in());
        let answer = match exchange {
            Some(exchange) if is_own(&exchange) => exchange.answer.clone(),
            // The check before a write, which then goes out as it really did.
            Some(exchange) if !exchange.is_read() => None,
            _ => offload(usize::MAX, move || self.assume(principal, &target)).await,
        };
        let Recording { status, headers, body, latency } =
            answer.unwrap_or(Recording { status: StatusCode::BAD_REQUEST, ..Recording::default() });
        if takes_time {
            sleep(latency).await;
        }
        let mut response = Response::new(Full::new(body));
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        response.headers_mut().extend(is_let_in.then_some((LET_IN, HeaderValue::from(0))));
        Ok(response)
    }

    /// The answer to a read of the twin's own. `None` leaves it to do without, which never flatters the projection.
    fn assume(&self, principal: Principal, target: &str) -> Option<Recording> {
        let (route, key) = (Route::new(&Method::GET, target, None), Key(principal, url_of(target)));
        let time = Instant::now().checked_sub(LAG + JUST_BEFORE)?.max(*self.last_write.lock());
        if route.continues_a_list {
            return self.archive.answer(key, time).or_else(|| Some(assumed(page::merge(Vec::<Bytes>::new(), None))));
        } else if route.kind.is_none() {
            return Some(assumed("{}"));
        } else if !route.is_list {
            let listed = || self.archive.listed_resource(principal, &route, time).map(assumed);
            return self.archive.answer(key, time).or_else(listed);
        }
        let members = self.archive.assumed_list(key, time)?;
        let page_target = |number: usize| format!("{target}&%24skiptoken=assumed{number}");
        let count = members.len().div_ceil(ASSUMED_PAGE_SIZE);
        let mut pages = members.chunks(ASSUMED_PAGE_SIZE).enumerate().map(|(number, members)| {
            let link = (number + 1 < count).then(|| format!("{}{}", self.archive.upstream, page_target(number + 1)));
            (url_of(&page_target(number)), assumed(page::merge(members.to_vec(), link.as_deref())))
        });
        let (_, first) =
            pages.next().unwrap_or_else(|| (Digest::default(), assumed(page::merge(members.clone(), None))));
        for (url, mut page) in pages {
            self.archive.store(Key(principal, url), time, &mut page);
        }
        Some(first)
    }
}

fn assumed(body: impl Into<Bytes>) -> Recording {
    Recording { body: body.into(), latency: ASSUMED_LATENCY, ..Recording::default() }
}

pub(super) fn principal_of(exchange: &Exchange) -> Principal {
    exchange.call.claimed_principal().unwrap_or(Principal::ANONYMOUS)
}

//! Calls, replies and inner services for the layers' tests.

use std::{sync::Arc, time::Duration};

use http::{Method, Response, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn, util::BoxCloneSyncService};

use crate::{
    Config,
    arm::route::Route,
    layer::{
        collect::Collect,
        fill::Fill,
        lifetimes::Lifetimes,
        miss::{Demand, Fetched, Miss},
    },
    message::{Call, Failure, Fetch, Inner, Outcome, Reply, Token, body},
    metrics::Metrics,
    store::Store,
    tombstones::Tombstones,
};

pub(super) const ADDRESSES: &str = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Network/publicIPAddresses";
pub(super) const LATENCY: Duration = Duration::from_millis(100);

/// What a fake service was asked.
pub(super) type Seen<In> = Arc<Mutex<Vec<In>>>;
pub(super) type Fake<In, Out> = BoxCloneSyncService<In, Out, Failure>;

/// What layers share.
pub(super) struct Parts {
    pub(super) config: Config,
    pub(super) metrics: Arc<Metrics>,
    pub(super) store: Store,
    pub(super) tombstones: Arc<Tombstones>,
    pub(super) lifetimes: Arc<Lifetimes>,
}

impl Parts {
    pub(super) async fn new() -> Self {
        let (config, metrics) = (Config::default(), Arc::new(Metrics::new()));
        let store = Store::open(&config, &metrics).await.unwrap();
        let tombstones = Arc::new(Tombstones::new(&config, &store, metrics.clone()));
        Self { lifetimes: Arc::new(Lifetimes::new(&config)), config, metrics, store, tombstones }
    }

    pub(super) async fn miss(&self, mut call: Call) -> Miss {
        let (principal, ttl) = (call.claimed_principal().unwrap(), self.config.ttl.network);
        let stored = self.store.entries.lookup(principal, &call.route).await;
        (call.max_age, call.fetch) = (ttl, Some(Arc::new(Fetch::new(principal))));
        Miss {
            is_proven: call.has_trusted_token(),
            call,
            principal,
            stored,
            ttl,
            demand: Demand::WHOLE,
            may_use_list: true,
        }
    }

    /// Stores what `arm` answers, as the lowest layers do.
    pub(super) fn filling(&self, arm: Fake<Call, Reply>) -> Fake<Miss, Fetched> {
        let (entries, metrics) = (self.store.entries.clone(), Metrics::new());
        let fill = Fill::layer(entries.clone(), self.tombstones.clone(), self.lifetimes.clone(), usize::MAX, &metrics);
        Fake::new(fill.layer(Collect::layer(&self.config, entries).layer(arm)))
    }
}

/// A service that answers after [`LATENCY`]. `answer` also gets the number of requests before this one.
pub(super) fn fake<In: Clone + Send + 'static, Out: Send + 'static>(
    answer: impl Fn(&In, usize) -> Result<Out, Failure> + Clone + Send + Sync + 'static,
) -> (Fake<In, Out>, Seen<In>) {
    let seen = Seen::default();
    let log = seen.clone();
    let service = service_fn(move |request: In| {
        let result = answer(&request, log.lock().len());
        log.lock().push(request);
        async {
            sleep(LATENCY).await;
            result
        }
    });
    (Fake::new(service), seen)
}

pub(super) fn answering(status: u16, json: Value) -> (Fake<Call, Reply>, Seen<Call>) {
    fake(move |_, _| Ok(reply(status, &json)))
}

pub(super) fn reply(status: u16, json: &Value) -> Reply {
    let mut response = Response::new(body::whole(json.to_string()));
    *response.status_mut() = StatusCode::from_u16(status).unwrap();
    Reply::new(response, Outcome::Bypass)
}

pub(super) fn json_of(reply: &Reply) -> Value {
    serde_json::from_slice(&body::in_memory(reply.response.body()).unwrap()).unwrap()
}

/// A call with a token that ARM has yet to accept.
pub(super) fn unproven(method: Method, path: &str) -> Call {
    let target = format!("{path}?api-version=1");
    let mut call = Call::new(method.clone(), target.parse().unwrap(), Arc::new(Route::new(&method, &target, None)));
    call.headers.insert("authorization", "Bearer token".parse().unwrap());
    Call { token: Some(Arc::new(Token::new(b"token"))), ..call }
}

pub(super) fn call(method: Method, path: &str) -> Call {
    let call = unproven(method, path);
    call.token.as_ref().unwrap().accepted(Instant::now());
    call
}

pub(super) fn get(path: &str) -> Call {
    call(Method::GET, path)
}

pub(super) fn address(name: impl std::fmt::Display) -> String {
    format!("{ADDRESSES}/{name}")
}

pub(super) async fn send<In: Send, Out>(service: &impl Inner<In, Out>, request: In) -> Out {
    service.clone().oneshot(request).await.unwrap_or_else(|failure| panic!("{failure}"))
}

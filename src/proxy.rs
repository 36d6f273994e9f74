//! The whole proxy as one service, with no listener: the layers in their order.

use std::{
    convert::Infallible,
    net::IpAddr,
    sync::{Arc, Weak},
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, Response};
use prometheus::IntGauge;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::{Service, ServiceBuilder, ServiceExt, util::BoxCloneSyncService};

use crate::{
    Config, StartError, Transport,
    arm::{claims::Principal, effect::stamps_under, path::ArmPath},
    inventory::{self, Inventory},
    layer::{
        account::Account,
        admit::admit,
        batch::Batch,
        charge::Charge,
        check::CheckWrites,
        classify::Classify,
        client_rules::ClientRules,
        coalesce::Coalesce,
        collect::Collect,
        deletions::Deletions,
        deliver::Deliver,
        fill::Fill,
        hold::Hold,
        identify::{Identify, Tokens},
        invalidate::Invalidate,
        lease::Leasing,
        lifetimes::Lifetimes,
        links::Links,
        lookup::Lookup,
        observe::Observe,
        pace::Pace,
        paginate::Paginate,
        prefetch::Prefetch,
        prove::Prove,
        record::RecordReads,
        retry::RetryReads,
        shadow::Shadow,
        share::Share,
        trust::Trust,
        verify::{ListChecks, Verify},
    },
    message::{Body, Budget, Call, Entry, Failure, Reply},
    metrics::{Cause, Metrics},
    polls::Polls,
    quota::Quota,
    store::{Entries, Store},
    tombstones::Tombstones,
    trial::{StandIn, Trial, Twin},
    upstream::{Upstream, client},
    usage::{
        Usage,
        summary::{Order, Summary},
    },
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// A tower service that answers as Resource Manager would. Clones share one cache.
#[derive(Clone)]
pub struct Proxy {
    stack: Observe<Classify<BoxCloneSyncService<Call, Reply, Failure>>>,
    /// The stack below `classify`, where a trial plays its calls to a twin.
    calls: BoxCloneSyncService<Call, Reply, Failure>,
    usage: Arc<Usage>,
    /// Only in shadow mode.
    trial: Option<Arc<Trial>>,
    entries: Arc<dyn Entries>,
    metrics: Arc<Metrics>,
    writes: TaskTracker,
    stopping: CancellationToken,
    entry_count: IntGauge,
    entry_bytes: IntGauge,
    answer_bytes: IntGauge,
}

impl Proxy {
    /// A proxy in front of the configured upstream.
    pub async fn new(config: &Config) -> Result<Self, StartError> {
        Self::with_transport(config, client::transport(config)?).await
    }

    /// Fails where [`Self::new`] would, but starts nothing.
    pub(crate) fn check(config: &Config) -> Result<(), StartError> {
        client::transport(config)?;
        Store::check(config)?;
        inventory::check(config)
    }

    /// A proxy that reaches its upstream through `transport`.
    pub async fn with_transport(config: &Config, transport: Transport) -> Result<Self, StartError> {
        let metrics = Arc::new(Metrics::new());
        let store = Store::open(config, &metrics).await?;
        let tombstones = Arc::new(Tombstones::new(config, &store, metrics.clone()));
        let Store { entries, records, peers } = store;
        let lifetimes = Arc::new(Lifetimes::new(config));
        let list_checks = Arc::new(ListChecks::default());
        let quota = Arc::new(Quota::new(config, &metrics, peers.clone()));
        let (waiters, writes) = (Budget::new(config.limits.waiters as u64), TaskTracker::new());
        let via = HeaderValue::try_from(format!("1.1 armcache-{:016x}", fastrand::u64(..)))
            .map_err(|error| StartError::new("Via", error))?;
        // In shadow mode nothing is shared, merged, paced or checked, so callers get what they would get from ARM.
        let is_live = !config.shadow;
        let stopping = CancellationToken::new();
        let polls = Polls::new(config, quota.clone(), stopping.clone(), &metrics);
        let usage = Usage::start();
        let trial = if is_live { None } else { Some(Self::start_trial(config, &metrics).await?) };

        // Three stacks, the innermost first. In each, top to bottom is the order in which a request travels.

        // One call to ARM.
        let send = ServiceBuilder::new()
            .option_layer(is_live.then(|| RetryReads::layer(config, &metrics)))
            .layer(Charge::layer(usage.clone()))
            .layer(Pace::layer(quota.clone(), is_live))
            .layer(Collect::layer(config, entries.clone()))
            .layer(Trust::layer())
            .service(Upstream::new(config, transport, via.clone(), &metrics));
        let send = BoxCloneSyncService::new(send);

        // A read that the store could not answer.
        let fill = ServiceBuilder::new()
            .layer(Fill::layer(
                entries.clone(),
                tombstones.clone(),
                lifetimes.clone(),
                config.cache.entry_bytes(),
                &metrics,
            ))
            .layer(Paginate::layer(config))
            .service(send.clone());
        let fetch = ServiceBuilder::new()
            .layer(Prove::layer(send.clone(), &metrics))
            .layer(Prefetch::layer(
                config,
                entries.clone(),
                tombstones.clone(),
                lifetimes.clone(),
                list_checks.clone(),
                quota,
                &metrics,
            ))
            .layer(Coalesce::layer(&config.limits))
            // Below `coalesce`, so that a replica asks for one lease however many readers it has.
            .layer(Leasing::layer(peers))
            .service(fill);
        let fetch = ServiceBuilder::new()
            .layer(Verify::layer(list_checks.clone(), &metrics))
            .service(BoxCloneSyncService::new(fetch));
        let fetch = admit(waiters.clone(), fetch);

        // Every request.
        let tokens = Tokens::new(config.cache.token_bytes());
        let calls = ServiceBuilder::new()
            .layer(Identify::layer(tokens.clone()))
            // Above `invalidate`, which each of its attempts must pass, and `batch`, so that no part delays the rest.
            // Above `deliver`, which would count a held body as a large stream.
            .option_layer((is_live && config.quota.hold_polls).then(|| Hold::layer(polls)))
            .layer(Deliver::layer(config.cache.delivery_bytes()))
            // Above `links`, so that the links in each part are rewritten.
            .option_layer(is_live.then(|| Batch::layer(config, metrics.clone())))
            .layer(Account::layer(usage.clone()))
            // Above the cache, so that nothing stored depends on a caller's Host.
            .layer(Links::layer(config))
            // Below `links`, so that it follows ARM's own links.
            .layer(Inventory::layer(config, tombstones.clone(), &metrics)?)
            // Goes round all that follows, so callers get what they would get from ARM.
            .option_layer(trial.clone().map(|trial| Shadow::layer(trial, admit(waiters.clone(), send.clone()))))
            // Moves a write's stamps before its response can reach the caller.
            .layer(Invalidate::layer(entries.clone(), metrics.clone(), writes.clone()))
            // Above `lookup`, to see which reads the cache answered.
            .layer(RecordReads::layer(records.clone(), &metrics))
            .layer(Deletions::layer(tombstones.clone()))
            // Below `record`, since no caller is given what a check reads. Below `invalidate`, which its 412 must reach.
            .layer(CheckWrites::layer(config, records, &metrics))
            .layer(ClientRules::layer(lifetimes.clone(), &metrics))
            .layer(Lookup::layer(entries.clone(), tombstones, lifetimes, list_checks, fetch))
            .layer(Share::layer(entries.clone()))
            .service(admit(waiters, send));
        let calls = BoxCloneSyncService::new(calls);
        let stack = ServiceBuilder::new()
            .layer(Observe::layer(metrics.clone()))
            .layer(Classify::layer(config, via, tokens))
            .service(calls.clone());

        tokio::spawn(sweep(Arc::downgrade(&entries)));
        metrics
            .gauge("cache_capacity_bytes", "cache.max_size, of which entries may take three quarters.")
            .set(config.cache.max_size.as_u64() as i64);
        let entry_count = metrics.gauge("cache_entries", "Entries that this process holds.");
        let entry_bytes = metrics.gauge("cache_bytes", "Bytes that those entries hold.");
        let answer_bytes =
            metrics.gauge("answer_bytes", "Bytes of entries, evicted but unread ones too, and of fills.");
        Ok(Self {
            stack,
            calls,
            usage,
            trial,
            entries,
            metrics,
            writes,
            stopping,
            entry_count,
            entry_bytes,
            answer_bytes,
        })
    }

    /// The same proxy for the callers at one address, who then share its bounds fairly with those at others.
    pub fn for_peer(&self, address: IpAddr) -> Self {
        let mut proxy = self.clone();
        proxy.stack.inner_mut().peer = Some(address);
        proxy
    }

    /// Starts a trial, whose twin is a second proxy that caches as this one would.
    async fn start_trial(config: &Config, metrics: &Metrics) -> Result<Arc<Trial>, StartError> {
        let (stand_in, twin_config) = (StandIn::new(config), Trial::twin_config(config));
        let twin = Box::pin(Self::with_transport(&twin_config, stand_in.clone().transport())).await?;
        Ok(Trial::start(
            config,
            stand_in,
            Twin { calls: twin.calls, usage: twin.usage, metrics: twin.metrics },
            metrics,
        ))
    }

    /// Answers one request.
    pub fn handle<B>(&self, request: Request<B>) -> impl Future<Output = Response<Body>> + Send + use<B>
    where
        B: http_body::Body<Data = Bytes> + Send + 'static,
    {
        futures_util::FutureExt::map(self.stack.clone().oneshot(request), |Ok(response)| response)
    }

    /// The metrics, in Prometheus's text format.
    pub fn render_metrics(&self) -> String {
        let (count, bytes) = self.entries.size();
        self.entry_count.set(count as i64);
        self.entry_bytes.set(bytes as i64);
        self.answer_bytes.set(self.memory().used() as i64);
        self.metrics.render()
    }

    /// Who spends the quota, as JSON.
    pub fn usage(&self) -> Value {
        json!(self.usage_summary(usize::MAX, Order::Recent))
    }

    pub(crate) fn usage_summary(&self, limit: usize, order: Order) -> Summary {
        self.usage.summary(limit, order)
    }

    /// What the trial has found, as JSON. `None` outside shadow mode.
    pub fn report(&self) -> Option<Value> {
        self.trial.as_ref().map(|trial| json!(trial.report()))
    }

    /// The usage and metrics of the cache that answers or, in shadow mode, of the one that would.
    pub(crate) fn cache_accounts(&self) -> (&Usage, &Metrics) {
        self.trial.as_ref().map_or((&self.usage, &self.metrics), |trial| (&trial.twin().usage, &trial.twin().metrics))
    }

    /// Invalidates every entry at or under a resource id, and the lists that hold it.
    pub async fn purge(&self, prefix: &str) {
        self.entries.invalidate(&stamps_under(&ArmPath::parse(prefix))).await;
        self.metrics.invalidated(Cause::Purge);
    }

    /// Lets the held polls go, and holds no more.
    pub fn release_polls(&self) {
        self.stopping.cancel();
    }

    /// Waits for the writes under way, whose callers may have left.
    pub async fn finish_writes(&self) {
        self.writes.close();
        self.writes.wait().await;
    }

    pub(crate) fn entries(&self) -> Vec<(Principal, Arc<Entry>)> {
        self.entries.held()
    }

    pub(crate) fn memory(&self) -> &Budget {
        self.entries.memory()
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.metrics
    }
}

impl<B: http_body::Body<Data = Bytes> + Send + 'static> Service<Request<B>> for Proxy {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Service::<Request<B>>::poll_ready(&mut self.stack, context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        self.stack.call(request)
    }
}

async fn sweep(entries: Weak<dyn Entries>) {
    loop {
        sleep(SWEEP_INTERVAL).await;
        let Some(entries) = entries.upgrade() else { return };
        entries.sweep();
    }
}

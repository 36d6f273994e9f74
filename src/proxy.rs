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
use tokio::time::sleep;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::{
    Service, ServiceBuilder, ServiceExt,
    util::{BoxCloneSyncService, Either},
};

use crate::{
    Config, StartError, Transport,
    arm::{claims::Principal, effect::stamps_under, path::ArmPath},
    inventory::{self, Inventory},
    layer::{
        admit::admit,
        batch::Batch,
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
        trust::Trust,
    },
    message::{Body, Budget, Call, Entry, Failure, Reply},
    metrics::{Cause, Metrics},
    polls::Polls,
    quota::Quota,
    store::{Entries, Store},
    tombstones::Tombstones,
    upstream::{Upstream, client},
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// A tower service that answers as Resource Manager would. Clones share one cache.
#[derive(Clone)]
pub struct Proxy {
    stack: Observe<Classify<BoxCloneSyncService<Call, Reply, Failure>>>,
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
        let quota = Arc::new(Quota::new(config, &metrics, peers.clone()));
        let (waiters, writes) = (Budget::new(config.limits.waiters as u64), TaskTracker::new());
        let via = HeaderValue::try_from(format!("1.1 armcache-{:016x}", fastrand::u64(..)))
            .map_err(|error| StartError::new("Via", error))?;
        // In shadow mode nothing is shared, merged, paced or checked, so callers get what they would get from ARM.
        let is_live = !config.shadow;
        let stopping = CancellationToken::new();
        let polls = Polls::new(config, quota.clone(), stopping.clone(), &metrics);

        // Three stacks, the innermost first. In each, top to bottom is the order in which a request travels.

        // One call to ARM.
        let send = ServiceBuilder::new()
            .option_layer(is_live.then(|| RetryReads::layer(config, &metrics)))
            .option_layer(is_live.then(|| Pace::layer(quota.clone())))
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
            .option_layer(is_live.then(|| Paginate::layer(config)))
            .service(send.clone());
        let fetch = ServiceBuilder::new()
            .layer(Prove::layer(send.clone(), &metrics))
            .layer(Prefetch::layer(config, entries.clone(), tombstones.clone(), lifetimes.clone(), quota, &metrics))
            .layer(Coalesce::layer(&config.limits))
            // Below `coalesce`, so that a replica asks for one lease however many readers it has.
            .layer(Leasing::layer(peers))
            .service(fill.clone());
        let fetch = admit(waiters.clone(), if is_live { Either::Left(fetch) } else { Either::Right(fill) });

        // Every request.
        let tokens = Tokens::new(config.cache.token_bytes());
        let calls = ServiceBuilder::new()
            .layer(Identify::layer(tokens.clone()))
            .layer(Deliver::layer(config.cache.delivery_bytes()))
            // Above `invalidate`, which each of its attempts must pass, and `batch`, so that no part delays the rest.
            .option_layer((is_live && config.quota.hold_polls).then(|| Hold::layer(polls)))
            // Above `links`, so that the links in each part are rewritten.
            .option_layer(is_live.then(|| Batch::layer(config, metrics.clone())))
            // Above the cache, so that nothing stored depends on a caller's Host.
            .layer(Links::layer(config))
            // Below `links`, so that it follows ARM's own links.
            .layer(Inventory::layer(config, tombstones.clone(), &metrics)?)
            // Moves a write's stamps before its response can reach the caller.
            .layer(Invalidate::layer(entries.clone(), metrics.clone(), writes.clone()))
            // Above `lookup`, to see which reads the cache answered.
            .option_layer(is_live.then(|| RecordReads::layer(records.clone(), &metrics)))
            .option_layer(is_live.then(|| Deletions::layer(tombstones.clone())))
            // Below `record`, since no caller is given what a check reads. Below `invalidate`, which its 412 must reach.
            .option_layer(is_live.then(|| CheckWrites::layer(config, records, &metrics)))
            .option_layer(is_live.then(|| ClientRules::layer(lifetimes.clone(), &metrics)))
            .option_layer(config.shadow.then(|| Shadow::layer(admit(waiters.clone(), send.clone()), &metrics)))
            .layer(Lookup::layer(entries.clone(), tombstones, lifetimes, fetch))
            .service(admit(waiters, send));
        let stack = ServiceBuilder::new()
            .layer(Observe::layer(metrics.clone()))
            .layer(Classify::layer(config, via, tokens))
            .service(BoxCloneSyncService::new(calls));

        tokio::spawn(sweep(Arc::downgrade(&entries)));
        metrics
            .gauge("cache_capacity_bytes", "cache.max_size, of which entries may take three quarters.")
            .set(config.cache.max_size.as_u64() as i64);
        let entry_count = metrics.gauge("cache_entries", "Entries that this process holds.");
        let entry_bytes = metrics.gauge("cache_bytes", "Bytes that those entries hold.");
        let answer_bytes =
            metrics.gauge("answer_bytes", "Bytes of entries, evicted but unread ones too, and of fills.");
        Ok(Self { stack, entries, metrics, writes, stopping, entry_count, entry_bytes, answer_bytes })
    }

    /// The same proxy for the callers at one address, who then share its bounds fairly with those at others.
    pub fn for_peer(&self, address: IpAddr) -> Self {
        let mut proxy = self.clone();
        proxy.stack.inner_mut().peer = Some(address);
        proxy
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

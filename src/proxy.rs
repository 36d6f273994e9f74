//! The whole proxy as one service, with no listener: the layers in their order.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderValue, Request, Response};
use prometheus::IntGauge;
use tokio_util::task::TaskTracker;
use tower::{Service, ServiceBuilder};

use crate::{
    Body, Config, StartError, Transport,
    arm::{effect::stamps_under, path::ArmPath},
    call::{Answer, Reply},
    eventual::{Eventual, EventualFuture},
    failure::Failure,
    inventory::Inventory,
    layer::{
        Stack,
        admit::Admit,
        cache::Cache,
        classify::Classify,
        guard::Guard,
        identify::Identify,
        invalidate::Invalidate,
        layer,
        links::Links,
        observe::{self, Observe},
        paginate::Paginate,
        shadow::Shadow,
        throttle::{Quota, Throttle},
    },
    metrics::{Cause, Metrics},
    store::{self, EntrySummary, Store},
    upstream::{Upstream, client},
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// A tower service that answers as Resource Manager would. Clones share one cache.
#[derive(Clone)]
pub struct Proxy(Arc<Parts>);

struct Parts {
    classify: Classify,
    stack: Stack,
    store: Arc<dyn Store>,
    metrics: Arc<Metrics>,
    writes: TaskTracker,
    entries: IntGauge,
    bytes: IntGauge,
}

impl Proxy {
    /// A proxy in front of the configured upstream.
    pub async fn new(config: &Config) -> Result<Self, StartError> {
        Self::with_transport(config, client::transport(config)?).await
    }

    /// Fails where [`Self::new`] would, but starts nothing.
    pub(crate) fn check(config: &Config) -> Result<(), StartError> {
        drop(client::connector(config)?);
        store::check(config)?;
        Inventory::check(config)
    }

    /// A proxy that reaches its upstream through `transport`.
    pub async fn with_transport(config: &Config, transport: Transport) -> Result<Self, StartError> {
        let metrics = Arc::new(Metrics::new());
        let store = store::open(config, &metrics).await?;
        let tombstones = store.tombstones();
        let quota = Arc::new(Quota::new(config, &metrics, store.clone()));
        let writes = TaskTracker::new();
        let via = HeaderValue::try_from(format!("1.1 armcache-{:016x}", fastrand::u64(..)))
            .map_err(|error| StartError::new("Via", error))?;
        let upstream = Upstream::new(config, transport, via.clone(), &metrics);
        let cache = Cache::new(config, store.clone(), tombstones.clone(), quota.clone(), metrics.clone());
        let paginate = |patience| layer(Paginate { upstream: config.upstream_origin(), patience });

        // Top to bottom is the order in which a request travels.
        let caching = if config.shadow {
            // Nothing is merged, guarded or paced, so callers get what they would get from ARM.
            ServiceBuilder::new()
                .layer(layer(Shadow::new(cache, &metrics)))
                .layer(paginate(None))
                .service(upstream.into_stack())
        } else {
            ServiceBuilder::new()
                // Above the cache, to see which reads it answered.
                .layer(layer(Guard {
                    store: store.clone(),
                    tombstones: tombstones.clone(),
                    write_timeout: config.limits.write_timeout,
                }))
                .layer(layer(cache))
                .layer(paginate(Some(config.limits.list_timeout)))
                // Below the cache, so that hits still flow while ARM throttles us.
                .service(Throttle { quota, upstream }.into_stack())
        };
        let stack = ServiceBuilder::new()
            .layer(layer(Observe(metrics.clone())))
            .layer(layer(Admit::new(config.limits.waiters)))
            .layer(layer(Identify::new(config.cache.token_bytes())))
            // Reads through the layers below, with its caller's own token.
            .layer(layer(Inventory::new(config, tombstones, &metrics)?))
            // Above the cache, so that nothing stored depends on a caller's Host.
            .layer(layer(Links::new(config)))
            // Bumps before a write's response can reach the caller.
            .layer(layer(Invalidate {
                store: store.clone(),
                metrics: metrics.clone(),
                writes: writes.clone(),
                max_writes: config.limits.waiters,
            }))
            .service(caching);

        tokio::spawn(sweep(Arc::downgrade(&store)));
        metrics
            .gauge("cache_capacity_bytes", "cache.max_size, of which entries may take three quarters.")
            .set(config.cache.max_size.as_u64() as i64);
        Ok(Self(Arc::new(Parts {
            classify: Classify::new(config, via),
            stack,
            store,
            writes,
            entries: metrics.gauge("cache_entries", "Entries that this process holds."),
            bytes: metrics.gauge("cache_bytes", "Bytes that those entries hold."),
            metrics,
        })))
    }

    /// Answers one request.
    pub fn handle<B>(&self, request: Request<B>) -> impl Future<Output = Response<Body>> + Send + use<B>
    where
        B: http_body::Body<Data = Bytes> + Send + 'static,
    {
        ResponseFuture::of(self.answer(request)).map(|Ok(response)| response)
    }

    #[inline]
    pub(crate) fn answer<B: http_body::Body<Data = Bytes> + Send + 'static>(&self, request: Request<B>) -> Answer {
        self.0.classify.call(request).then(&self.0, |parts, call| match call {
            Ok(call) => parts.stack.run(call),
            Err(failure) => Eventual::Now(Ok(observe::refuse(&parts.metrics, failure))),
        })
    }

    /// The metrics, in Prometheus's text format.
    pub fn render_metrics(&self) -> String {
        let (entries, bytes) = self.0.store.size();
        self.0.entries.set(entries as i64);
        self.0.bytes.set(bytes as i64);
        self.0.metrics.render()
    }

    /// Invalidates every entry at or under a resource id, and the lists that hold it.
    pub async fn purge(&self, prefix: &str) {
        self.0.store.bump(stamps_under(&ArmPath::parse(prefix))).await;
        self.0.metrics.invalidated(Cause::Purge);
    }

    /// Waits for the writes under way, whose callers may have left.
    pub async fn finish_writes(&self) {
        self.0.writes.close();
        self.0.writes.wait().await;
    }

    pub(crate) fn entries(&self) -> Vec<EntrySummary> {
        self.0.store.entries()
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }
}

impl<B: http_body::Body<Data = Bytes> + Send + 'static> Service<Request<B>> for Proxy {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        ResponseFuture::of(self.answer(request))
    }
}

/// A response that may already be there.
pub struct ResponseFuture(EventualFuture<Result<Reply, Failure>>);

impl ResponseFuture {
    pub(crate) fn of(answer: Answer) -> Self {
        Self(answer.into_future())
    }
}

impl Future for ResponseFuture {
    type Output = Result<Response<Body>, Infallible>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(context).map(|reply| Ok(reply.unwrap_or_else(Reply::from).into_response()))
    }
}

async fn sweep(store: Weak<dyn Store>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let Some(store) = store.upgrade() else { return };
        store.sweep();
    }
}

//! Keeps connections to ARM so that a dead one costs a caller no more than one of its own would.
//!
//! A read that fails on a connection that may have been idle is sent again. A write cannot be, since it
//! may have arrived. So it takes only a connection on which the same token has just written.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, header};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::{
    client::legacy::{Client, Error, connect::Connect},
    rt::{TokioExecutor, TokioTimer},
};
use quick_cache::sync::Cache;

use crate::arm::digest::Digest;

/// Azure's front doors close a connection that has been idle for 61 s.
const READ_IDLE: (Duration, usize) = (Duration::from_secs(50), 256);
const WRITE_IDLE: (Duration, usize) = (Duration::from_secs(5), 32);
const MAX_POOLS: usize = 32;
/// An idle connection keeps its buffer. ARM's longest heads, with two signed links, take an eighth of this.
const READ_BUFFER: usize = 64 * 1024;

pub(super) struct Pools<C> {
    for_reads: C,
    for_writes: C,
    pools: Cache<Lane, Arc<Pool<C>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Lane {
    Reads,
    /// By the `Authorization` header.
    Writes(Digest),
}

struct Pool<C> {
    client: Client<C, Full<Bytes>>,
    /// Whether any connection was left open for another request.
    has_kept: AtomicBool,
}

/// Marks the response to a read that was sent twice.
#[derive(Clone)]
pub(super) struct Resent;

impl<C: Connect + Clone + Send + Sync + 'static> Pools<C> {
    pub(super) fn new(for_reads: C, for_writes: C) -> Self {
        Self { for_reads, for_writes, pools: Cache::new(MAX_POOLS) }
    }

    pub(super) async fn send(self: Arc<Self>, request: Request<Full<Bytes>>) -> Result<Response<Incoming>, Error> {
        if !request.method().is_safe() {
            let token = request.headers().get(header::AUTHORIZATION).map(HeaderValue::as_bytes);
            let lane = Lane::Writes(Digest::of(&[token.unwrap_or_default()]));
            return self.attempt(lane, &self.pool(lane), request).await;
        }
        let pool = self.pool(Lane::Reads);
        let may_be_reused = pool.has_kept.load(Relaxed);
        match self.attempt(Lane::Reads, &pool, request.clone()).await {
            Err(error) if may_be_reused && !error.is_connect() => {
                let mut response = self.attempt(Lane::Reads, &self.pool(Lane::Reads), request).await?;
                response.extensions_mut().insert(Resent);
                Ok(response)
            }
            result => result,
        }
    }

    async fn attempt(
        &self,
        lane: Lane,
        pool: &Arc<Pool<C>>,
        request: Request<Full<Bytes>>,
    ) -> Result<Response<Incoming>, Error> {
        let result = pool.client.request(request).await;
        match &result {
            Ok(response) if response.headers().get(header::CONNECTION).is_some_and(|value| value == "close") => {}
            Ok(_) => pool.has_kept.store(true, Relaxed),
            Err(error) if error.is_connect() => {}
            // What killed one connection has most likely killed those beside it.
            Err(_) => drop(self.pools.remove_if(&lane, |current| Arc::ptr_eq(current, pool))),
        }
        result
    }

    fn pool(&self, lane: Lane) -> Arc<Pool<C>> {
        let Ok(pool) = self.pools.get_or_insert_with(&lane, || {
            let (connector, (idle_timeout, max_idle)) = match lane {
                Lane::Reads => (&self.for_reads, READ_IDLE),
                Lane::Writes(_) => (&self.for_writes, WRITE_IDLE),
            };
            let client = Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(idle_timeout)
                .pool_max_idle_per_host(max_idle)
                .http1_max_buf_size(READ_BUFFER)
                .build(connector.clone());
            Ok::<_, std::convert::Infallible>(Arc::new(Pool { client, has_kept: false.into() }))
        });
        pool
    }
}

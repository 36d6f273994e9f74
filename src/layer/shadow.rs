//! Shadow mode: callers get ARM's own answers, and the cache's are only judged against them.

use std::sync::Arc;

use bytes::Bytes;
use prometheus::IntCounterVec;
use serde_json::Value;

use super::{
    Middleware, Stack,
    cache::{Cache, Rehearsal},
};
use crate::{
    body,
    call::{Answer, Call, Reply},
    eventual::Eventual,
    failure::Failure,
    metrics::{Metrics, type_label},
    offload::offload,
};

/// Larger bodies are compared as bytes only: parsed, they take many times their size.
const LARGEST_PARSED: usize = 1 << 20;

pub(crate) struct Shadow {
    cache: Arc<Cache>,
    reads: IntCounterVec,
}

impl Shadow {
    pub(crate) fn new(cache: Cache, metrics: &Metrics) -> Self {
        let help = "Cacheable reads in shadow mode: a miss, or a hit that was the same as ARM's answer, different, or unchecked.";
        Self { cache: Arc::new(cache), reads: metrics.counters("shadow_reads_total", help, &["type", "result"]) }
    }

    async fn judge(self: Arc<Self>, call: Call, next: Stack) -> Result<Reply, Failure> {
        let route = call.route.clone();
        let (mut real, rehearsal) = self.cache.clone().rehearse(call, next).await?;
        let result = match rehearsal {
            Rehearsal::Bypass => return Ok(real),
            Rehearsal::Miss => "miss",
            Rehearsal::Hit(_) if real.response.status().is_server_error() || real.response.status() == 429 => {
                "unchecked"
            }
            Rehearsal::Hit(cached) => match is_same(&mut real, cached).await? {
                true => "same",
                false => {
                    tracing::info!(resource = route.path.as_str(), "a hit would have differed from ARM's answer");
                    "different"
                }
            },
        };
        self.reads.with_label_values(&[type_label(route.kind), result]).inc();
        Ok(real)
    }
}

impl Middleware for Shadow {
    fn handle(self: &Arc<Self>, call: Call, next: &Stack) -> Answer {
        Eventual::later(self.clone().judge(call, next.clone()))
    }
}

async fn is_same(real: &mut Reply, mut cached: Reply) -> Result<bool, Failure> {
    let Some(ours) = body_within(&mut cached, usize::MAX).await? else { return Ok(false) };
    // Leaves room for ARM's indentation, which a member of a list may lack.
    let Some(arms) = body_within(real, ours.len() * 2 + LARGEST_PARSED).await? else { return Ok(false) };
    let is_same_json = move || {
        let parse = |json: &[u8]| (json.len() <= LARGEST_PARSED).then(|| serde_json::from_slice::<Value>(json).ok())?;
        ours == arms || parse(&ours).is_some_and(|ours| Some(ours) == parse(&arms))
    };
    Ok(real.response.status() == cached.response.status()
        && offload(http_body::Body::size_hint(real.response.body()).lower() as usize, is_same_json).await)
}

async fn body_within(reply: &mut Reply, limit: usize) -> Result<Option<Bytes>, Failure> {
    body::buffer(reply.response.body_mut(), |length| length <= limit).await.map_err(|error| Failure::upstream(&*error))
}

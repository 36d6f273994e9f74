//! Shadow mode: callers get ARM's own answers, and the cache's are only judged against them.

use http::header;
use prometheus::IntCounterVec;
use serde_json::Value;
use tower::{Layer, Service, ServiceExt, layer::layer_fn};

use crate::{
    message::{Answer, Call, Failure, Inner, Outcome, Reply, forward_to_inner},
    metrics::{Metrics, type_label},
    task::offload,
};

/// Larger bodies are compared as bytes only: parsed, they take many times their size.
const LARGEST_PARSED: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct Shadow<D, S> {
    /// Asks ARM for what the cache has answered.
    direct: D,
    reads: IntCounterVec,
    inner: S,
}

impl<D: Clone, S> Shadow<D, S> {
    pub(crate) fn layer(direct: D, metrics: &Metrics) -> impl Layer<S, Service = Self> + use<D, S> {
        let help = "Cacheable reads in shadow mode: a miss, or a hit that was the same as ARM's answer, different, or unchecked.";
        let reads = metrics.counters("shadow_reads_total", help, &["type", "result"]);
        layer_fn(move |inner| Self { direct: direct.clone(), reads: reads.clone(), inner })
    }
}

impl<D: Inner, S: Inner> Service<Call> for Shadow<D, S> {
    forward_to_inner!(Reply);

    fn call(&mut self, mut call: Call) -> Answer {
        call.headers.remove(header::ACCEPT_ENCODING);
        let (answer, direct, reads) = (self.inner.call(call.clone()), self.direct.clone(), self.reads.clone());
        Box::pin(async move {
            let (cached, route) = (answer.await?, call.route.clone());
            let count = |result| reads.with_label_values(&[type_label(route.kind), result]).inc();
            if !matches!(cached.outcome, Outcome::Hit | Outcome::Member | Outcome::Tombstone) {
                if cached.outcome == Outcome::Miss {
                    count("miss");
                }
                return Ok(cached);
            }
            let mut real = direct.oneshot(call).await?;
            if real.status().is_server_error() || real.status() == 429 {
                count("unchecked");
            } else if is_same(&mut real, cached).await? {
                count("same");
            } else {
                tracing::info!(resource = route.path.as_str(), "a hit would have differed from ARM's answer");
                count("different");
            }
            Ok(real)
        })
    }
}

async fn is_same(real: &mut Reply, mut cached: Reply) -> Result<bool, Failure> {
    let Some(ours) = cached.read(usize::MAX).await? else { return Ok(false) };
    // Leaves room for ARM's indentation, which a member of a list may lack.
    let Some(arms) = real.read(ours.len() * 2 + LARGEST_PARSED).await? else { return Ok(false) };
    let is_same_json = move || {
        let parse = |json: &[u8]| (json.len() <= LARGEST_PARSED).then(|| serde_json::from_slice::<Value>(json).ok())?;
        ours == arms || parse(&ours).is_some_and(|ours| Some(ours) == parse(&arms))
    };
    Ok(real.response.status() == cached.response.status()
        && offload(http_body::Body::size_hint(real.response.body()).lower() as usize, is_same_json).await)
}

//! Lets equal GETs of what is not cached share one call. Only those of one token do, and nothing is kept.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::Either;
use http::{HeaderMap, HeaderName, Method, Response, StatusCode, header};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tower::{Layer, Service, ServiceExt, layer::layer_fn};

use crate::{
    arm::{
        claims::Principal,
        digest::Digest,
        route::{Action, Route},
    },
    message::{Answer, Budget, Call, Failure, Inner, Outcome, Reply, Version, body, forward_to_inner},
    store::Entries,
    task::InFlight,
};

/// How long a call can be joined. No check before a write covers these answers, so they must be all but current.
const OPEN_FOR: Duration = Duration::from_secs(1);
/// How long a reader who joined waits before it makes its own call as well.
const LONGEST_WAIT: Duration = Duration::from_millis(1_500);
/// For all answers that are being read for several readers.
const MEMORY: u64 = 8 << 20;
const CLIENT_REQUEST_ID: HeaderName = HeaderName::from_static("x-ms-client-request-id");
/// They name a request or its sender, and have no bearing on the answer. Every other header must be equal.
const IGNORED_HEADERS: [&str; 6] =
    ["x-ms-client-request-id", "x-ms-correlation-request-id", "request-id", "traceparent", "tracestate", "user-agent"];

#[derive(Clone)]
pub(crate) struct Share<S> {
    sharer: Arc<Sharer>,
    inner: S,
}

struct Sharer {
    entries: Arc<dyn Entries>,
    /// Each gives nothing if its answer is for the first reader alone.
    calls: InFlight<Digest, Option<Result<WholeAnswer, Failure>>, Arc<Running>>,
    memory: Budget,
}

struct Running {
    began: Instant,
    /// Any write in the subscription changes it.
    version: Version,
    /// Each reader holds a receiver.
    readers: watch::Sender<()>,
    /// For the first reader.
    reply: Mutex<Option<Result<Reply, Failure>>>,
}

#[derive(Clone)]
struct WholeAnswer(StatusCode, Arc<HeaderMap>, Bytes);

impl<S> Share<S> {
    pub(crate) fn layer(entries: Arc<dyn Entries>) -> impl Layer<S, Service = Self> {
        let sharer = Arc::new(Sharer { entries, calls: InFlight::default(), memory: Budget::new(MEMORY) });
        layer_fn(move |inner| Self { sharer: sharer.clone(), inner })
    }
}

impl<S: Inner> Service<Call> for Share<S> {
    forward_to_inner!(Reply, Either<S::Future, Answer>);

    fn call(&mut self, call: Call) -> Self::Future {
        match key_of(&call) {
            Some(key) => Either::Right(Box::pin(self.sharer.clone().read(key, call, self.inner.clone()))),
            None => Either::Left(self.inner.call(call)),
        }
    }
}

/// `None` for a call that is never shared: a poll, or one outside a subscription, where no stamp shows a write.
fn key_of(call: &Call) -> Option<Digest> {
    let is_plain_get =
        call.method == Method::GET && matches!(call.route.action, Action::Forward) && call.body.is_empty();
    let wants_own = call.headers.contains_key(header::CACHE_CONTROL) || call.headers.contains_key(header::PRAGMA);
    if !is_plain_get || wants_own || call.route.subscription.is_none() || !call.route.path.is_clean() {
        return None;
    }
    let token = call.token.as_ref()?.id.0.to_le_bytes();
    let headers = call.headers.iter().filter(|(name, _)| !IGNORED_HEADERS.contains(&name.as_str()));
    let headers = headers.filter(|(name, _)| *name != header::AUTHORIZATION);
    let mut headers: Vec<_> = headers.map(|(name, value)| [name.as_str().as_bytes(), value.as_bytes()]).collect();
    headers.sort_by_key(|[name, _]| *name);
    Some(Digest::of(&[&[&token, call.target.as_str().as_bytes()], headers.as_flattened()].concat()))
}

impl Sharer {
    async fn read(self: Arc<Self>, key: Digest, call: Call, inner: impl Inner) -> Result<Reply, Failure> {
        let version = self.version(&call).await;
        let (readers, first) = watch::channel(());
        let own = Arc::new(Running { began: Instant::now(), version, readers, reply: Mutex::default() });
        let Ok((task, is_own)) = self.calls.join_or_try_start(
            key,
            |running| running.version == version && running.began.elapsed() < OPEN_FOR.min(call.max_age),
            |_| Ok::<_, Infallible>((own.clone(), self.clone().send(own.clone(), call.clone(), inner.clone()))),
        );
        if is_own {
            task.result().await;
            drop(first);
            return own.reply.lock().take().unwrap_or_else(|| Err(Failure::Upstream("the call was aborted".into())));
        }
        let _reader = task.about.readers.subscribe();
        let request_id = call.headers.get(CLIENT_REQUEST_ID).cloned();
        let mut alone = std::pin::pin!(inner.oneshot(call));
        let late = async {
            sleep(LONGEST_WAIT).await;
            alone.as_mut().await
        };
        let shared = tokio::select! {
            biased;
            shared = task.result() => shared.flatten(),
            reply = late => return reply,
        };
        let Some(WholeAnswer(status, headers, bytes)) = shared.transpose()? else { return alone.await };
        let mut response = Response::new(body::whole(bytes));
        (*response.status_mut(), *response.headers_mut()) = (status, (*headers).clone());
        let echo = response.headers_mut().remove(CLIENT_REQUEST_ID).and(request_id);
        response.headers_mut().extend(echo.map(|id| (CLIENT_REQUEST_ID, id)));
        Ok(Reply::new(response, Outcome::Coalesced))
    }

    /// A type outside the table has the stamps that it would have if config added it.
    async fn version(&self, call: &Call) -> Version {
        let route = match call.route.kind {
            Some(_) => call.route.clone(),
            None => Route::with_extra_types(&Method::GET, call.target.path(), None, |_| Some(Duration::ZERO)).into(),
        };
        self.entries.begin(call.claimed_principal().unwrap_or(Principal::ANONYMOUS), &route).await.version
    }

    /// Makes the call, unless all its readers hang up. The answer stays a stream if nobody has joined.
    async fn send(
        self: Arc<Self>,
        running: Arc<Running>,
        call: Call,
        inner: impl Inner,
    ) -> Option<Result<WholeAnswer, Failure>> {
        let answer = async {
            let mut reply = inner.oneshot(call).await?;
            let (mut memory, is_joined) = (self.memory.reservation(), running.readers.receiver_count() > 1);
            if is_joined {
                body::buffer(reply.response.body_mut(), |length| memory.grow_to(length)).await?;
            }
            Ok::<_, Failure>(reply)
        };
        let reply = tokio::select! {
            reply = answer => reply,
            () = running.readers.closed() => return None,
        };
        let whole = |reply: &Reply| {
            let bytes = body::in_memory(reply.response.body())?;
            Some(WholeAnswer(reply.status(), Arc::new(reply.response.headers().clone()), bytes))
        };
        let shared = reply.as_ref().map(whole).map_err(Failure::clone).transpose();
        *running.reply.lock() = Some(reply);
        shared
    }
}

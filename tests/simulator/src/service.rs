//! The way of a request: arrival, a wait, the state, another wait, the answer.

use std::{
    future::pending,
    io,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};

use crate::{
    Body, CallKind, Fault, Role, Simulator, TENANT, bodies::metadata, call::Call, identity::object_id, login,
    random::guid, reply::Reply, simulator::State, wire,
};

impl tower::Service<Request<Full<Bytes>>> for Simulator {
    type Response = Response<Body>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Response<Body>>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Full<Bytes>>) -> Self::Future {
        let simulator = self.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let Ok(body) = body.collect().await;
            simulator.handle(Request::from_parts(head, body.to_bytes())).await
        })
    }
}

impl Simulator {
    /// Answers one request. The only error is an injected reset.
    pub async fn handle(&self, request: Request<Bytes>) -> io::Result<Response<Body>> {
        let call = Call::new(request);
        let beside_arm =
            if call.path.segment(0) == "_simulator" { Some(self.control(&call)) } else { login::answer(self, &call) };
        if let Some(reply) = beside_arm {
            return wire::response(reply.unwrap_or_else(|error| error), false, None);
        }
        self.handle_arm(call).await
    }

    pub(crate) async fn handle_arm(&self, call: Call) -> io::Result<Response<Body>> {
        let Arrival { sequence, fault, waits: (before, after), gzip } = self.lock().arrive(&call);
        sleep(before).await;
        let meet = |state: &mut State| (state.answer(&call).unwrap_or_else(|error| error), state.world.store.revision);
        let (mut real, revision) =
            fault.as_ref().is_none_or(Fault::lets_through).then(|| meet(&mut self.lock())).unzip();
        if call.kind == CallKind::Batch && real.as_ref().is_some_and(|admission| admission.status == 200) {
            real = Some(self.batch(&call).await.unwrap_or_else(|error| error));
        }
        sleep(after).await;
        match fault {
            Some(Fault::Hang) => pending().await,
            Some(Fault::Delay(delay)) => sleep(delay).await,
            _ => {}
        }
        let reply = match &fault {
            Some(Fault::ResetAfterEffect) => None,
            Some(Fault::Body(body)) => real.map(|reply| Reply { body: body.clone().into(), ..reply }),
            Some(fault) => fault.reply(&call).or(real),
            None => real,
        };
        {
            let State { journal, world, .. } = &mut *self.lock();
            journal.ended(sequence, revision, reply.as_ref(), world.config.log_bodies);
        }
        let reply = reply.ok_or_else(wire::reset)?;
        wire::response(with_usual_headers(reply, &call, sequence), gzip, fault.as_ref())
    }
}

struct Arrival {
    sequence: u64,
    fault: Option<Fault>,
    waits: (Duration, Duration),
    gzip: bool,
}

impl State {
    fn arrive(&mut self, call: &Call) -> Arrival {
        let config = &self.world.config;
        let latency = match call.kind {
            CallKind::List => config.page_latency,
            CallKind::Write => config.write_latency,
            _ => config.member_latency,
        };
        let fault = self.faults.take(call);
        self.journal.counters.faults += u64::from(fault.is_some());
        Arrival {
            sequence: self.journal.arrived(call, self.directory.holder(call), config.log_capacity),
            fault,
            waits: latency.draw(&mut self.random),
            gzip: config.gzip && call.header("accept-encoding").is_some_and(|codings| codings.contains("gzip")),
        }
    }

    fn answer(&mut self, call: &Call) -> Result<Reply, Reply> {
        let world = &self.world;
        let version = call.parameter("api-version").ok_or_else(|| {
            Reply::gateway_error(
                400,
                "MissingApiVersionParameter",
                "The api-version query parameter is required for all requests.",
            )
        });
        if call.kind == CallKind::Metadata {
            return Ok(Reply::ok(&metadata::endpoints(version?, world.origin(), world.login_origin())));
        }
        let (principal, role) = self.directory.admit(call, world.login_origin())?;
        if version? != "2018-10-01" && world.config.strict_scale_set_network && call.path.is_scale_set_network() {
            let message = "No registered resource provider was found for this API version and type.";
            return Err(Reply::gateway_error(400, "NoRegisteredProviderFound", message));
        }
        if call.kind == CallKind::Batch {
            return Ok(Reply::empty(200));
        }

        // A read's charge depends on its answer; a write must be paid for before it has an effect.
        let read = (call.kind != CallKind::Write).then(|| self.dispatch(call, &role));
        let charge = read.as_ref().map_or(1, |reply| reply.charge);
        let receipt = self.quota.charge(call, &principal, charge, &self.world.config);
        let counters = &mut self.journal.counters;
        for (policy, tokens) in receipt.charges {
            *counters.by_policy.entry(policy).or_default() += tokens;
        }
        if receipt.refusal.is_some() {
            counters.throttled += 1;
        } else {
            counters.charged += charge;
        }
        let mut reply = receipt.refusal.or(read).unwrap_or_else(|| self.dispatch(call, &role));
        reply.headers.extend(receipt.headers);
        Ok(reply.with("x-ms-operation-identifier", format!("tenantId={TENANT},objectId={}", object_id(&principal))))
    }

    fn dispatch(&mut self, call: &Call, role: &Role) -> Reply {
        let answer = match call.kind {
            CallKind::Write => self.world.write(call),
            CallKind::Poll => self.world.poll(call),
            CallKind::List => self.world.read_list(call, role),
            CallKind::Member | CallKind::Metadata | CallKind::Batch => self.world.read_member(call),
        };
        answer.unwrap_or_else(|error| if call.path.is_dns() { error.unwrapped() } else { error })
    }
}

fn with_usual_headers(reply: Reply, call: &Call, sequence: u64) -> Reply {
    let id = guid(&format!("request {sequence}"));
    let mut reply = reply
        .with("cache-control", "no-cache")
        .with("pragma", "no-cache")
        .with("expires", "-1")
        .with("strict-transport-security", "max-age=31536000; includeSubDomains")
        .with("x-content-type-options", "nosniff")
        .with("x-cache", "CONFIG_NOCACHE")
        .with("x-ms-request-id", &id)
        .with("x-ms-correlation-request-id", call.header("x-ms-correlation-request-id").unwrap_or(&id))
        .with("x-ms-routing-request-id", format!("EASTUS:{id}"));
    if call.header("x-ms-return-client-request-id").is_some_and(|wanted| wanted.eq_ignore_ascii_case("true")) {
        reply.headers.extend(call.header("x-ms-client-request-id").map(|id| ("x-ms-client-request-id", id.to_owned())));
    }
    reply
}

/// A timer of zero would still wait for the next millisecond.
async fn sleep(duration: Duration) {
    if !duration.is_zero() {
        tokio::time::sleep(duration).await;
    }
}

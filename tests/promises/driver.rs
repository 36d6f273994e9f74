//! Concurrent callers, outside changes and faults. Works with a paused clock or a real one.

use std::{
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use arm_simulator::{CallKind, Fault, Matcher, Outcome, TokenOptions, forge};
use armcache::Proxy;
use fastrand::Rng;
use futures_util::future::{join, join_all};
use harness::{Caller, Reply};
use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::scenario::{Family, Kind, POOL_SIZE, RUN_MILLIS, Scenario};

const CALLERS: u64 = 8;
const VERSIONS: [&str; 2] = ["2024-11-01", "2024-03-01"];
const MAX_POLLS: usize = 12;

/// One request to a proxy, and its answer.
pub(crate) struct Exchange {
    /// Its place among all starts and ends, and also its client request id.
    pub(crate) started: u64,
    pub(crate) ended: u64,
    pub(crate) at: Instant,
    /// `None` for a forged token.
    pub(crate) principal: Option<&'static str>,
    /// In lower case. For a poll, the path of its write.
    pub(crate) path: String,
    pub(crate) version: &'static str,
    pub(crate) purpose: Purpose,
    pub(crate) reply: Reply,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Read,
    /// A read with `Cache-Control: no-cache`.
    Refresh,
    Write,
    Poll,
}

impl Exchange {
    /// Whether this poll told its caller that the operation is over.
    pub(crate) fn ends_operation(&self) -> bool {
        self.purpose == Purpose::Poll && is_final(&self.reply)
    }
}

fn is_final(poll: &Reply) -> bool {
    let is_running = serde_json::from_slice(&poll.body).is_ok_and(|body: Value| body["status"] == "InProgress");
    matches!(poll.status.as_u16(), 200 | 400 | 409) && !is_running
}

/// Runs the scenario, sending each request to a random proxy. Gives the exchanges in the order of their ends.
pub(crate) async fn drive(scenario: &Scenario, proxies: &[Proxy]) -> Vec<Exchange> {
    let run = Run {
        scenario,
        proxies,
        began: Instant::now(),
        order: AtomicU64::new(0),
        tokens: Mutex::new(scenario.principals.iter().map(|principal| principal.token.clone()).collect()),
        trace: Mutex::default(),
    };
    let mut random = Rng::with_seed(scenario.seed);
    let callers = join_all((0..CALLERS).map(|_| run.call(random.fork())).collect::<Vec<_>>());
    join(callers, run.disturb(random.fork())).await;
    run.trace.into_inner()
}

struct Run<'a> {
    scenario: &'a Scenario,
    proxies: &'a [Proxy],
    began: Instant,
    order: AtomicU64,
    /// Each principal's newest token.
    tokens: Mutex<Vec<String>>,
    trace: Mutex<Vec<Exchange>>,
}

/// A few steps around one resource, so that they meet in the cache.
#[derive(Clone)]
struct Visit<'a> {
    run: &'a Run<'a>,
    random: Rng,
    family: &'a Family,
    member: &'a str,
    principal: Option<&'static str>,
    token: String,
    version: &'static str,
}

fn pick<'a, T>(random: &mut Rng, items: &'a [T]) -> &'a T {
    &items[random.usize(..items.len())]
}

impl Run<'_> {
    fn progress(&self) -> f64 {
        self.began.elapsed().div_duration_f64(self.scenario.millis(RUN_MILLIS))
    }

    /// Entries get their full TTL only when no write has come for a while.
    fn is_lull(&self) -> bool {
        (0.35..0.85).contains(&self.progress())
    }

    async fn pause(&self, random: &mut Rng, most_millis: u64) {
        sleep(self.scenario.millis(random.u64(1..most_millis))).await;
    }

    async fn call(&self, mut random: Rng) {
        while self.progress() < 1.0 {
            let family = pick(&mut random, &self.scenario.families);
            let who = *pick(&mut random, &[0, 0, 0, 0, 0, 0, 0, 1, 1, 2, 2, 3, 4]);
            let (token, is_forged) = (self.tokens.lock()[who].clone(), random.u8(..16) == 0);
            let mut visit = Visit {
                run: self,
                family,
                member: pick(&mut random, &family.members).as_str(),
                principal: (!is_forged).then_some(self.scenario.principals[who].name),
                token: if is_forged { forge(&token) } else { token },
                version: VERSIONS[usize::from(random.u8(..6) == 0)],
                random: random.fork(),
            };
            for _ in 0..random.u8(3..9) {
                visit.step().await;
                self.pause(&mut random, 300).await;
            }
        }
    }

    /// Injects faults, spoils operations and rotates tokens.
    async fn disturb(&self, mut random: Rng) {
        let Scenario { arm, principals, .. } = self.scenario;
        while self.progress() < 1.0 {
            self.pause(&mut random, 1_500).await;
            let of = |kind| Matcher::any().kind(kind);
            let read = of(*pick(&mut random, &[CallKind::Member, CallKind::List]));
            let delay = Fault::Delay(self.scenario.millis(random.u64(500..7_000)));
            let broken = pick(&mut random, &[Fault::Status(500), Fault::Status(503), Fault::Reset]).clone();
            match random.u8(..24) {
                0..5 => arm.inject(read, delay, 1),
                5..8 => arm.inject(read, broken, random.usize(1..5)),
                8..10 => arm.inject(Matcher::any().page(2), broken, random.usize(1..4)),
                // A first page may be streamed through, and then a cut rightly breaks the caller's body too.
                10 if read.kind == Some(CallKind::List) => arm.inject(read.page(2), Fault::CutBody, 1),
                10 => arm.inject(read, Fault::CutBody, 1),
                11 if random.u8(..3) == 0 => arm.inject(read, Fault::Hang, 1),
                12 if random.u8(..3) == 0 => arm.inject(read, Fault::Throttle(1), 1),
                13 => arm.inject(of(CallKind::Write), Fault::StatusAfterEffect(500), 1),
                14 => arm.inject(of(CallKind::Write), Fault::ResetAfterEffect, 1),
                15 => arm.inject(of(CallKind::Write), delay, 1),
                16 => arm.inject(of(CallKind::Poll), broken, 1),
                17 => arm.plan_outcome(*pick(&mut random, &[Outcome::Failed, Outcome::Canceled])),
                18..21 => {
                    let who = *pick(&mut random, &[0, 2, 3]);
                    let token = arm.mint(principals[who].name, TokenOptions::default());
                    let old = std::mem::replace(&mut self.tokens.lock()[who], token);
                    if random.bool() {
                        arm.revoke(&old);
                    }
                }
                _ => {}
            }
        }
        arm.clear_faults();
    }
}

impl Visit<'_> {
    async fn step(&mut self) {
        match self.random.u8(..24) {
            0..8 => self.read(self.member, Purpose::Read).await,
            8..12 => self.read_container().await,
            12..14 => self.read(self.member, Purpose::Refresh).await,
            14 => self.sweep().await,
            15 => drop(join(self.fork().read_around(), self.fork().read_around()).await),
            16..18 => self.change_outside(),
            18 => {
                self.read_container().await;
                self.change_outside();
                self.read(self.member, Purpose::Refresh).await;
                self.read(self.member, Purpose::Read).await;
            }
            19 => {
                let patience = self.run.scenario.millis(self.random.u64(1..100));
                let _hung_up = timeout(patience, self.read_around()).await;
            }
            20..22 if !self.run.is_lull() => drop(join(self.fork().write(), self.fork().keep_reading()).await),
            _ => self.read_around().await,
        }
    }

    fn fork(&mut self) -> Self {
        Self { random: self.random.fork(), ..self.clone() }
    }

    async fn read_container(&mut self) {
        let container = pick(&mut self.random, &self.family.containers);
        self.read(container, Purpose::Read).await;
    }

    async fn read_around(&mut self) {
        if self.random.bool() { self.read(self.member, Purpose::Read).await } else { self.read_container().await }
    }

    /// Keeps fetches in flight while a write ends.
    async fn keep_reading(&mut self) {
        for _ in 0..3 {
            self.run.pause(&mut self.random, 200).await;
            self.read_around().await;
        }
    }

    async fn sweep(&mut self) {
        for ids in self.family.members.chunks(self.random.usize(1..6)) {
            let reads = ids.iter().map(|id| (self.fork(), id));
            join_all(reads.map(async |(mut visit, id)| visit.read(id, Purpose::Read).await)).await;
        }
    }

    async fn read(&mut self, path: &str, purpose: Purpose) {
        let url = self.url(path);
        self.send(purpose, path, Method::GET, &url, String::new()).await;
    }

    fn change_outside(&mut self) {
        let arm = &self.run.scenario.arm;
        match (self.family.kind, arm.resource(self.member).is_some()) {
            (Kind::Plain | Kind::ScaleSet, false) => arm.put(self.member, self.family.template.clone()),
            (Kind::Instance, false) => drop(arm.scale(ancestor(self.member, 2), POOL_SIZE)),
            (Kind::Dependent, _) => drop(arm.touch(self.member)),
            _ if self.random.u8(..5) == 0 => drop(arm.delete(self.member)),
            _ => drop(arm.touch(self.member)),
        }
    }

    fn choose_write(&mut self) -> (Method, String, Value) {
        let member = self.member.to_owned();
        let tags = json!({ "tags": { "mark": self.random.u32(..).to_string() } });
        match (self.family.kind, self.random.u8(..6)) {
            (Kind::Instance, 0) => {
                let instance = member.rsplit('/').next();
                (Method::POST, format!("{}/delete", ancestor(&member, 2)), json!({ "instanceIds": [instance] }))
            }
            (Kind::Instance, 1 | 2) => {
                (Method::PATCH, ancestor(&member, 2).into(), json!({ "sku": { "capacity": POOL_SIZE } }))
            }
            (Kind::Instance, 3) => (Method::POST, format!("{member}/restart"), json!({})),
            (Kind::Dependent, _) => {
                // A write of a related type.
                let machine = &self.family.template["properties"]["virtualMachine"]["id"];
                (Method::PATCH, machine.as_str().unwrap().into(), tags)
            }
            (Kind::Plain | Kind::ScaleSet, 0..=2) => (Method::PUT, member, self.family.template.clone()),
            (Kind::Plain, 3) => {
                let path = format!("{member}/providers/Microsoft.Resources/tags/default");
                (Method::PUT, path, json!({ "properties": tags }))
            }
            (_, 4) => (Method::PATCH, member, tags),
            _ => (Method::DELETE, member, json!({})),
        }
    }

    async fn write(&mut self) {
        let (method, path, mut body) = self.choose_write();
        body.as_object_mut().unwrap().remove("etag");
        let url = self.url(&path);
        let reply = self.send(Purpose::Write, &path, method, &url, body.to_string()).await;
        self.read_around().await;
        let links: Vec<_> = ["azure-asyncoperation", "location"].iter().filter_map(|name| reply.header(name)).collect();
        // Some callers never poll.
        if links.is_empty() || self.random.u8(..6) == 0 {
            return;
        }
        let link = *pick(&mut self.random, &links);
        for _ in 0..MAX_POLLS {
            self.run.pause(&mut self.random, 1_000).await;
            let poll = self.send(Purpose::Poll, &path, Method::GET, link, String::new()).await;
            self.read_around().await;
            if is_final(&poll) {
                return self.read(self.member, Purpose::Read).await;
            }
        }
    }

    fn url(&mut self, path: &str) -> String {
        let path = match self.random.u8(..4) {
            0 => path.to_ascii_lowercase(),
            1 => path.replace("/cluster/", "/CLUSTER/").replace("resourceGroups", "resourcegroups"),
            _ => path.to_owned(),
        };
        format!("{path}?api-version={}", self.version)
    }

    async fn send(&mut self, purpose: Purpose, path: &str, method: Method, url: &str, body: String) -> Reply {
        let (run, at) = (self.run, Instant::now());
        let started = run.order.fetch_add(1, SeqCst);
        let mut caller = Caller::new(pick(&mut self.random, run.proxies), &self.token)
            .with("x-ms-client-request-id", &started.to_string());
        if purpose == Purpose::Refresh {
            caller = caller.with("cache-control", "no-cache");
        }
        let reply = timeout(Duration::from_secs(600), caller.send(method, url, body)).await.expect("an answer");
        run.trace.lock().push(Exchange {
            started,
            ended: run.order.fetch_add(1, SeqCst),
            at,
            principal: self.principal,
            path: path.to_ascii_lowercase(),
            version: self.version,
            purpose,
            reply: reply.clone(),
        });
        reply
    }
}

/// `path` less its last segments.
pub(crate) fn ancestor(path: &str, segments: usize) -> &str {
    path.rsplitn(segments + 1, '/').last().unwrap()
}

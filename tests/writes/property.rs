//! Seeded runs of workers that read, edit and write, among outside changes and bystanders.
//!
//! Every change adds or removes a *mark* of its own: a tag, a rule or an address. No write that succeeds may
//! undo one that was made before its read, and no 412 of ours may come without one. `ARMCACHE_SEEDS=0..200` runs more.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use arm_simulator::{Role, ScaleSet, Simulator, forge};
use armcache::{Config, Proxy, Transport};
use bytes::Bytes;
use fastrand::Rng;
use futures_util::future::{join, join_all};
use harness::{Redis, Reply};
use http::{Method, Request};
use http_body_util::Full;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tower::ServiceExt;

use crate::rig::{Program, without_etag};

/// Two workers of one program, and a second program of the same identity.
const AGENTS: [&str; 3] = ["AZURECLI/2", "AZURECLI/2", "terraform"];
/// The mark that every resource has.
const EXISTS: &str = "existence";

type Marks = BTreeSet<String>;

struct Subject {
    id: String,
    /// Its own URL, and the lists and parents that show it.
    sources: Vec<String>,
    /// Where its marks are.
    pointer: &'static str,
    template: Value,
    /// Only the last worker changes it, so it has no cause for a 412.
    is_quiet: bool,
}

/// What ARM did with one write.
struct Applied {
    before: Marks,
    after: Marks,
    /// The marks that had last changed before the write's read began, and when.
    settled: BTreeMap<String, u64>,
    at: u64,
}

/// Times are ticks of `clock`.
#[derive(Default)]
struct Log {
    clock: u64,
    /// When each mark of each resource last came or went. A write's change counts from its response.
    changed: BTreeMap<(String, String), u64>,
    /// When each resource was last made.
    made: BTreeMap<String, u64>,
    /// By the time at which the write's read began.
    applied: BTreeMap<u64, Applied>,
    /// Each read's program and URL, and when it began and ended.
    reads: Vec<(&'static str, String, u64, u64)>,
    /// Each refused write's program and resource, and the time from its read to its refusal.
    refused: Vec<(&'static str, String, std::ops::Range<u64>)>,
    coverage: BTreeMap<String, usize>,
}

struct Run {
    arm: Simulator,
    subjects: Arc<Vec<Subject>>,
    log: Arc<Mutex<Log>>,
    config: Config,
    /// Multiplies every duration.
    scale: f64,
}

impl Log {
    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    fn note_changes(&mut self, id: &str, before: &Marks, after: &Marks, at: u64) {
        if before.is_empty() && !after.is_empty() {
            self.made.insert(id.to_owned(), at.min(self.clock));
        }
        self.changed.extend(before.symmetric_difference(after).map(|mark| ((id.to_owned(), mark.clone()), at)));
    }

    fn count(&mut self, what: String) {
        *self.coverage.entry(what).or_default() += 1;
    }
}

impl Subject {
    fn marks(&self, resource: Option<&Value>) -> Marks {
        let Some(resource) = resource else { return Marks::new() };
        let names: Vec<&str> = match resource.pointer(self.pointer) {
            Some(Value::Object(tags)) => tags.keys().map(String::as_str).collect(),
            Some(Value::Array(items)) => {
                items.iter().map(|item| item["name"].as_str().or(item.as_str()).unwrap()).collect()
            }
            _ => Vec::new(),
        };
        names.into_iter().chain([EXISTS]).map(str::to_owned).collect()
    }

    fn mark(&self, resource: &mut Value, mark: &str) {
        match self.pointer.strip_prefix("/properties/") {
            None => resource["tags"][mark] = json!("x"),
            Some(field) => {
                let item = if field == "securityRules" {
                    json!({"name": mark, "properties": {"access": "Deny"}})
                } else {
                    json!(mark)
                };
                let items = &mut resource["properties"][field];
                *items = items.as_array().into_iter().flatten().cloned().chain([item]).collect();
            }
        }
    }

    fn unmark(&self, resource: &mut Value) {
        match resource.pointer_mut(self.pointer) {
            Some(Value::Object(tags)) => drop(tags.keys().next_back().cloned().map(|last| tags.remove(&last))),
            Some(Value::Array(items)) => drop(items.pop()),
            _ => {}
        }
    }

    fn find(&self, answer: &Value) -> Option<Value> {
        match answer {
            Value::Object(fields)
                if fields.len() > 1 && answer["id"].as_str().is_some_and(|id| id.eq_ignore_ascii_case(&self.id)) =>
            {
                Some(answer.clone())
            }
            Value::Object(fields) => fields.values().find_map(|field| self.find(field)),
            Value::Array(items) => items.iter().find_map(|item| self.find(item)),
            _ => None,
        }
    }
}

fn subjects(arm: &Simulator) -> Vec<Subject> {
    let group = arm.group();
    let [whole, parent] = ["whole", "parent"].map(|name| group.network(&format!("networkSecurityGroups/{name}")));
    arm.put(&whole, json!({"properties": {"securityRules": []}}));
    arm.put(&parent, json!({"properties": {"securityRules": [{"name": "rule", "properties": {"access": "Deny"}}]}}));
    let subject = |id: String, pointer, parents: &[&str]| {
        let sources = [&*id, id.rsplit_once('/').unwrap().0]
            .into_iter()
            .chain(parents.iter().copied())
            .map(str::to_owned)
            .collect();
        Subject { template: arm.resource(&id).unwrap(), is_quiet: id.ends_with("quiet"), sources, pointer, id }
    };
    vec![
        subject(group.add_public_ip("ip"), "/tags", &[]),
        subject(group.add_public_ip("quiet"), "/tags", &[]),
        subject(group.add_disk("disk"), "/tags", &[]),
        subject(group.add_scale_set(ScaleSet::uniform("pool", 0)), "/tags", &[]),
        subject(whole, "/properties/securityRules", &[]),
        subject(
            format!("{parent}/securityRules/rule"),
            "/properties/sourceAddressPrefixes",
            &[&parent, &group.network("networkSecurityGroups")],
        ),
    ]
}

impl Run {
    fn new(scale: f64, store: Option<&Redis>) -> Self {
        let arm = Simulator::new(arm_simulator::Config { operation_duration: Duration::ZERO, ..Default::default() });
        let mut config = Config {
            upstream: "https://arm.test".parse().ok(),
            redis: store.map(|store| store.url().into()),
            ..Config::default()
        };
        (config.ttl.compute, config.ttl.network) =
            (config.ttl.compute.mul_f64(scale), config.ttl.network.mul_f64(scale));
        Self { subjects: Arc::new(subjects(&arm)), arm, log: Arc::default(), config, scale }
    }

    /// A proxy whose upstream takes its time, and logs what each write does.
    async fn start_proxy(&self, random: Rng) -> Proxy {
        let (arm, subjects, log, scale, random) =
            (self.arm.clone(), self.subjects.clone(), self.log.clone(), self.scale, Arc::new(Mutex::new(random)));
        let upstream = tower::service_fn(move |request: Request<Full<Bytes>>| {
            let (arm, subjects, log) = (arm.clone(), subjects.clone(), log.clone());
            let [there, back] = [(); 2].map(|()| Duration::from_secs_f64((0.01 + 0.1 * random.lock().f64()) * scale));
            async move {
                sleep(there).await;
                let subject =
                    subjects.iter().find(|subject| request.method() != "GET" && subject.id == request.uri().path());
                let marks =
                    || subject.map(|subject| subject.marks(arm.resource(&subject.id).as_ref())).unwrap_or_default();
                let (read_at, before) =
                    (request.headers().get("x-read-at").map(|at| at.to_str().unwrap().parse().unwrap()), marks());
                let response = arm.clone().oneshot(request).await;
                if let Some((subject, read_at)) = subject.zip(read_at) {
                    let (after, mut log) = (marks(), log.lock());
                    let settled = log.changed.iter().filter(|((id, _), at)| *id == subject.id && **at < read_at);
                    let (settled, at) = (settled.map(|((_, mark), at)| (mark.clone(), *at)).collect(), log.tick());
                    log.note_changes(&subject.id, &before, &after, u64::MAX);
                    log.applied.insert(read_at, Applied { before, after, settled, at });
                }
                sleep(back).await;
                response
            }
        });
        Proxy::with_transport(&self.config, Transport::new(upstream, self.config.limits.read_timeout)).await.unwrap()
    }

    async fn pause(&self, random: &mut Rng, most_seconds: f64) {
        sleep(Duration::from_secs_f64(0.001 + random.f64() * most_seconds * self.scale)).await;
    }

    async fn run(&self, seed: u64, seconds: f64, replicas: usize) {
        let mut random = Rng::with_seed(seed);
        let proxies = join_all((0..replicas).map(|_| self.start_proxy(random.fork())).collect::<Vec<_>>()).await;
        let program = Program::new(proxies, self.arm.token("controller", Role::Contributor));
        let end = Instant::now() + Duration::from_secs_f64(seconds * self.scale);
        let workers: Vec<_> = (0..AGENTS.len())
            .map(|worker| self.work(worker, program.named(AGENTS[worker]), random.fork(), end))
            .collect();
        let newcomer = async {
            if replicas > 1 {
                sleep((end - Instant::now()) / 2).await;
                let proxy = self.start_proxy(Rng::with_seed(seed)).await;
                program.proxies.lock().push(proxy);
            }
        };
        join(join_all(workers), join(self.disturb(program.named("karpenter"), random.fork(), end), newcomer)).await;
    }

    async fn read(&self, program: &Program, subject: &Subject, source: &str) -> (u64, Option<Value>) {
        let began = self.log.lock().tick();
        let position = {
            let reads = &mut self.log.lock().reads;
            reads.push((program.agent, source.to_owned(), began, u64::MAX));
            reads.len() - 1
        };
        let reply = program.get(source).await;
        let mut log = self.log.lock();
        log.reads[position].3 = log.tick();
        println!("{began}..{}: {} reads {source}: {}", log.clock, program.agent, reply.cache_status());
        (began, subject.find(&reply.json()))
    }

    fn change_outside(&self, subject: &Subject, random: &mut Rng) {
        let (id, marks) = (&subject.id, || subject.marks(self.arm.resource(&subject.id).as_ref()));
        let (before, at) = (marks(), self.log.lock().tick());
        match random.u8(..10) {
            _ if before.is_empty() => self.arm.put(id, subject.template.clone()),
            0 => drop(self.arm.set_provisioning_state(id, if random.bool() { "Updating" } else { "Succeeded" })),
            choice if choice == 1 || subject.is_quiet => drop(self.arm.touch(id)),
            2 => drop(self.arm.delete(id)),
            3..6 => drop(self.arm.edit(id, |resource| subject.unmark(resource))),
            _ => drop(self.arm.edit(id, |resource| subject.mark(resource, &format!("mark-{at:06}")))),
        }
        println!("{at}: outside, {id} becomes {:?}", marks());
        self.log.lock().note_changes(id, &before, &marks(), at);
    }

    async fn work(&self, worker: usize, program: Program, mut random: Rng, end: Instant) {
        while Instant::now() < end {
            self.pause(&mut random, 2.0).await;
            let subject = &self.subjects[random.usize(..self.subjects.len())];
            // So that the read which counts is often a hit that hides a change.
            let source = &subject.sources[random.usize(..subject.sources.len())];
            self.read(&program, subject, source).await;
            if random.bool() {
                self.change_outside(subject, &mut random);
            }
            self.pause(&mut random, 0.1).await;
            let (read_at, Some(mut body)) = self.read(&program, subject, source).await else { continue };
            if subject.is_quiet && worker + 1 < AGENTS.len() {
                continue;
            }
            let (shown, own) = (subject.marks(Some(&body)), format!("mark-{read_at:06}"));
            subject.mark(&mut body, &own);
            let (method, body) = match random.u8(..8) {
                0 if !subject.is_quiet => (Method::DELETE, json!({})),
                1..3 if subject.pointer == "/tags" => (Method::PATCH, json!({"tags": body["tags"]})),
                3..5 => (Method::PUT, body),
                _ => (Method::PUT, without_etag(body)),
            };
            self.pause(&mut random, 1.5).await;
            let sent_at = self.log.lock().clock;
            let reply = program
                .with("x-read-at", &read_at.to_string())
                .send(method.clone(), &subject.id, body.to_string())
                .await;
            self.judge(Write { agent: program.agent, subject, method, read_at, sent_at, shown, own }, &reply);
        }
    }

    fn judge(&self, Write { agent, subject, method, read_at, sent_at, shown, own }: Write, reply: &Reply) {
        let (mut log, id) = (self.log.lock(), &subject.id);
        log.count(format!("{method} {} {}", reply.status.as_u16(), reply.cache_status()));
        println!("{}: {agent} from {read_at}: {method} {id}: {} {}", log.clock, reply.status, reply.cache_status());
        if reply.status == 412 {
            let message = reply.json()["error"]["message"].to_string();
            let has_changed = log.changed.keys().any(|(own, mark)| own == id && message.contains(mark));
            let is_ours = reply.cache_status() == "detail=refused-write";
            assert!(!is_ours || has_changed && !subject.is_quiet, "needless 412 for {id}: {message}");
            log.count(format!("refused {}", id.rsplit('/').next().unwrap()));
            let now = log.tick();
            log.refused.push((agent, id.clone(), read_at..now));
        }
        let Some(Applied { before, after, settled, at }) = log.applied.remove(&read_at) else { return };
        let undone: Vec<_> = if method == Method::DELETE {
            // A program that has read again, in any of its workers, knows what it deletes.
            let has_read_since = log.reads.iter().any(|(own, source, began, ended)| {
                *own == agent
                    && subject.sources.contains(source)
                    && *began != read_at
                    && *began < at
                    && *ended > read_at
            });
            // No check can see what is made between it and the write.
            let is_new = log.made.get(id).is_some_and(|made| *made > sent_at);
            before.symmetric_difference(&shown).filter(|_| !has_read_since && !is_new && before != after).collect()
        } else {
            before.symmetric_difference(&after).filter(|mark| **mark != own).collect()
        };
        for (mark, changed) in undone.into_iter().filter_map(|mark| settled.get_key_value(mark)) {
            // A write that read before the change took this hit's 412. Direct, that write would have undone it.
            let was_raced =
                log.refused.iter().any(|(own, other, during)| *own == agent && other == id && during.contains(changed));
            assert!(was_raced, "{agent}'s {method} of {id}, read at {read_at}, undid {mark}: {}", reply.cache_status());
        }
        let now = log.tick();
        log.note_changes(id, &before, &after, now);
    }

    async fn disturb(&self, bystander: Program, mut random: Rng, end: Instant) {
        let (group, forger) =
            (self.arm.group(), Program { token: forge(&bystander.token), ..bystander.named(AGENTS[0]) });
        let vm = group.add_vm("vm", None);
        while Instant::now() < end {
            self.pause(&mut random, 4.0).await;
            let subject = &self.subjects[random.usize(..self.subjects.len())];
            match random.u8(..12) {
                0 => drop(bystander.send(Method::POST, &format!("{vm}/restart"), String::new()).await),
                1 => drop(bystander.patch(&group.compute("virtualMachines/missing"), &json!({})).await),
                2 => drop(bystander.get(&group.compute("operations/x")).await),
                3 | 4 => drop(forger.put(&subject.id, &subject.template).await),
                5 | 6 => drop(Program { version: "2024-03-01", ..bystander.clone() }.get(&subject.id).await),
                _ => self.change_outside(subject, &mut random),
            }
        }
    }
}

struct Write<'a> {
    agent: &'static str,
    subject: &'a Subject,
    method: Method,
    read_at: u64,
    sent_at: u64,
    shown: Marks,
    /// The mark that it means to add.
    own: String,
}

fn assert_thorough(coverage: &BTreeMap<String, usize>) {
    println!("{coverage:#?}");
    let refusals = ["ip", "disk", "pool", "whole", "rule"].map(|name| format!("refused {name}"));
    let others = [
        "PUT 200 fwd=method; detail=guarded-write",
        "PATCH 412 detail=refused-write",
        "DELETE 412 detail=refused-write",
    ];
    for what in refusals.iter().map(String::as_str).chain(others) {
        assert!(coverage.contains_key(what), "no {what}");
    }
}

#[test]
fn no_write_undoes_a_hidden_change_and_no_412_is_needless() {
    let seeds = std::env::var("ARMCACHE_SEEDS").unwrap_or("0..3".into());
    let (first, end) = seeds.split_once("..").expect("ARMCACHE_SEEDS is a range");
    let mut coverage = BTreeMap::new();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        println!("seed {seed}");
        fastrand::seed(seed);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
        let run = runtime.block_on(async {
            let run = Run::new(1.0, None);
            run.log.lock().coverage = coverage;
            run.run(seed, 300.0, 1).await;
            run
        });
        coverage = std::mem::take(&mut run.log.lock().coverage);
    }
    assert_thorough(&coverage);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_same_on_replicas_while_another_starts() {
    let store = Redis::start().await;
    let run = Run::new(0.1, Some(&store));
    run.run(1, 200.0, 2).await;
    let coverage = &run.log.lock().coverage;
    assert!(coverage.keys().any(|what| what.ends_with("412 detail=refused-write")), "{coverage:#?}");
}

//! Judges each read by what ARM told its principal. It shares no logic with the proxy.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use super::{
    driver::{Exchange, Purpose, ancestor},
    evidence::{Contents, Evidence, Statement, Topic, is_statement, speaks_for_members},
    scenario::Scenario,
};

/// What a write to (or under) each type changes beside its own resource and lists.
#[rustfmt::skip]
const RELATED: &[(&str, &str)] = &[
    ("virtualmachines", "disks virtualmachinescalesets networkinterfaces publicipaddresses loadbalancers virtualnetworks"),
    ("virtualmachinescalesets", "disks virtualmachines networkinterfaces publicipaddresses loadbalancers virtualnetworks"),
    ("disks", "virtualmachines virtualmachinescalesets"),
    ("loadbalancers", "loadbalancers publicipaddresses networkinterfaces virtualnetworks"),
    ("virtualnetworks", "virtualnetworks routetables"),
];

/// How often each thing happened: a `Cache-Status`, or a name of the checker's.
#[derive(Debug, Default)]
pub(crate) struct Coverage(pub(crate) BTreeMap<String, usize>);

impl Coverage {
    fn count(&mut self, what: &str) {
        *self.0.entry(what.to_owned()).or_default() += 1;
    }

    pub(crate) fn add(&mut self, other: Self) {
        for (what, times) in other.0 {
            *self.0.entry(what).or_default() += times;
        }
    }

    /// A proxy that stored nothing, or failed every read, would keep all three promises.
    pub(crate) fn assert_thorough(&self) {
        let times = |what| self.0.get(what).copied().unwrap_or(0);
        for what in [
            "hit",
            "hit; detail=member",
            "hit; detail=tombstone",
            "fwd=miss; collapsed",
            "fwd=miss; collapsed; detail=listed",
            "read after a write",
            "read after an operation",
            "forged read",
        ] {
            assert!(times(what) > 0, "no {what:?} in {self:#?}");
        }
        assert!(times("failed read") * 4 < times("answered read"), "too many failures in {self:#?}");
    }
}

/// Panics if a read broke a promise.
pub(crate) fn check(scenario: &Scenario, trace: &[Exchange]) -> Coverage {
    let (evidence, contents) = Evidence::from_log(scenario.arm.requests());
    let writes = trace.iter().filter(|exchange| exchange.purpose == Purpose::Write || exchange.ends_operation());
    let writes =
        writes.filter_map(|write| Some((write, Place::of(&write.path), *evidence.effects.get(&write.started)?)));
    let mut checker = Checker {
        scenario,
        writes: writes.collect(),
        evidence: &evidence,
        contents,
        shown: HashMap::new(),
        coverage: Coverage::default(),
    };
    let reads = trace.iter().filter(|exchange| matches!(exchange.purpose, Purpose::Read | Purpose::Refresh));
    let broken: Vec<_> =
        reads.filter_map(|read| Some(format!("{}: {}", checker.judge(read).err()?, describe(read)))).collect();
    let first = broken[..broken.len().min(5)].join("\n");
    assert!(broken.is_empty(), "seed {}: {} reads broke a promise, first:\n{first}", scenario.seed, broken.len());
    checker.coverage
}

fn describe(Exchange { started, ended, principal, path, version, purpose, reply, .. }: &Exchange) -> String {
    let (status, outcome) = (reply.status.as_u16(), reply.cache_status());
    format!("{purpose:?} {started}..{ended} by {principal:?} of {path} ({version}) got {status} ({outcome})")
}

struct Checker<'a> {
    scenario: &'a Scenario,
    evidence: &'a Evidence,
    /// Writes and last polls, each with the first sequence number that ARM gave out after it.
    writes: Vec<(&'a Exchange, Place<'a>, u64)>,
    contents: Contents,
    /// The reads that showed each resource, by the URL that must not go back on them, with the revision shown.
    shown: HashMap<(Topic, String), Vec<(&'a Exchange, u64)>>,
    coverage: Coverage,
}

impl<'a> Checker<'a> {
    fn judge(&mut self, read: &'a Exchange) -> Result<(), String> {
        let status = read.reply.status.as_u16();
        if read.principal.is_none() {
            self.coverage.count("forged read");
        }
        if !is_statement(status) {
            if status != 401 {
                self.coverage.count("failed read");
            }
            return if status >= 400 { Ok(()) } else { Err("invented: a status that ARM never gave".into()) };
        }
        self.coverage.count("answered read");
        self.coverage.count(read.reply.cache_status());
        let principal = read.principal.ok_or("invented: a forged token got an answer")?;
        let topic = (principal.to_owned(), read.version.to_owned(), read.path.clone());
        let content = self.contents.of(&read.reply.body);
        let parts = if content.is_list { content.inner } else { vec![read.reply.body.clone()] };

        // The fetches that the answer may have come from. Each promise must leave one.
        let mut sources: Vec<_> = self.evidence.statements.get(&topic).into_iter().flatten().collect();
        sources.retain(|said| {
            said.status == status && said.is_partial == content.next_page.is_some() && said.parts == parts
        });
        if sources.is_empty() {
            return Err("invented: ARM never told this principal so".into());
        }
        let place = Place::of(&read.path);
        let earlier = self.writes.iter().filter(|(write, at, _)| write.ended < read.started && at.changes(&place));
        if let Some((write, _, next)) = earlier.max_by_key(|(_, _, next)| *next) {
            let is_poll = write.purpose == Purpose::Poll;
            self.coverage.count(if is_poll { "read after an operation" } else { "read after a write" });
            sources.retain(|said| said.sequence >= *next);
            if sources.is_empty() {
                return Err(format!("stale: fetched before [{}]", describe(write)));
            }
        }
        let max_age = self.max_age(read);
        sources.retain(|said| read.at.saturating_duration_since(said.at) <= max_age);
        if sources.is_empty() {
            return Err(format!("too old: fetched over {max_age:?} before"));
        }
        self.judge_order(read, topic, &sources)
    }

    fn max_age(&self, read: &Exchange) -> Duration {
        let ttl = self.scenario.config().ttl;
        match read.purpose {
            Purpose::Refresh => Duration::ZERO,
            _ if read.path.contains("/microsoft.compute/") => ttl.compute,
            _ => ttl.network,
        }
    }

    /// No resource goes back to an earlier state: at one URL, or at its own after a list or parent showed it.
    fn judge_order(&mut self, read: &'a Exchange, topic: Topic, sources: &[&Statement]) -> Result<(), String> {
        for (id, (least, most)) in self.states(read, sources) {
            let before = self.shown.entry((topic.clone(), id.clone())).or_default();
            if let Some((newer, _)) = before.iter().find(|(other, seen)| other.ended < read.started && *seen > most) {
                return Err(format!("backwards: {id} is older than in [{}]", describe(newer)));
            }
            before.push((read, least));
            if id != read.path && answers_for(&read.path, &id) && !sources[0].is_partial {
                let own = (topic.0.clone(), topic.1.clone(), id.clone());
                self.shown.entry((own, id)).or_default().push((read, least));
            }
        }
        Ok(())
    }

    /// The resources that an answer shows or denies, each with the least and most that its revision can be.
    fn states(&mut self, read: &Exchange, sources: &[&Statement]) -> Vec<(String, (u64, u64))> {
        let mut states = Vec::new();
        let mut bodies = sources[0].parts.clone();
        while let Some(body) = bodies.pop() {
            let content = self.contents.of(&body);
            states.extend(content.id.map(|id| (id, (content.revision, content.revision))));
            bodies.extend(content.inner);
        }
        let denied: Vec<_> = match read.reply.status.as_u16() {
            400 | 404 => vec![read.path.clone()],
            200 if !sources[0].is_partial => {
                let present: HashSet<_> = states.iter().map(|(id, _)| id).collect();
                let known = self.scenario.families.iter().flat_map(|family| &family.members);
                let known = known.map(|id| id.to_ascii_lowercase());
                known.filter(|id| is_list_of(&read.path, id) && !present.contains(id)).collect()
            }
            _ => Vec::new(),
        };
        let first = sources.iter().map(|said| said.revisions.0).min().unwrap();
        let last = sources.iter().map(|said| said.revisions.1).max().unwrap();
        for id in denied {
            let history = self.scenario.arm.history(&id);
            let at = |revision| history.iter().map(|version| version.revision).rfind(|own| *own <= revision);
            states.push((id, (at(first).unwrap_or(0), at(last).unwrap_or(0))));
        }
        states
    }
}

fn is_list_of(list: &str, id: &str) -> bool {
    match list.strip_suffix("/networkinterfaces").filter(|_| list.contains("/virtualmachinescalesets/")) {
        Some(scale_set) => id.ends_with("/networkinterfaces/nic") && ancestor(id, 4) == scale_set,
        None => ancestor(id, 1) == list,
    }
}

/// Whether a list or parent is a source for a resource's own URL. Top-level VMs and scale sets have none.
fn answers_for(container: &str, id: &str) -> bool {
    let place = Place::of(id);
    speaks_for_members(container) && (place.is_child || !place.kind.starts_with("virtualmachine"))
}

/// The top-level type and resource that a path names or sits under.
struct Place<'a> {
    kind: &'a str,
    /// `None` for a list of the type.
    resource: Option<&'a str>,
    is_child: bool,
    is_scale_set_nic: bool,
}

impl<'a> Place<'a> {
    fn of(path: &'a str) -> Self {
        let segments: Vec<_> = path.split_once("/providers/").unwrap().1.split('/').collect();
        Self {
            kind: segments[1],
            resource: segments.len().checked_sub(3).map(|deeper| ancestor(path, deeper)),
            is_child: segments.len() > 3,
            is_scale_set_nic: segments[2..].contains(&"networkinterfaces"),
        }
    }

    fn changes(&self, read: &Place) -> bool {
        let related = RELATED.iter().filter(|(kind, _)| *kind == self.kind).flat_map(|(_, kinds)| kinds.split(' '));
        let follows = |kind| kind == read.kind || read.is_scale_set_nic && kind == "networkinterfaces";
        self.kind == read.kind && (read.resource.is_none() || read.resource == self.resource)
            || related.into_iter().any(follows)
    }
}

//! What a seed decides: an estate, the jobs, and what goes on around them.

use std::time::Duration;

use arm_simulator::{Fault, Latency, Matcher, ScaleSet, Simulator};
use fastrand::Rng;

use crate::{
    job::{Job, Step},
    sdk::Program,
};

pub(crate) const PRINCIPALS: [&str; 2] = ["first", "second"];

pub(crate) struct Scenario {
    pub(crate) arm: Simulator,
    pub(crate) collections: Vec<Collection>,
    pub(crate) jobs: Vec<Job>,
    pub(crate) outsiders: Vec<Outsider>,
    /// Each hits one job's first calls for one URL, so that both sides meet it wherever their timing differs.
    pub(crate) faults: Vec<(usize, String, Fault, usize)>,
}

pub(crate) struct Collection {
    pub(crate) list: String,
    members: Vec<String>,
    is_writable: bool,
}

/// Someone who goes round the proxy.
#[derive(Debug)]
pub(crate) enum Outsider {
    /// Sends `calls` reads at once, `times` times, a second apart.
    Spends { at: Duration, principal: &'static str, id: String, calls: usize, times: usize },
    /// Changes a tag.
    Edits { at: Duration, id: String },
}

impl Scenario {
    /// An estate with no jobs yet. `luck` seeds only the latencies.
    pub(crate) fn estate(random: &mut Rng, luck: u64) -> Self {
        let arm = Simulator::new(arm_simulator::Config {
            seed: luck,
            page_size: pick(random, &[5, 10, 25, 100]),
            member_latency: Latency::millis(70, 20),
            page_latency: Latency::millis(180, 40),
            write_latency: Latency::millis(250, 50),
            operation_duration: Duration::from_millis(pick(random, &[3500, 13_500, 23_500])),
            network_operation_duration: Some(Duration::from_millis(1500)),
            poll_retry_after: pick(random, &[2, 5, 10]),
            quota: true,
            lump_phase: Some(Duration::from_secs(random.u64(1..=60))),
            charge_later_pages: random.bool(),
            log_capacity: usize::MAX,
            log_bodies: true,
            ..Default::default()
        });
        let (group, mut collections) = (arm.group(), Vec::new());
        let mut add = |list, members, is_writable| collections.push(Collection { list, members, is_writable });
        for number in 0..random.usize(1..=3) {
            let pool = group.add_scale_set(ScaleSet::uniform(&format!("pool{number}"), random.u64(5..=60)));
            let vms = arm.members(&format!("{pool}/virtualMachines"));
            let nics = vms.iter().map(|vm| format!("{vm}/networkInterfaces/nic")).collect();
            add(format!("{pool}/virtualMachines"), vms, true);
            add(format!("{pool}/networkInterfaces"), nics, false);
        }
        // A storm on the larger has more polls than the bucket's refill.
        let most = pick(random, &[80, 80, 300]);
        let mut names = |most| (0..random.usize(5..=most)).map(|number| format!("r{number}"));
        add(group.compute("disks"), names(most).map(|name| group.add_disk(&name)).collect(), true);
        add(group.network("publicIPAddresses"), names(most).map(|name| group.add_public_ip(&name)).collect(), true);
        add(group.compute("virtualMachines"), names(20).map(|name| group.add_vm(&name, None)).collect(), true);
        Self { arm, collections, jobs: Vec::new(), outsiders: Vec::new(), faults: Vec::new() }
    }

    pub(crate) fn new(seed: u64, luck: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let mut scenario = Self::estate(random, luck);
        scenario.jobs = (0..random.usize(1..=4)).map(|_| scenario.job(random)).collect();
        scenario.outsiders = (0..random.usize(0..=4)).map(|_| scenario.outsider(random)).collect();
        scenario.faults = (0..random.usize(0..=3)).map(|_| scenario.fault(random)).collect();
        for (job, id, fault, times) in &scenario.faults {
            let matcher = Matcher { agent_contains: Some(format!("job/{job}")), ..Matcher::url(&format!("{id}?")) };
            scenario.arm.inject(matcher.method("GET"), fault.clone(), *times);
        }
        scenario
    }

    fn job(&self, random: &mut Rng) -> Job {
        let kind = random.u8(0..10);
        let fitting: Vec<_> = self.collections.iter().filter(|it| kind < 6 || it.is_writable).collect();
        let Collection { list, members, .. } = pick(random, &fitting);
        let mut ids = members.clone();
        if random.bool() {
            random.shuffle(&mut ids);
        }
        let mut program = pick(random, &[Program::Go, Program::Python, Program::Autoscaler]);
        let (step, count, workers, pause) = match kind {
            0..4 => {
                (Step::Read, random.usize(1..=(4 * ids.len()).min(500)), &[1, 4, 16, 64][..], &[0, 0, 100, 1000][..])
            }
            4..6 => {
                ids = vec![list.clone()];
                (Step::List(members.len()), random.usize(1..=8), &[1, 1, 3][..], &[0, 2000, 10_000][..])
            }
            6 => (Step::Update, random.usize(1..=3), &[1][..], &[0][..]),
            7..9 => {
                program = pick(random, &[Program::Go, Program::DiskDriver]);
                (Step::Update, ids.len(), &[20, 100, 300][..], &[0][..])
            }
            _ => (Step::Patch, random.usize(5..=20), &[1][..], &[1000][..]),
        };
        Job {
            principal: pick(random, &PRINCIPALS),
            program,
            start: Duration::from_millis(random.u64(0..10_000)),
            step,
            ids: ids.into_iter().cycle().take(count).collect(),
            workers: pick(random, workers),
            pause: Duration::from_millis(pick(random, pause)),
        }
    }

    fn outsider(&self, random: &mut Rng) -> Outsider {
        let job = &self.jobs[random.usize(..self.jobs.len())];
        let at = (job.start + Duration::from_millis(random.u64(0..4000))).saturating_sub(Duration::from_secs(3));
        let (principal, group) = (job.principal, self.arm.group().id().to_owned());
        match random.u8(0..4) {
            0 => Outsider::Spends { at, principal, id: group, calls: 250, times: 1 },
            1 => Outsider::Spends { at, principal, id: group, calls: random.usize(10..=22), times: 20 },
            2 => {
                let id = self.collections[0].list.clone();
                Outsider::Spends { at, principal: "outsider", id, calls: random.usize(15..=30), times: 1 }
            }
            _ => Outsider::Edits { at: at + Duration::from_secs(3), id: random.choice(&job.ids).unwrap().clone() },
        }
    }

    fn fault(&self, random: &mut Rng) -> (usize, String, Fault, usize) {
        let job = random.usize(..self.jobs.len());
        let id = random.choice(&self.jobs[job].ids).unwrap();
        // A list that no job asks for fails only the proxy's own calls.
        let list = self.collections.iter().find(|it| it.members.contains(id)).map(|it| &it.list);
        let id = list.filter(|_| random.u8(0..3) == 0).unwrap_or(id);
        let slow = Fault::Delay(Duration::from_secs(random.u64(1..=10)));
        let faults = [Fault::Status(500), Fault::Status(503), Fault::Reset, Fault::CutBody, Fault::Hang, slow];
        let (fault, times) = (random.choice(faults).unwrap(), random.usize(1..=2));
        // Delays that three workers meet side by side would add up on the one fetch that they share.
        let times = if matches!(fault, Fault::Delay(_)) { 1 } else { times };
        (job, id.clone(), fault, times)
    }
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    *random.choice(choices).unwrap()
}

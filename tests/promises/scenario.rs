//! A seeded cluster, the principals that use it, and the pace of a run.

use std::time::Duration;

use arm_simulator::{Latency, Role, SUBSCRIPTION, ScaleSet, Simulator, TokenOptions};
use armcache::Config;
use serde_json::{Value, json};

/// Before scaling. Long enough for writes, a lull in which full TTLs apply, and a token's trust to lapse.
pub(crate) const RUN_MILLIS: u64 = 90_000;
pub(crate) const POOL_SIZE: u64 = 13;

pub(crate) struct Scenario {
    pub(crate) seed: u64,
    pub(crate) arm: Simulator,
    pub(crate) families: Vec<Family>,
    pub(crate) principals: Vec<Principal>,
    scale: f64,
}

pub(crate) struct Principal {
    pub(crate) name: &'static str,
    pub(crate) token: String,
}

/// Resources of one type that are read together.
pub(crate) struct Family {
    pub(crate) kind: Kind,
    /// Not all of them exist at any time.
    pub(crate) members: Vec<String>,
    /// The lists and parents that show them.
    pub(crate) containers: Vec<String>,
    /// What a PUT needs in order to create one.
    pub(crate) template: Value,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Created, changed and deleted at its own URL.
    Plain,
    ScaleSet,
    /// A VM of a Uniform scale set.
    Instance,
    /// Comes and goes with another resource.
    Dependent,
}

impl Scenario {
    /// `scale` multiplies every duration: with 0.1, a run takes 9 s and a compute TTL is 500 ms.
    pub(crate) fn new(seed: u64, scale: f64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let latency = |base, jitter| Latency { base: scaled(base, scale), jitter: scaled(jitter, scale) };
        let arm = Simulator::new(arm_simulator::Config {
            seed,
            page_size: random.usize(4..9),
            empty_pages: random.u8(..5) == 0,
            member_latency: latency(10, random.u64(50..400)),
            page_latency: latency(20, random.u64(50..500)),
            write_latency: latency(20, 300),
            operation_duration: scaled(random.u64(300..3000), scale),
            reuse_instance_ids: true,
            log_capacity: usize::MAX,
            log_bodies: true,
            ..Default::default()
        });
        let opaque = TokenOptions { opaque: true, ..TokenOptions::default() };
        let principal = |name, role| Principal { name, token: arm.token(name, role) };
        let principals = vec![
            principal("controller", Role::Contributor),
            Principal { name: "script", token: arm.mint("script", opaque) },
            principal("dashboard", Role::Reader),
            principal("neighbour", Role::Groups(vec!["other".into()])),
            principal("stranger", Role::Nothing),
        ];
        Self { seed, families: families(&arm), arm, principals, scale }
    }

    pub(crate) fn millis(&self, millis: u64) -> Duration {
        scaled(millis, self.scale)
    }

    /// The settings that every proxy of the run must start from.
    pub(crate) fn config(&self) -> Config {
        let mut config = Config::default();
        config.ttl.compute = self.millis(5_000);
        config.ttl.network = self.millis(15_000);
        config.limits.list_timeout = self.millis(8_000);
        config.limits.read_timeout = self.millis(12_000);
        config
    }
}

fn scaled(millis: u64, scale: f64) -> Duration {
    Duration::from_millis(millis).mul_f64(scale)
}

fn families(arm: &Simulator) -> Vec<Family> {
    let (group, other) = (arm.group(), arm.add_group(SUBSCRIPTION, "other"));
    group.add_cluster_network();
    let pool = group.add_scale_set(ScaleSet::uniform("pool", POOL_SIZE));
    let spare = group.add_scale_set(ScaleSet::uniform("spare", 2));
    let flexible = group.add_scale_set(ScaleSet::flexible("flex", 2));
    let table = group.network("routeTables/routes");
    let routes = numbered(11, |number| format!("{table}/routes/route-{number}"));
    for route in &routes {
        arm.put(route, json!({ "properties": { "addressPrefix": "172.16.1.0/24" } }));
    }
    let instances = numbered(POOL_SIZE + 1, |number| format!("{pool}/virtualMachines/{number}"));
    let nics = instances.iter().map(|vm| format!("{vm}/networkInterfaces/nic")).collect();
    let machines =
        vec![group.add_vm("a", None), group.add_vm("b", None), group.compute("virtualMachines/flex_00000000")];
    let addresses = numbered(12, |number| group.add_public_ip(&format!("ip-{number}")));
    let foreign_addresses = numbered(2, |number| other.add_public_ip(&format!("ip-{number}")));
    let all_addresses = format!("/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Network/publicIPAddresses");
    let (vnet, balancer) = (group.network("virtualNetworks/vnet"), group.network("loadBalancers/kubernetes"));

    let family = |kind, members: Vec<String>, containers: &[&str]| Family {
        kind,
        template: arm.resource(&members[0]).unwrap(),
        members,
        containers: containers.iter().map(|url| url.to_string()).collect(),
    };
    let list = |parent: &str, name: &str| format!("{parent}/{name}");
    vec![
        family(Kind::Instance, instances, &[&list(&pool, "virtualMachines")]),
        family(Kind::Dependent, nics, &[&list(&pool, "networkInterfaces")]),
        family(
            Kind::ScaleSet,
            vec![spare.clone()],
            &[&group.compute("virtualMachineScaleSets"), &list(&spare, "virtualMachines"), &pool],
        ),
        family(Kind::Plain, machines, &[&group.compute("virtualMachines"), &list(&flexible, "virtualMachines")]),
        family(
            Kind::Dependent,
            ["a", "b"].map(|vm| group.network(&format!("networkInterfaces/{vm}-nic"))).into(),
            &[&group.network("networkInterfaces")],
        ),
        family(Kind::Plain, numbered(11, |n| group.add_disk(&format!("disk-{n}"))), &[&group.compute("disks")]),
        family(Kind::Plain, addresses, &[&group.network("publicIPAddresses"), &all_addresses]),
        family(Kind::Plain, foreign_addresses, &[&other.network("publicIPAddresses"), &all_addresses]),
        family(Kind::Plain, routes, &[&table, &list(&table, "routes"), &group.network("routeTables")]),
        family(Kind::Plain, vec![list(&vnet, "subnets/nodes")], &[&vnet, &group.network("virtualNetworks")]),
        family(Kind::Plain, vec![list(&balancer, "backendAddressPools/kubernetes")], &[&balancer]),
    ]
}

fn numbered(count: u64, id: impl Fn(u64) -> String) -> Vec<String> {
    (0..count).map(id).collect()
}

//! The workload of `terraform refresh`.

use arm_simulator::{SUBSCRIPTION, Simulator};
use futures_util::{StreamExt, stream};
use indicatif::ProgressBar;

use crate::{
    client::Target,
    cluster::{COMPUTE, NETWORK},
};

/// Terraform's default.
const PARALLELISM: usize = 10;

/// The URLs of the resources in a state file, each after those that it depends on.
pub(crate) struct State(Vec<String>);

impl State {
    /// Public IPs, disks, NICs and VMs in equal parts.
    pub(crate) fn new(arm: &Simulator, resources: u64) -> Self {
        let group = arm.group();
        let (mut leaves, mut nics, mut vms) = (Vec::new(), Vec::new(), Vec::new());
        for name in (0..resources / 4).map(|number| format!("server{number}")) {
            leaves.push(format!("{}?{NETWORK}", group.add_public_ip(&name)));
            leaves.push(format!("{}?{COMPUTE}", group.add_disk(&name)));
            vms.push(format!("{}?{COMPUTE}", group.add_vm(&name, None)));
            nics.push(format!("{}?{NETWORK}", group.network(&format!("networkInterfaces/{name}-nic"))));
        }
        let mut levels = [leaves, nics, vms];
        levels.iter_mut().for_each(|level| fastrand::Rng::with_seed(1).shuffle(level));
        Self(levels.concat())
    }

    pub(crate) async fn refresh(&self, target: &Target, progress: &ProgressBar) {
        progress.set_length(self.0.len() as u64);
        let client = target.sign_in("terraform");
        client.get("/metadata/endpoints?api-version=2022-09-01").await;
        client.get(&format!("/subscriptions/{SUBSCRIPTION}/providers?api-version=2022-09-01")).await;
        stream::iter(&self.0).for_each_concurrent(PARALLELISM, |url| client.step(url, progress)).await;
    }
}

//! What stands between the clients and ARM.

use std::process::Command;

use arm_simulator::{Server, Simulator};
use clap::ValueEnum;
use harness::{Process, Redis};

use crate::nginx::{self, Nginx};

const REPLICAS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Contender {
    Direct,
    Nginx,
    Armcache,
    Replicas,
}

/// A contender's processes, which end when it is dropped.
#[derive(Default)]
pub(crate) struct Running {
    pub(crate) endpoints: Vec<String>,
    proxies: Vec<Process>,
    nginx: Option<Nginx>,
    redis: Option<Redis>,
}

impl Contender {
    /// Says what to install if a program that it needs is missing.
    pub(crate) fn check(self) -> Result<(), String> {
        let runs = |mut command: Command| command.arg("-v").output().is_ok();
        let missing = match self {
            Self::Nginx if !runs(nginx::command()) => "nginx",
            Self::Replicas if !["redis-server", "valkey-server"].map(Command::new).into_iter().any(runs) => {
                "redis-server"
            }
            _ => return Ok(()),
        };
        Err(format!("cannot run {missing}; install it, or leave {self} out of --contenders"))
    }

    pub(crate) async fn start(self, arm: &Simulator, upstream: &Server) -> Running {
        let mut running = Running::default();
        match self {
            Self::Direct => running.endpoints.push(upstream.url().to_owned()),
            Self::Nginx => {
                let endpoint = running.nginx.insert(Nginx::start(upstream.address()).await).endpoint();
                // As if nginx had ARM's name. Otherwise every page but the first would go round it.
                arm.configure(|config| config.origin = Some(endpoint.clone()));
                running.endpoints.push(endpoint);
            }
            Self::Armcache => running.add_armcache(upstream, &[]),
            Self::Replicas => {
                let url = running.redis.insert(Redis::start().await).url();
                (0..REPLICAS).for_each(|_| running.add_armcache(upstream, &["--redis", &url]));
            }
        }
        running
    }
}

impl Running {
    fn add_armcache(&mut self, upstream: &Server, flags: &[&str]) {
        let binary = env!("CARGO_BIN_EXE_armcache");
        let proxy = Process::serve(binary, upstream.url(), |serve| serve.arg("--plain-http").args(flags));
        self.endpoints.push(proxy.endpoint().trim_end_matches('/').to_owned());
        self.proxies.push(proxy);
    }
}

//! What stands between the clients and ARM.

use arm_simulator::Server;
use clap::ValueEnum;
use harness::{Process, Redis};

const REPLICAS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Contender {
    Direct,
    Armcache,
    /// Three processes on one redis-server or valkey-server
    Replicas,
}

/// A contender's processes, which end when it is dropped.
pub(crate) struct Running {
    pub(crate) endpoints: Vec<String>,
    _proxies: Vec<Process>,
    _store: Option<Redis>,
}

impl Contender {
    pub(crate) async fn start(self, binary: &str, upstream: &Server) -> Running {
        let (count, store) = match self {
            Self::Direct => {
                return Running { endpoints: vec![upstream.url().to_owned()], _proxies: Vec::new(), _store: None };
            }
            Self::Armcache => (1, None),
            Self::Replicas => (REPLICAS, Some(Redis::start().await)),
        };
        let shared = store.as_ref().map(|store| format!("--redis={}", store.url()));
        let start = |_| Process::serve(binary, upstream.url(), |serve| serve.arg("--plain-http").args(&shared));
        let proxies: Vec<_> = (0..count).map(start).collect();
        let endpoints = proxies.iter().map(|proxy| proxy.endpoint().trim_end_matches('/').to_owned()).collect();
        Running { endpoints, _proxies: proxies, _store: store }
    }
}

//! A simulated ARM on loopback, with one scale set and one token.

use std::process::Command;

use arm_simulator::{Role, ScaleSet, Server, Simulator};
use harness::{Process, Reply};
use http::{Request, request::Builder};

use crate::wire;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_armcache");
pub(crate) const VERSION: &str = "api-version=2024-11-01";
/// For a proxy that is never asked for anything.
pub(crate) const NO_UPSTREAM: &str = "http://127.0.0.1:9";

pub(crate) struct Scene {
    pub(crate) arm: Simulator,
    pub(crate) server: Server,
    pub(crate) pool: String,
    pub(crate) token: String,
}

impl Scene {
    pub(crate) async fn new(nodes: u64) -> Self {
        let arm = Simulator::new(Default::default());
        Self::around(arm.serve().await.unwrap(), arm, nodes)
    }

    pub(crate) fn around(server: Server, arm: Simulator, nodes: u64) -> Self {
        let pool = arm.group().add_scale_set(ScaleSet::uniform("pool", nodes));
        Self { token: arm.token("controller", Role::Contributor), arm, server, pool }
    }

    pub(crate) fn serve(&self, set_up: impl FnOnce(&mut Command) -> &mut Command) -> Process {
        Process::serve(BINARY, self.server.url(), |command| set_up(command.args(["--ttl", "600s"])))
    }

    /// A request for something in the scale set, addressed to `host`.
    pub(crate) fn request(&self, host: &str, rest: &str) -> Builder {
        let request = Request::get(format!("{}{rest}?{VERSION}", self.pool));
        request.header("host", host).header("authorization", format!("Bearer {}", self.token))
    }

    /// Reads over TLS and HTTP/1.1.
    pub(crate) async fn get(&self, proxy: &Process, rest: &str) -> Reply {
        let stream = wire::tls(wire::tcp(proxy.endpoint()).await, "127.0.0.1", &proxy.ca_file(), "http/1.1").await;
        wire::http1(stream.unwrap(), self.request(wire::address(proxy.endpoint()), rest)).await
    }
}

/// Runs `armcache serve`, which must refuse to start, and gives its one line.
pub(crate) fn start_error(set_up: impl FnOnce(&mut Command) -> &mut Command) -> String {
    let folder = tempfile::tempdir().unwrap();
    let mut command = harness::command(BINARY);
    command.arg("serve").env("ARMCACHE_STATE_DIR", folder.path()).env("ARMCACHE_UPSTREAM", NO_UPSTREAM);
    command.envs([("ARMCACHE_LISTEN", "127.0.0.1:0"), ("ARMCACHE_ADMIN_LISTEN", "127.0.0.1:0")]);
    let output = set_up(&mut command).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
    message
}

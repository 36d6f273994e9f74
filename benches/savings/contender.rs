//! What stands between the clients and ARM.

use arm_simulator::Server;
use harness::Process;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Contender {
    Direct,
    Armcache,
}

impl Contender {
    /// The endpoint for clients, and the process behind it, which ends when it is dropped.
    pub(crate) fn start(self, upstream: &Server) -> (String, Option<Process>) {
        if self == Self::Direct {
            return (upstream.url().to_owned(), None);
        }
        let proxy = Process::serve(env!("CARGO_BIN_EXE_armcache"), upstream.url(), |serve| serve.arg("--plain-http"));
        (proxy.endpoint().trim_end_matches('/').to_owned(), Some(proxy))
    }
}

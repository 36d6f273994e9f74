//! nginx as a generic cache before ARM.

use std::{
    env, fs,
    net::{Ipv4Addr, SocketAddr, TcpStream},
    process::{Child, Command},
    time::Duration,
};

use armcache::config::TtlConfig;
use harness::free_port;
use tempfile::TempDir;

/// Killed when dropped.
pub(crate) struct Nginx {
    child: Child,
    address: SocketAddr,
    _folder: TempDir,
}

/// Debian keeps nginx in a folder that is not on a user's `PATH`.
pub(crate) fn command() -> Command {
    let mut command = Command::new("nginx");
    command.env("PATH", format!("{}:/usr/sbin", env::var("PATH").unwrap_or_default()));
    command
}

impl Nginx {
    pub(crate) async fn start(upstream: SocketAddr) -> Self {
        let folder = TempDir::new().expect("there is a temporary folder");
        let (address, ttl) = (SocketAddr::from((Ipv4Addr::LOCALHOST, free_port())), TtlConfig::default());
        let config = include_str!("nginx.conf")
            .replace("@FOLDER@", &folder.path().to_string_lossy())
            .replace("@LISTEN@", &address.to_string())
            .replace("@UPSTREAM@", &upstream.to_string())
            .replace("@COMPUTE@", &ttl.compute.as_secs().to_string())
            .replace("@NETWORK@", &ttl.network.as_secs().to_string())
            .replace("@CATALOG@", &ttl.catalog.as_secs().to_string());
        let file = folder.path().join("nginx.conf");
        fs::write(&file, config).expect("the temporary folder is writable");
        let child = command().args(["-e", "stderr", "-c"]).arg(file).spawn().expect("nginx was checked for");
        let mut nginx = Self { child, address, _folder: folder };
        while TcpStream::connect(address).is_err() {
            assert!(matches!(nginx.child.try_wait(), Ok(None)), "nginx exited before it listened");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        nginx
    }

    pub(crate) fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

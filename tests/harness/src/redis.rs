//! A Redis or Valkey server of a test's own, on loopback.

use std::{
    io::ErrorKind,
    net::{TcpListener, TcpStream},
    process::{Child, Command, Stdio},
    time::Duration,
};

use redis::{Cmd, FromRedisValue};
use tempfile::TempDir;

/// What every [`Redis`] asks for.
pub const REDIS_PASSWORD: &str = "open-sesame";

/// A server that is killed when dropped.
pub struct Redis {
    child: Child,
    port: u16,
    arguments: Vec<String>,
    folder: TempDir,
}

/// A loopback port that was free a moment ago.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Redis {
    /// Starts a server, and waits until it listens.
    pub async fn start() -> Self {
        Self::with(&[]).await
    }

    /// The same, with further flags.
    pub async fn with(arguments: &[&str]) -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
        let mut server = Self { child: spawn(port, &folder, &arguments), port, arguments, folder };
        server.wait_until_listening().await;
        server
    }

    /// A node in cluster mode, which holds either all slots or none.
    pub async fn cluster_node(has_slots: bool) -> Self {
        let node = Self::with(&["--cluster-enabled", "yes", "--cluster-port", &free_port().to_string()]).await;
        if has_slots {
            node.query::<()>(redis::cmd("CLUSTER").arg("ADDSLOTSRANGE").arg(0).arg(16383));
        }
        node
    }

    /// Its address, without the password.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Its URL, with the password.
    pub fn url(&self) -> String {
        format!("redis://:{REDIS_PASSWORD}@{}", self.address())
    }

    /// Ends it at once.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// On the same port, with no data unless a `SAVE` was sent.
    pub async fn restart(&mut self) {
        self.kill();
        self.child = spawn(self.port, &self.folder, &self.arguments);
        self.wait_until_listening().await;
    }

    /// Stops its process, with its connections left open.
    pub fn pause(&self) {
        self.signal("STOP");
    }

    /// Ends a pause.
    pub fn resume(&self) {
        self.signal("CONT");
    }

    /// Runs one command on a connection of its own.
    pub fn query<T: FromRedisValue>(&self, command: &Cmd) -> T {
        command.query(&mut redis::Client::open(self.url()).unwrap().get_connection().unwrap()).unwrap()
    }

    /// The keys of one kind, such as `entry`, or of all for `*`.
    pub fn keys(&self, kind: &str) -> Vec<String> {
        self.query(redis::cmd("KEYS").arg(format!("armcache:{{all}}:{kind}*")))
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    async fn wait_until_listening(&mut self) {
        for _ in 0..3000 {
            if TcpStream::connect(("127.0.0.1", self.port)).is_ok() {
                return;
            }
            // Something else had the port for a moment.
            if self.child.try_wait().unwrap().is_some() {
                self.child = spawn(self.port, &self.folder, &self.arguments);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("the store did not start: {:?}", std::fs::read_to_string(self.folder.path().join("log")));
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(port: u16, folder: &TempDir, arguments: &[String]) -> Child {
    let start = |program| {
        let spawned = Command::new(program)
            .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--requirepass", REDIS_PASSWORD])
            .args(["--save", "", "--logfile", "log"])
            .args(arguments)
            .current_dir(folder)
            .stdin(Stdio::null())
            .spawn();
        match spawned {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            spawned => Some(spawned.unwrap()),
        }
    };
    let child = ["redis-server", "valkey-server"].into_iter().find_map(start);
    child.expect("these tests need redis-server or valkey-server on PATH: try `apt-get install redis-server`")
}

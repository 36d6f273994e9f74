//! The real binary, on free loopback ports.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
};

use tempfile::TempDir;

/// `armcache serve`, killed when dropped.
pub struct Process {
    child: Child,
    announced: HashMap<String, String>,
    folder: TempDir,
}

/// A command for `binary` that takes no settings and no proxy from the environment.
pub fn command(binary: &str) -> Command {
    let mut command = Command::new(binary);
    command.env_clear();
    command
}

impl Process {
    /// Starts `binary` before a loopback `upstream`, and waits until it serves. `set_up` adds flags or variables.
    pub fn serve(binary: &str, upstream: &str, set_up: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let folder = TempDir::new().unwrap();
        let mut command = command(binary);
        command.args(["serve", "--upstream", upstream]).env("ARMCACHE_STATE_DIR", folder.path());
        command.envs([("ARMCACHE_LISTEN", "127.0.0.1:0"), ("ARMCACHE_ADMIN_LISTEN", "127.0.0.1:0")]);
        command.stdout(Stdio::piped()).stderr(std::fs::File::create(folder.path().join("log")).unwrap());
        let mut process = Self { child: set_up(&mut command).spawn().unwrap(), announced: HashMap::new(), folder };
        for line in BufReader::new(process.child.stdout.take().unwrap()).lines() {
            let (name, value) = line.as_ref().unwrap().split_once(": ").unwrap();
            process.announced.insert(name.into(), value.into());
            if name == "admin" {
                return process;
            }
        }
        panic!("armcache did not start: {}", process.log());
    }

    /// The data port's URL.
    pub fn endpoint(&self) -> &str {
        &self.announced["endpoint"]
    }

    /// The admin port's URL.
    pub fn admin(&self) -> &str {
        &self.announced["admin"]
    }

    /// The CONNECT listener's URL.
    pub fn connect(&self) -> &str {
        &self.announced["connect"]
    }

    /// The certificate of the proxy's own CA.
    pub fn ca_file(&self) -> PathBuf {
        self.announced["ca"].clone().into()
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What it has logged so far.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// Sends SIGTERM.
    pub fn terminate(&self) {
        assert!(Command::new("sh").args(["-c", &format!("kill -TERM {}", self.id())]).status().unwrap().success());
    }

    /// Waits for it to exit.
    pub fn wait(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

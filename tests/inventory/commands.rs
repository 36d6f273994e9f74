//! `armcache groups` and `armcache node`, through the real binary.

use arm_simulator::{Fault, GROUP, Matcher, Role, SUBSCRIPTION, ScaleSet, Server, Simulator};
use harness::{Process, command};
use serde_json::{Value, json};

use crate::cluster::{fields, rows};

const BINARY: &str = env!("CARGO_BIN_EXE_armcache");

struct Shell {
    arm: Simulator,
    token: String,
    proxy: Process,
    _server: Server,
}

impl Shell {
    async fn new() -> Self {
        let arm = Simulator::default();
        let server = arm.serve().await.unwrap();
        arm.group().add_scale_set(ScaleSet::uniform("pool", 2).with_tag("scale", "yes"));
        let proxy = Process::serve(BINARY, server.url(), |command| command);
        Self { token: arm.token("operator", Role::Reader), arm, proxy, _server: server }
    }

    /// Standard output and standard error, or only the latter if the command fails.
    async fn run(&self, line: &str) -> Result<(String, String), String> {
        let mut command = tokio::process::Command::from(command(BINARY));
        command.args(line.split(' ')).args(["-g", GROUP, "--endpoint", self.proxy.endpoint(), "--ca"]);
        command.arg(self.proxy.ca_file()).env("AZURE_SUBSCRIPTION_ID", SUBSCRIPTION).env("ARMCACHE_TOKEN", &self.token);
        let output = command.output().await.unwrap();
        let [printed, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        if output.status.success() { Ok((printed, errors)) } else { Err(errors) }
    }

    async fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(line).await.unwrap().0).unwrap()
    }
}

#[tokio::test]
async fn groups_prints_a_table_or_json() {
    let shell = Shell::new().await;
    let (table, warnings) = shell.run("groups --nodes 1:5:pool --nodes 1:2:lost").await.unwrap();
    assert_eq!(
        table,
        "NAME  KIND     MIN  MAX  SIZE  SKU              CORES  MEMORY (GiB)  GPUS  OPTIONS\n\
         pool  uniform  1    5    2     Standard_D4s_v5  4      16            0     -\n"
    );
    assert_eq!(warnings, "armcache: warning: lost is left out: there is no such group\n");
    let groups = shell.json("groups --discover scale=yes,min=0,max=3 -o json").await;
    assert_eq!(rows(&groups, &["name", "min", "max"]), json!([["pool", 0, 3]]));
}

#[tokio::test]
async fn node_prints_a_table_or_json() {
    let shell = Shell::new().await;
    let far = shell.arm.add_group(SUBSCRIPTION, "far").add_vm("plain", None);
    let (table, _) = shell.run("node pool_1 --ips").await.unwrap();
    for row in ["Computer name     pool000001\n", "State             present\n", "Private IPs       10."] {
        assert!(table.contains(row), "{table}");
    }
    let node = shell.json("node plain --extra-resource-group far --output json").await;
    assert_eq!(fields(&node, &["id", "state"]), json!([far, "present"]));
    let (table, _) = shell.run("node plain --extra-resource-group far").await.unwrap();
    assert!(table.contains("a standalone VM") && !table.contains("availabilitySet"), "{table}");
    assert!(shell.run("node plain --extra-resource-group far --skip-plain-vms").await.is_err());
}

#[tokio::test]
async fn errors_name_their_cause() {
    let mut shell = Shell::new().await;
    let outsider = shell.arm.token("outsider", Role::Nothing);
    for (token, line, cause) in [
        (shell.token.clone(), "node nobody", "404 Not Found: NodeNotFound: no VM is behind the node \"nobody\""),
        (shell.token.clone(), "node a/b", "a name, not a path"),
        (shell.token.clone(), "groups --nodes 3:2:pool", "min 3 is above max 2"),
        (outsider, "groups", "403 Forbidden: AuthorizationFailed"),
        (String::new(), "groups", "set ARMCACHE_TOKEN"),
    ] {
        shell.token = token;
        let error = shell.run(line).await.unwrap_err();
        assert!(error.contains(cause), "{line}: {error}");
    }
}

#[tokio::test]
async fn text_from_arm_cannot_steer_the_terminal() {
    const HOSTILE: &str = "a\u{1b}[2J\u{9b}\u{7f}\u{202e}\r\nb";
    let is_tame = |text: &str| text.contains("a\\u001b[2J") && text.chars().all(|c| matches!(c, '\n' | ' '..='~'));
    let shell = Shell::new().await;
    let vm = shell.arm.group().add_vm("plain", None);
    shell.arm.edit(&vm, |vm| vm["tags"] = json!({"poolName": HOSTILE}));
    for line in ["groups", "groups -o json", "node plain", "node plain -o json"] {
        let (printed, _) = shell.run(line).await.unwrap();
        assert!(is_tame(&printed), "{line}: {printed:?}");
    }
    assert_eq!(shell.json("node plain -o json").await["group"], HOSTILE);

    let body = json!({"error": {"code": "ResourceGroupNotFound", "message": HOSTILE}});
    shell.arm.inject(Matcher::url("/lost/"), Fault::Body(body.to_string()), 1);
    let error = shell.run("node nobody --extra-resource-group lost").await.unwrap_err();
    assert!(is_tame(&error), "{error:?}");
}

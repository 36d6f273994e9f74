//! What `doctor` finds in a sound proxy, and in ones that are set up wrongly.

use std::process::Command;

use arm_simulator::{Config, Role, Server, Simulator, forge};
use harness::Process;
use tokio::runtime::Runtime;
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::any};

use crate::{BINARY, Ended, assert_has};

struct Rig {
    proxy: Process,
    arm: Simulator,
    server: Server,
    token: String,
    _runtime: Runtime,
}

impl Rig {
    fn new(flags: &[&str]) -> Self {
        let runtime = Runtime::new().unwrap();
        let (arm, server) = runtime.block_on(async {
            let arm = Simulator::new(Config::default());
            arm.group().add_cluster_network();
            let server = arm.serve().await.unwrap();
            (arm, server)
        });
        let proxy = Process::serve(BINARY, server.url(), |command| command.args(flags));
        Self { proxy, token: arm.token("operator", Role::Reader), arm, server, _runtime: runtime }
    }

    fn doctor(&self, token: &str) -> Ended {
        Ended::of(doctor(self.proxy.endpoint(), token).arg("--ca").arg(self.proxy.ca_file()))
    }
}

fn doctor(url: &str, token: &str) -> Command {
    let mut command = harness::command(BINARY);
    command.args(["doctor", url]).env("HOME", "/nowhere").env("ARMCACHE_TOKEN", token);
    command
}

/// Each line's verdict and check.
fn verdicts(report: &str) -> Vec<String> {
    let checks = report.lines().filter(|line| !line.starts_with(' '));
    checks.map(|line| line.split_whitespace().take(2).collect::<Vec<_>>().join(" ")).collect()
}

#[track_caller]
fn assert_fails(ended: &Ended, check: &str, fix: &str) {
    assert_eq!(ended.code, Some(1), "{ended:#?}");
    let mut lines = ended.stdout.lines().skip_while(|line| !line.starts_with(&format!("FAIL  {check} ")));
    let advice = lines.nth(1).unwrap_or_else(|| panic!("{check} did not fail: {ended:#?}"));
    assert!(advice.trim().starts_with("fix: ") && advice.contains(fix), "{ended:#?}");
    assert_has(&ended.stderr, check);
}

#[test]
fn sound_proxy_passes_every_check_by_reading_alone() {
    let rig = Rig::new(&[]);
    let report = rig.doctor(&rig.token).success();
    let checks = ["connection", "armcache", "http/2", "metadata", "token", "links", "cache"];
    assert_eq!(verdicts(&report), checks.map(|check| format!("ok {check}")), "{report}");
    assert_has(&report, "a miss, then a hit");
    assert!(!report.contains(&rig.token));
    assert_has(&rig.doctor(&rig.token).success(), "two hits");
    assert_eq!((rig.arm.counters().writes, rig.arm.counters().without_via), (0, 0));
}

#[test]
fn without_a_token_the_rest_is_checked() {
    let rig = Rig::new(&["--plain-http"]);
    let report = Ended::of(&mut doctor(rig.proxy.endpoint(), "")).success();
    assert_eq!(verdicts(&report), ["ok connection", "ok armcache", "skip http/2", "ok metadata", "skip token"]);
    assert_has(&report, "ARMCACHE_TOKEN");
}

#[test]
fn certificate_from_another_ca_is_not_trusted() {
    let (rig, other) = (Rig::new(&[]), Rig::new(&[]));
    let ended = Ended::of(doctor(rig.proxy.endpoint(), &rig.token).arg("--ca").arg(other.proxy.ca_file()));
    assert_fails(&ended, "connection", "--ca");
    assert_eq!(rig.arm.counters().calls, 0);
}

#[test]
fn name_that_the_certificate_lacks_is_told() {
    let rig = Rig::new(&[]);
    let by_another_name = rig.proxy.endpoint().replace("127.0.0.1", "[::ffff:127.0.0.1]");
    let ended = Ended::of(doctor(&by_another_name, "").arg("--ca").arg(rig.proxy.ca_file()));
    assert_fails(&ended, "connection", "tls_names");
}

#[test]
fn wrong_scheme_port_or_stopped_proxy_is_told() {
    let mut rig = Rig::new(&[]);
    let (endpoint, admin, ca) = (rig.proxy.endpoint().to_owned(), rig.proxy.admin().to_owned(), rig.proxy.ca_file());
    let examine = |url: &str| Ended::of(doctor(url, "").arg("--ca").arg(&ca));
    assert_fails(&examine(&admin), "armcache", "admin");
    assert_fails(&examine(&admin.replace("http", "https")), "connection", "does not speak TLS");
    assert_fails(&examine(&endpoint.replace("https", "http")), "connection", "https://");
    rig.proxy.terminate();
    rig.proxy.wait();
    assert_fails(&examine(&endpoint), "connection", "start the proxy");
}

#[test]
fn token_is_not_sent_to_a_server_that_is_not_the_proxy() {
    let rig = Rig::new(&[]);
    assert_fails(&Ended::of(&mut doctor(rig.server.url(), &rig.token)), "armcache", "endpoint");
    assert_eq!(rig.arm.requests().into_iter().map(|request| request.principal).collect::<Vec<_>>(), [None]);
}

#[test]
fn links_that_lead_elsewhere_fail() {
    let rig = Rig::new(&["--public-url", "https://elsewhere.test"]);
    let ended = rig.doctor(&rig.token);
    assert_fails(&ended, "metadata", "public_url");
    assert_fails(&ended, "links", "public_url");
}

#[test]
fn proxy_that_serves_no_hits_fails() {
    let rig = Rig::new(&["--shadow"]);
    assert_fails(&rig.doctor(&rig.token), "cache", "shadow");
}

#[test]
fn refused_token_is_told() {
    let rig = Rig::new(&[]);
    assert_fails(&rig.doctor(&forge(&rig.token)), "token", "fresh token");
    assert_fails(&rig.doctor(&rig.arm.token("stranger", Role::Nothing)), "token", "Reader");
}

#[tokio::test(flavor = "multi_thread")]
async fn upstream_that_is_no_resource_manager_is_told_without_its_control_characters() {
    let failing = serde_json::json!({ "error": { "message": "down\u{1b}[2J\u{202e}\nok" } });
    let answers = [
        (ResponseTemplate::new(200).set_body_string("<html>"), "is a Resource Manager"),
        (ResponseTemplate::new(200).set_body_json([1]), "is a Resource Manager"),
        (ResponseTemplate::new(502).set_body_json(failing), "cannot reach Resource Manager"),
    ];
    for (answer, fix) in answers {
        let upstream = MockServer::start().await;
        Mock::given(any()).respond_with(answer).mount(&upstream).await;
        let proxy = Process::serve(BINARY, &upstream.uri(), |command| command.arg("--plain-http"));
        let ended = Ended::of(&mut doctor(proxy.endpoint(), ""));
        assert_fails(&ended, "metadata", fix);
        assert!(!ended.stdout.contains(['\u{1b}', '\u{202e}']));
    }
}

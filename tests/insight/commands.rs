//! `armcache top` and `armcache report`, the routes behind them and the log, through the real binary.

use arm_simulator::{Fault, Matcher, Role, Server, Simulator};
use bytes::Bytes;
use harness::Process;
use http::Request;
use http_body_util::{BodyExt, Empty};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use serde_json::{Value, json};

use crate::rig::url;

const BINARY: &str = env!("CARGO_BIN_EXE_armcache");

pub(crate) struct Scene {
    pub(crate) arm: Simulator,
    pub(crate) proxy: Process,
    pub(crate) server: Server,
}

impl Scene {
    pub(crate) async fn new(flags: &[&str]) -> Self {
        let arm = Simulator::new(Default::default());
        let server = arm.serve().await.unwrap();
        let proxy =
            Process::serve(BINARY, server.url(), |command| command.args(flags).env("ARMCACHE_ADMIN_TOKEN", "sesame"));
        Self { arm, proxy, server }
    }

    async fn read(&self, token: &str, agent: &str, id: &str) -> u16 {
        let headers = [("authorization", &*format!("Bearer {token}")), ("user-agent", agent)];
        get(&format!("{}{}", self.proxy.endpoint(), url(id)), &headers).await.0
    }

    async fn ask(&self, words: &[&str]) -> Result<String, String> {
        run(&[words, &["--admin", self.proxy.admin()]].concat(), "").await
    }
}

async fn get(url: &str, headers: &[(&str, &str)]) -> (u16, String) {
    let request = headers.iter().fold(Request::get(url), |request, (name, value)| request.header(*name, *value));
    let client = Client::builder(TokioExecutor::new()).build_http();
    let (head, body) = client.request(request.body(Empty::<Bytes>::new()).unwrap()).await.unwrap().into_parts();
    (head.status.as_u16(), String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap())
}

/// What a command printed, or its error.
pub(crate) async fn run(words: &[&str], token: &str) -> Result<String, String> {
    let mut command = tokio::process::Command::from(harness::command(BINARY));
    let output = command.args(words).env("HOME", "/nowhere").env("ARMCACHE_TOKEN", token).output().await.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(stdout) } else { Err(stderr) }
}

#[tokio::test]
async fn top_and_the_log_name_the_scanner_and_show_no_token_body_or_control_character() {
    let scene = Scene::new(&["--plain-http", "--shadow", "--log-level=debug"]).await;
    let (group, tokens) =
        (scene.arm.group(), ["controller", "scanner", "odd\u{1b}[2J"].map(|name| scene.arm.token(name, Role::Reader)));
    let (disk, site) = (group.add_disk("disk"), format!("{}/providers/Microsoft.Web/sites/site", group.id()));
    scene.arm.put(&site, json!({"tags": {"password": "hunter2"}}));
    for (token, agent, id, times) in
        [(0, "cloud-provider-azure", &disk, 3), (1, "posture/2", &site, 9), (2, "az", &disk, 1)]
    {
        for _ in 0..times {
            assert_eq!(scene.read(&tokens[token], agent, id).await, 200);
        }
    }
    scene.arm.inject(Matcher::any(), Fault::Throttle(7), 3);
    for _ in 0..3 {
        assert_eq!(scene.read(&tokens[1], "posture/2", &site).await, 429);
    }

    let table = scene.ask(&["top"]).await.unwrap();
    let lines: Vec<Vec<_>> = table.lines().skip(3).map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(lines[0][..4], ["scanner", "12", "12", "3"], "{table}");
    assert_eq!(lines[1][..2], ["microsoft.web/sites", "posture"], "{table}");
    let json = scene.ask(&["top", "-o", "json", "-n", "2", "--since-start"]).await.unwrap();
    let usage: Value = serde_json::from_str(&json).unwrap();
    assert_eq!((&usage["identities"][1]["name"], &usage["identities_left_out"]), (&json!("controller"), &json!(1)));
    let report = scene.ask(&["report", "--no-wait"]).await.unwrap();
    assert!(report.contains("yet to be judged: 16.") && report.contains("too early"), "{report}");

    let log = scene.proxy.log();
    let [line] = log.lines().filter(|line| line.contains("ARM is throttling")).collect::<Vec<_>>()[..] else {
        panic!("{log}")
    };
    assert!(line.contains(r#"identity="scanner""#) && line.contains(r#"program="posture""#), "{line}");
    let status = get(&format!("{}/status", scene.proxy.admin()), &[]).await.1;
    for text in [table, json, report, log, status] {
        let secrets = tokens.iter().flat_map(|token| token.split('.')).chain(["hunter2", "\u{1b}"]);
        assert_eq!(secrets.into_iter().find(|secret| text.contains(secret)), None, "{text}");
    }
}

#[tokio::test]
async fn reports_need_loopback_or_the_admin_token_and_the_page_does_not() {
    let scene = Scene::new(&["--plain-http", "--shadow"]).await;
    for (route, status) in [("/usage", 403), ("/report", 403), ("/status", 403), ("/", 200)] {
        let url = format!("{}{route}", scene.proxy.admin());
        assert_eq!(get(&url, &[("host", "armcache.example")]).await.0, status, "{route}");
        assert_eq!(get(&url, &[("host", "armcache.example"), ("authorization", "Bearer sesame")]).await.0, 200);
    }
    for (route, status, hint) in
        [("/usage?limit=x", 400, "limit"), ("/usage?order=x", 400, "since_start"), ("/x", 404, "/usage")]
    {
        let answer = get(&format!("{}{route}", scene.proxy.admin()), &[]).await;
        assert!(answer.0 == status && answer.1.contains(hint), "{route}: {answer:?}");
    }
}

#[tokio::test]
async fn commands_say_what_is_wrong() {
    let scene = Scene::new(&["--plain-http"]).await;
    assert!(scene.ask(&["report"]).await.unwrap_err().contains("--shadow"));
    let error = run(&["top", "--admin", scene.proxy.endpoint()], "").await.unwrap_err();
    assert!(error.contains("check --admin"), "{error}");

    let tls = Scene::new(&[]).await;
    let error = run(&["groups", "-s", "s", "-g", "g", "--endpoint", tls.proxy.endpoint()], "token").await.unwrap_err();
    assert!(error.contains("pass --ca"), "{error}");
}

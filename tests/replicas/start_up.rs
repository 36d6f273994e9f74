//! The `redis` setting: bad URLs, a store that is not there, passwords and TLS.

use std::{env, fs};

use arm_simulator::{Role, Simulator};
use armcache::{Proxy, Transport};
use harness::{Caller, Process, REDIS_PASSWORD, Redis, free_port, proxy_before};
use tokio::process::Command;

use crate::fleet::{config, eventually, reading, url};

#[tokio::test]
async fn malformed_url_is_refused_without_its_password() {
    for malformed in [
        "hunter2",
        "http://:hunter2@localhost",
        "redis://:hunter2@localhost:port",
        "redis://:hunter2@localhost/first",
        "redis://:hun/ter2@localhost",
        "redis://localhost?protocol=hunter2",
        "rediss://:hunter2@localhost/#insecure",
    ] {
        let config = config(malformed);
        let transport = Transport::new(Simulator::default(), config.limits.read_timeout);
        let error = Proxy::with_transport(&config, transport).await.err().expect(malformed).to_string();
        assert!(error.starts_with("redis: ") && !error.contains("ter2"), "{error}");
    }
}

async fn assert_serves_without(store_url: &str) {
    let arm = Simulator::default();
    let proxy = proxy_before(&arm, config(store_url)).await;
    let caller = Caller::new(&proxy, &arm.token("controller", Role::Contributor));
    let disk = url(&arm.group().add_disk("data"));
    for _ in 0..3 {
        let reply = caller.get(&disk).await;
        assert!(reply.status == 200 && !reply.is_hit(), "{reply:?}");
    }
    assert_eq!(reading(&proxy, "store_up"), 0.0);
    assert!(reading(&proxy, "store_errors_total") > 0.0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn proxy_starts_when_the_store_refuses_stalls_or_is_gone() {
    let mut store = Redis::start().await;
    assert_serves_without(&store.url().replace(REDIS_PASSWORD, "wrong")).await;
    store.pause();
    assert_serves_without(&store.url()).await;
    store.kill();
    assert_serves_without(&store.url()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn server_that_cannot_work_is_named_at_start_up() {
    let no_scripts = Redis::with(&["--rename-command", "EVALSHA", ""]).await;
    let (no_slots, clustered) = (Redis::cluster_node(false).await, Redis::cluster_node(true).await);
    for (store, database, cause) in
        [(&no_scripts, "", "unknown command"), (&no_slots, "", "slot not served"), (&clustered, "/3", "SELECT")]
    {
        let proxy = Process::serve(env!("CARGO_BIN_EXE_armcache"), "http://127.0.0.1:1", |command| {
            command.env("ARMCACHE_REDIS", store.url() + database)
        });
        let log = proxy.log();
        assert!(log.contains(&store.address()) && log.contains(cause) && log.contains("armcache needs"), "{log}");
        assert!(!log.contains(REDIS_PASSWORD), "{log}");
    }
}

/// Roots come from the environment, so the half that trusts the server runs in a child process.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn tls_works_with_a_trusted_certificate_only() {
    const URL: &str = "REPLICAS_TEST_TLS_URL";
    if let Ok(store_url) = env::var(URL) {
        let proxy = proxy_before(&Simulator::default(), config(&store_url)).await;
        return eventually("the store is in use", || reading(&proxy, "store_up") == 1.0).await;
    }
    let folder = tempfile::tempdir().unwrap();
    let [certificate, key] = ["cert.pem", "key.pem"].map(|name| folder.path().join(name).display().to_string());
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    fs::write(&certificate, identity.cert.pem()).unwrap();
    fs::write(&key, identity.signing_key.serialize_pem()).unwrap();
    let port = free_port().to_string();
    let tls =
        ["--tls-port", &port, "--tls-cert-file", &certificate, "--tls-key-file", &key, "--tls-auth-clients", "no"];
    let _store = Redis::with(&tls).await;
    let store_url = format!("rediss://:{REDIS_PASSWORD}@127.0.0.1:{port}");

    assert_serves_without(&store_url).await;
    let mut child = Command::new(env::current_exe().unwrap());
    child
        .args(["--ignored", "tls_works_with_a_trusted_certificate_only"])
        .env(URL, store_url)
        .env("SSL_CERT_FILE", certificate);
    let report = String::from_utf8(child.output().await.unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
}

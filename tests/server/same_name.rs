//! Answering as ARM's own host, tunnels, and upstreams behind a proxy.

use std::fs;

use arm_simulator::{Simulator, Tls};
use harness::Process;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use crate::{
    scene::{BINARY, NO_UPSTREAM, Scene, VERSION, start_error},
    wire,
};

const CONNECT: [&str; 2] = ["--connect-listen", "127.0.0.1:0"];

async fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap().to_string()
}

/// An HTTP proxy that takes every CONNECT to `destination`, and reports what was asked for.
async fn forward_proxy(listener: TcpListener, destination: String, asked: tokio::sync::mpsc::UnboundedSender<String>) {
    while let Ok((mut caller, _)) = listener.accept().await {
        let _ = asked.send(wire::read_head(&mut caller).await);
        let mut host = TcpStream::connect(&destination).await.unwrap();
        caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        tokio::spawn(async move { copy_bidirectional(&mut caller, &mut host).await });
    }
}

#[tokio::test]
async fn connect_to_arms_host_is_answered_by_the_cache() {
    let scene = Scene::new(1).await;
    let proxy = scene.serve(|command| command.args(CONNECT).args(["--cloud", "AzureUSGovernment"]));
    let host = "management.usgovcloudapi.net";
    let send = async |request| {
        let (status, stream) = wire::connect(proxy.connect(), &format!("{host}:443")).await;
        assert_eq!(status, 200);
        wire::http1(wire::tls(stream, host, &proxy.ca_file(), "http/1.1").await.unwrap(), request).await
    };
    assert_eq!(send(scene.request(host, "")).await.cache_status(), "fwd=miss");
    assert_eq!(send(scene.request(host, "")).await.cache_status(), "hit");
    let deleted = send(scene.request(host, "").method("DELETE")).await;
    assert_eq!(deleted.status, 202, "{deleted:?}");
    assert!(deleted.header("azure-asyncoperation").unwrap().starts_with(&format!("https://{host}/subscriptions/")));
}

#[tokio::test]
async fn only_listed_hosts_are_tunnelled() {
    let (listed, unlisted) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let address = listed.local_addr().unwrap().to_string();
    let proxy =
        Process::serve(BINARY, NO_UPSTREAM, |command| command.args(CONNECT).env("ARMCACHE_TUNNEL_HOSTS", &address));

    let (status, mut tunnel) = wire::connect(proxy.connect(), &address).await;
    assert_eq!(status, 200);
    tunnel.write_u32(42).await.unwrap();
    assert_eq!(listed.accept().await.unwrap().0.read_u32().await.unwrap(), 42);

    let other = unlisted.local_addr().unwrap().to_string();
    for target in [other.as_str(), wire::address(proxy.admin()), &format!("{address}@{other}")] {
        assert!(matches!(wire::connect(proxy.connect(), target).await.0, 403 | 405), "{target}");
    }
    assert_eq!(wire::plain(proxy.connect(), "GET", &format!("http://{other}/")).await.status, 405);
    assert!(unlisted.into_std().unwrap().accept().is_err());
}

#[tokio::test]
async fn upstream_is_reached_through_https_proxy() {
    let arm = Simulator::new(Default::default());
    let tls = Tls::generate(&["localhost".into()]).unwrap();
    let scene = Scene::around(arm.serve_on(([127, 0, 0, 1], 0).into(), Some(tls)).await.unwrap(), arm, 1);
    let ca = tempfile::NamedTempFile::new().unwrap();
    fs::write(&ca, scene.server.ca_pem().unwrap()).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let via = format!("http://user:secret@{}", listener.local_addr().unwrap());
    let (report, mut asked) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(forward_proxy(listener, scene.server.address().to_string(), report));

    // Nothing listens on this port, so only the tunnel can succeed.
    let proxy = Process::serve(BINARY, "https://localhost:9", |command| {
        command.arg("--upstream-ca").arg(ca.path()).env("HTTPS_PROXY", via)
    });
    assert_eq!(scene.get(&proxy, "").await.json()["name"], "pool");
    assert_eq!(scene.get(&proxy, "/virtualMachines/0").await.status, 200);
    let head = asked.recv().await.unwrap();
    assert!(head.starts_with("CONNECT localhost:9 ") && head.contains("dXNlcjpzZWNyZXQ="), "{head}");
    assert!(asked.try_recv().is_err(), "the connection is pooled");
}

#[tokio::test]
async fn upstream_that_is_the_proxy_itself_stops_start_up() {
    let own = free_address().await;
    let port = own.split_once(':').unwrap().1;
    let direct =
        start_error(|command| command.args(["--listen", &own, "--upstream", &format!("https://localhost:{port}")]));
    assert!(direct.contains("upstream") && direct.contains("own port"), "{direct}");
    let tunnelled = start_error(|command| {
        command
            .args(["--connect-listen", &own, "--upstream", "https://localhost:9"])
            .env("HTTPS_PROXY", format!("http://user:secret@{own}"))
    });
    assert!(
        tunnelled.contains("HTTPS_PROXY") && tunnelled.contains("own port") && !tunnelled.contains("secret"),
        "{tunnelled}"
    );
}

/// As behind a Service, where no address shows the loop.
#[tokio::test]
async fn loop_through_another_address_is_named_at_once() {
    let scene = Scene::new(1).await;
    let other_ca = tempfile::NamedTempFile::new().unwrap();
    fs::write(&other_ca, rcgen::generate_simple_self_signed([]).unwrap().cert.pem()).unwrap();
    for scheme in ["http", "https"] {
        let detour = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let upstream = format!("{scheme}://{}", detour.local_addr().unwrap());
        let proxy = Process::serve(BINARY, &upstream, |command| {
            command.arg("--upstream-ca").arg(other_ca.path()).args((scheme == "http").then_some("--plain-http"))
        });
        let endpoint = proxy.endpoint().to_owned();
        tokio::spawn(async move {
            while let Ok((mut caller, _)) = detour.accept().await {
                let mut proxy = wire::tcp(&endpoint).await;
                tokio::spawn(async move { copy_bidirectional(&mut caller, &mut proxy).await });
            }
        });
        let reply = match scheme {
            "http" => wire::plain(proxy.endpoint(), "GET", &format!("/metadata/endpoints?{VERSION}")).await,
            _ => scene.get(&proxy, "").await,
        };
        assert!(
            reply.json()["error"]["message"].as_str().unwrap().contains("leads back to armcache itself"),
            "{reply:?}"
        );
    }
}

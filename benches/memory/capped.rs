//! The worst that callers and ARM can do, to a proxy with the default cache size that is killed past its allowance.
//!
//! The limit is `RLIMIT_DATA`, which needs no privilege. It counts all writable mappings, resident or not.

use std::{any::Any, fs, os::unix::fs::PermissionsExt, sync::Arc};

use arm_simulator::Role;
use bytes::Bytes;
use bytesize::ByteSize;
use futures_util::{StreamExt, future::join_all, stream};
use http::{Request, StatusCode};
use http_body_util::Empty;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpSocket;
use tokio_rustls::TlsConnector;

use crate::{
    CALLERS, LONG_TTL, POOL_SIZE,
    origin::{self, array},
    rig::{Rig, megabytes, report, tls},
};

/// 1.5 times the default `cache.max_size`, plus 128 MiB.
const ALLOWANCE: ByteSize = ByteSize::mib(896);
const GROUP: &str = "/subscriptions/s/resourceGroups/g/providers";
const VMS: &str = "Microsoft.Compute/virtualMachineScaleSets/pool/virtualMachines";
const LIST: &str = r#"{"value":["#;

async fn start(binary: &str, bodies: Option<Vec<Bytes>>) -> Rig {
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("capped");
    let text = format!("#!/bin/sh\nulimit -d {} && exec \"$CAPPED\" \"$@\"\n", ALLOWANCE.as_u64() / 1024);
    fs::write(&script, text).unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o700)).unwrap();
    let upstream = bodies.map(origin::serve);
    Rig::before(upstream.as_deref(), script.to_str().unwrap(), &[LONG_TTL, ("CAPPED", binary)]).await
}

/// Items of `size` bytes with an id of their own.
fn vm(size: usize) -> impl Fn(usize) -> String {
    move |number| format!(r#"{{"id":"/{number}","name":"{:1$}"}}"#, "", size.saturating_sub(20))
}

fn vms(rig: &Rig, variant: usize, body: usize) -> String {
    rig.url(&format!("{GROUP}/{VMS}"), &format!("&variant={variant}&body={body}"))
}

/// With lists of the first body. Each is read twice, so that the records of hits are full too.
async fn fill_cache(rig: &Rig) {
    for variant in (10_000..10_025).flat_map(|variant| [variant; 2]) {
        rig.read(&vms(rig, variant, 0), "filler").await;
    }
}

async fn finish(case: &str, rig: &Rig, detail: &str) {
    let held = ByteSize(rig.metric("answer_bytes", &[]).await);
    report(case, rig.peak(), ALLOWANCE, &format!("{detail}; {:.0} MB of answers held", megabytes(held)));
}

/// Opens a connection, asks for `url`, and reads no more than the head. The rest waits while the box lives.
async fn leave_unread(rig: &Rig, protocol: &str, url: String, token: String) -> (StatusCode, Box<dyn Any>) {
    let (socket, mut config) = (TcpSocket::new_v4().unwrap(), tls(&rig.proxy));
    socket.set_recv_buffer_size(16 * 1024).unwrap();
    config.alpn_protocols = vec![protocol.into()];
    let stream = socket.connect(rig.proxy.endpoint().trim_start_matches("https://").parse().unwrap()).await.unwrap();
    let stream = TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), stream).await.unwrap();
    let request = Request::get(url).header("authorization", format!("Bearer {token}"));
    let request = request.body(Empty::<Bytes>::new()).unwrap();
    let (response, sender): (_, Box<dyn Any>) = if protocol == "h2" {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        let handshake = builder.initial_stream_window_size(65_535).handshake(TokioIo::new(stream));
        let (mut sender, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        (sender.send_request(request).await.unwrap(), Box::new(sender))
    } else {
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        (sender.send_request(request).await.unwrap(), Box::new(sender))
    };
    (response.status(), Box::new((response, sender)))
}

/// Two identities leave 600 lists of 20 MB unread, each on a connection of its own. Then a third reads one.
pub(crate) async fn unread(binary: &str) {
    let list = array(LIST, vm(3000), "]}", 20);
    for protocol in ["http/1.1", "h2"] {
        let rig = start(binary, Some(vec![list.clone()])).await;
        fill_cache(&rig).await;
        let leave = |number| leave_unread(&rig, protocol, vms(&rig, number, 0), format!("caller {}", number % 2));
        let answers: Vec<_> = stream::iter(0..600).map(leave).buffer_unordered(CALLERS).collect().await;
        assert_eq!(rig.read(&vms(&rig, 0, 0), "other").await.body.len(), list.len());
        let refused = answers.iter().filter(|(status, _)| *status == 503).count();
        finish(&format!("12 GB unread, {protocol}"), &rig, &format!("{refused} of 600 refused")).await;
    }
}

/// On a full cache, each shape alone and then all at once.
pub(crate) async fn tiny_items(binary: &str) {
    let zeros = |_| "0,".repeat(1000) + "0";
    let bodies = vec![
        array(LIST, vm(3000), "]}", 20),
        array(LIST, zeros, "]}", 100),
        array(LIST, vm(0), "]}", 100),
        // The smallest that are indexed.
        array(LIST, vm(390), "]}", 100),
        array(r#"{"value":[],"other":["#, zeros, "]}", 100),
        array(r#"{"value":[{"id":"/a","name":"a","properties":{"subnets":["#, vm(0), "]}}]}", 100),
    ];
    let rig = start(binary, Some(bodies.clone())).await;
    fill_cache(&rig).await;
    let read = async |variant: usize, body: usize| {
        let url = vms(&rig, variant, body);
        let url = if body == 5 { url.replace(VMS, "Microsoft.Network/virtualNetworks") } else { url };
        assert_eq!(rig.read(&url, "filler").await.body.len(), bodies[body].len());
    };
    for body in 1..bodies.len() {
        read(0, body).await;
    }
    join_all((1..bodies.len()).map(|body| read(1, body))).await;
    finish("100 MB of tiny items", &rig, "5 shapes").await;
}

/// Two identities list each pool's VMs and NICs, read some of its VMs, and ask the inventory for its instances.
pub(crate) async fn huge_cluster(binary: &str) {
    let rig = start(binary, None).await;
    let pools: Vec<_> = (0..50).map(|number| rig.add_pool(&format!("pool{number}"), POOL_SIZE)).collect();
    for identity in ["controller", "autoscaler"] {
        let token = rig.arm.token(identity, Role::Contributor);
        let sweep = async |pool: &String| {
            for (list, parameters) in [("virtualMachines", "&$expand=instanceView"), ("networkInterfaces", "")] {
                rig.read(&rig.url(&format!("{pool}/{list}"), parameters), &token).await;
            }
            for number in (0..POOL_SIZE).step_by(100) {
                rig.read(&rig.url(&format!("{pool}/virtualMachines/{number}"), ""), &token).await;
            }
            let name = pool.rsplit('/').next().unwrap();
            let instances = format!("/_armcache/v1{}/nodegroups/{name}/instances", rig.arm.group().id());
            rig.read(&format!("{}{instances}", rig.proxy.endpoint()), &token).await;
        };
        stream::iter(&pools).for_each_concurrent(CALLERS, sweep).await;
    }
    finish("50,000 nodes", &rig, "2 identities").await;
}

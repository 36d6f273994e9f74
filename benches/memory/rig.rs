//! A proxy to measure, and a client of it.

use arm_simulator::{ScaleSet, Simulator};
use bytes::Bytes;
use bytesize::ByteSize;
use harness::{Process, Reply, metric};
use http::{Method, Request};
use http_body_util::{BodyExt, Full};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, pem::PemObject},
};

const VERSION: &str = "api-version=2024-11-01";

pub(crate) type Connections = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// A new proxy before a new simulator, called over TLS and HTTP/2.
pub(crate) struct Rig {
    pub(crate) arm: Simulator,
    pub(crate) proxy: Process,
    pub(crate) connections: Connections,
    _listener: arm_simulator::Server,
}

impl Rig {
    pub(crate) async fn start(binary: &str, variables: &[(&str, &str)]) -> Self {
        Self::before(None, binary, variables).await
    }

    /// With `upstream` in place of the simulator.
    pub(crate) async fn before(upstream: Option<&str>, binary: &str, variables: &[(&str, &str)]) -> Self {
        let arm = Simulator::new(arm_simulator::Config { log_capacity: 1, ..Default::default() });
        let listener = arm.serve().await.unwrap();
        let proxy = Process::serve(binary, upstream.unwrap_or(listener.url()), |command| {
            command.env("ARMCACHE_QUOTA__PACING", "false").envs(variables.iter().copied())
        });
        Self { arm, connections: connect(&proxy), proxy, _listener: listener }
    }

    pub(crate) fn add_pool(&self, name: &str, nodes: u64) -> String {
        self.arm.group().add_scale_set(ScaleSet::uniform(name, nodes))
    }

    pub(crate) fn url(&self, id: &str, parameters: &str) -> String {
        format!("{}{id}?{VERSION}{parameters}", self.proxy.endpoint())
    }

    /// Reads a URL that must be answered whole, with 200.
    pub(crate) async fn read(&self, url: &str, token: &str) -> Reply {
        let reply = send(&self.connections, Method::GET, url, token, "").await;
        assert_eq!(reply.status, 200, "{url}: {reply:?}");
        reply
    }

    pub(crate) async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        let reply = send(&self.connections, Method::GET, &format!("{}/metrics", self.proxy.admin()), "", "").await;
        metric(str::from_utf8(&reply.body).unwrap(), name, labels) as u64
    }

    pub(crate) async fn cached(&self) -> ByteSize {
        ByteSize(self.metric("cache_bytes", &[]).await)
    }

    pub(crate) fn resident(&self) -> ByteSize {
        self.kernel_figure("VmRSS:")
    }

    pub(crate) fn peak(&self) -> ByteSize {
        self.kernel_figure("VmHWM:")
    }

    pub(crate) fn kernel_figure(&self, field: &str) -> ByteSize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.proxy.id())).expect("Linux's /proc");
        let line = status.lines().find_map(|line| line.strip_prefix(field)).expect("a running proxy");
        ByteSize::kib(line.trim_end_matches("kB").trim().parse().unwrap())
    }
}

pub(crate) fn tls(proxy: &Process) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(proxy.ca_file()).unwrap()).unwrap();
    let tls = ClientConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
    tls.unwrap().with_root_certificates(roots).with_no_client_auth()
}

pub(crate) fn connect(proxy: &Process) -> Connections {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let connector = HttpsConnectorBuilder::new().with_tls_config(tls(proxy)).https_or_http().enable_http2();
    Client::builder(TokioExecutor::new()).build(connector.wrap_connector(tcp))
}

pub(crate) async fn send(
    connections: &Connections,
    method: Method,
    url: &str,
    token: &str,
    body: &'static str,
) -> Reply {
    let request = Request::builder().method(method).uri(url).header("authorization", format!("Bearer {token}"));
    let request = request.header("content-type", "application/json").body(body.into()).unwrap();
    let (head, body) = connections.request(request).await.unwrap().into_parts();
    Reply { status: head.status, headers: head.headers, body: body.collect().await.unwrap().to_bytes() }
}

pub(crate) fn megabytes(size: ByteSize) -> f64 {
    size.as_u64() as f64 / 1e6
}

pub(crate) fn report(case: &str, resident: ByteSize, goal: ByteSize, detail: &str) {
    let verdict = if resident <= goal { "met" } else { "MISSED" };
    println!("{case:<28} {:>7.1} MB   goal {:>6.1} MB  {verdict:<6}  {detail}", megabytes(resident), megabytes(goal));
}

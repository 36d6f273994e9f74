//! The pooled HTTP client that reaches ARM, directly or through `HTTPS_PROXY`.

use std::{path::Path, sync::Arc, time::Duration};

use http::Uri;
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{
    client::{
        legacy::{
            Client,
            connect::{HttpConnector, proxy::Tunnel},
        },
        proxy::matcher::{Intercept, Matcher},
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use rustls::{
    ClientConfig, RootCertStore,
    client::WebPkiServerVerifier,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, service_fn};

use super::{Transport, verifier::LoopAware};
use crate::{Config, Origin, StartError};

/// How the subject of our own CA starts.
pub(crate) const OWN_CA_NAME: &str = "armcache CA";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Under the four minutes after which Azure's load balancers drop a silent flow.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_IDLE_CONNECTIONS: usize = 256;

/// Opens TCP connections to other hosts, through the environment's proxy if it names one for them.
#[derive(Clone)]
pub(crate) struct Dialer {
    direct: HttpConnector,
    proxies: Arc<Matcher>,
}

impl Dialer {
    pub(crate) fn from_env() -> Self {
        let mut direct = HttpConnector::new();
        direct.enforce_http(false);
        direct.set_nodelay(true);
        direct.set_keepalive(Some(Duration::from_secs(30)));
        Self { direct, proxies: Arc::new(Matcher::from_env()) }
    }

    pub(crate) fn proxy_for(&self, destination: &Uri) -> Option<Intercept> {
        // Plain HTTP is for loopback only, and its tokens must not cross a network.
        self.proxies.intercept(destination).filter(|_| destination.scheme_str() == Some("https"))
    }

    pub(crate) async fn dial(self, destination: Uri) -> Result<TokioIo<TcpStream>, BoxError> {
        let proxy = self.proxy_for(&destination);
        let connect = async {
            let Some(proxy) = proxy else { return Ok(self.direct.oneshot(destination).await?) };
            let mut tunnel = Tunnel::new(proxy.uri().clone(), self.direct);
            if let Some(credentials) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(credentials.clone());
            }
            Ok(tunnel.oneshot(destination).await?)
        };
        tokio::time::timeout(CONNECT_TIMEOUT, connect).await?
    }
}

/// HTTP/1.1 only, so that one stalled connection holds up one call.
pub(crate) fn transport(config: &Config) -> Result<Transport, StartError> {
    let roots = roots(&config.upstream_origin(), config.upstream_ca.as_deref())?;
    let mut tls = client_with(roots.clone())?;
    // There are no roots only if the upstream is plain HTTP.
    if let Ok(verifier) = WebPkiServerVerifier::builder_with_provider(roots, Arc::new(default_provider())).build() {
        tls.dangerous().set_certificate_verifier(Arc::new(LoopAware(verifier)));
    }
    let dialer = Dialer::from_env();
    let tcp = service_fn(move |destination| Box::pin(dialer.clone().dial(destination)));
    let connector =
        HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(tcp);
    let client = Client::builder(TokioExecutor::new())
        .set_host(false)
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(POOL_IDLE_TIMEOUT)
        .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
        .build(connector);
    Ok(Transport::new(client, config.limits.read_timeout))
}

/// A client that trusts the system's roots, and those in `extra_roots`.
pub(crate) fn tls_config(origin: &Origin, extra_roots: Option<&Path>) -> Result<ClientConfig, StartError> {
    client_with(roots(origin, extra_roots)?)
}

fn client_with(roots: Arc<RootCertStore>) -> Result<ClientConfig, StartError> {
    let builder =
        ClientConfig::builder_with_provider(Arc::new(default_provider())).with_safe_default_protocol_versions();
    Ok(builder.map_err(|error| StartError::new("TLS", error))?.with_root_certificates(roots).with_no_client_auth())
}

fn roots(origin: &Origin, extra: Option<&Path>) -> Result<Arc<RootCertStore>, StartError> {
    let mut roots = RootCertStore::empty();
    if origin.is_tls() {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    if let Some(path) = extra {
        for certificate in read_certificates(path)? {
            roots.add(certificate).map_err(|error| StartError::new(path.display(), error))?;
        }
    }
    if origin.is_tls() && roots.is_empty() {
        return Err(StartError::new(
            origin,
            "no root certificates to check it with; install the system's, or give a CA file",
        ));
    }
    Ok(Arc::new(roots))
}

/// Every certificate in a PEM file, at least one.
pub(crate) fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, StartError> {
    let certificates: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(crate::text_file::read(path)?.as_bytes()).collect();
    match certificates {
        Ok(certificates) if certificates.is_empty() => Err(StartError::new(path.display(), "holds no PEM certificate")),
        certificates => certificates.map_err(|error| StartError::new(path.display(), error)),
    }
}

//! Reaches ARM, directly or through `HTTPS_PROXY`.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Uri};
use http_body_util::Full;
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{
    client::{
        legacy::connect::{HttpConnector, proxy::Tunnel},
        proxy::matcher::{Intercept, Matcher},
    },
    rt::TokioIo,
};
use rustls::{client::WebPkiServerVerifier, crypto::aws_lc_rs::default_provider};
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, service_fn};

use super::{Transport, pools::Pools, tls, verifier::LoopAware};
use crate::{Config, StartError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long what was sent may go unacknowledged before the connection counts as dead.
#[cfg(target_os = "linux")]
const UNACKNOWLEDGED: Duration = Duration::from_secs(10);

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

    /// Soon gives up a connection that a firewall has dropped in silence. Only for what may be sent again.
    #[cfg_attr(not(target_os = "linux"), allow(unused_mut))]
    fn impatient(mut self) -> Self {
        #[cfg(target_os = "linux")]
        self.direct.set_tcp_user_timeout(Some(UNACKNOWLEDGED));
        self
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
    let origin = config.upstream_origin();
    let roots = tls::roots(&origin, config.upstream_ca.as_deref())?;
    let mut client = tls::client_with(roots.clone())?;
    // There are no roots only if the upstream is plain HTTP.
    if let Ok(verifier) = WebPkiServerVerifier::builder_with_provider(roots, Arc::new(default_provider())).build() {
        client.dangerous().set_certificate_verifier(Arc::new(LoopAware(verifier)));
    }
    let connector = |dialer: Dialer| {
        let tcp = service_fn(move |destination| Box::pin(dialer.clone().dial(destination)));
        HttpsConnectorBuilder::new().with_tls_config(client.clone()).https_or_http().enable_http1().wrap_connector(tcp)
    };
    let pools = Arc::new(Pools::new(connector(Dialer::from_env().impatient()), connector(Dialer::from_env())));
    let client = service_fn(move |request| pools.clone().send(request));
    let address = move |mut request: Request<Full<Bytes>>| {
        let mut uri = std::mem::take(request.uri_mut()).into_parts();
        (uri.scheme, uri.authority) = (Some(origin.scheme.clone()), Some(origin.authority.clone()));
        *request.uri_mut() = Uri::from_parts(uri).unwrap_or_default();
        request
    };
    Ok(Transport::new(client.map_request(address), config.limits.read_timeout))
}

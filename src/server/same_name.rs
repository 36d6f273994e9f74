//! Same-name mode: a CONNECT listener behind which the proxy answers as ARM's own host.
//!
//! It is no open proxy. Listed hosts are tunnelled untouched, and all others are refused.

use std::{
    convert::Infallible,
    net::{SocketAddr, UdpSocket},
    sync::Arc,
    time::Duration,
};

use futures_util::FutureExt;
use http::{Method, Request, Response, StatusCode, Uri};
use hyper::{body::Incoming, server::conn::http1, service::service_fn, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{io::copy_bidirectional, net::TcpStream, time::timeout};

use super::{
    connection::{DataPort, closing},
    listener::Accepted,
};
use crate::{
    Config, Origin, StartError,
    message::{Body, Failure, body, failure::error_response},
    upstream::client::Dialer,
};

/// A login takes seconds, and clients reconnect, so an abandoned tunnel need not be kept.
const TUNNEL_LIFE: Duration = Duration::from_secs(3600);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct SameName {
    data_port: Arc<DataPort>,
    /// The upstream, and the cloud's ARM host if that is another.
    ours: [Origin; 2],
    tunnelled: Vec<Origin>,
    dialer: Dialer,
}

/// Where an accepted CONNECT leads.
enum Destination {
    Ourselves,
    Elsewhere(TcpStream),
}

impl SameName {
    pub(super) fn new(config: &Config, data_port: Arc<DataPort>) -> Result<Self, StartError> {
        let upstream = Origin { scheme: http::uri::Scheme::HTTPS, ..config.upstream_origin() };
        Ok(Self {
            data_port,
            ours: [upstream, config.cloud.origin()],
            tunnelled: config.tunnel_origins()?,
            dialer: Dialer::from_env(),
        })
    }

    pub(super) async fn serve(self: Arc<Self>, Accepted { stream, peer, is_over_limit }: Accepted) {
        let accepted = Mutex::new(None::<(OnUpgrade, Destination)>);
        let service = service_fn(async |mut request: Request<Incoming>| {
            let destination = match is_over_limit {
                true => Err(Failure::Overloaded("connections").to_response()),
                false => self.destination(request.method(), request.uri()).await,
            };
            Ok::<_, Infallible>(destination.map_or_else(closing, |destination| {
                *accepted.lock() = Some((hyper::upgrade::on(&mut request), destination));
                Response::new(body::whole(""))
            }))
        });
        let greeting = http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades().boxed();
        self.data_port.within_request_timeout(greeting).await;
        let Some((upgrade, destination)) = accepted.into_inner() else { return };
        let Ok(mut caller) = upgrade.await.map(TokioIo::new) else { return };
        match destination {
            Destination::Ourselves => self.data_port.serve_tls(caller, peer.ip(), None).await,
            Destination::Elsewhere(mut host) => {
                self.data_port
                    .stopping
                    .run_until_cancelled(timeout(TUNNEL_LIFE, copy_bidirectional(&mut caller, &mut host)))
                    .await;
            }
        }
    }

    async fn destination(&self, method: &Method, target: &Uri) -> Result<Destination, Response<Body>> {
        let origin = target
            .authority()
            .filter(|_| method == Method::CONNECT)
            .and_then(|authority| format!("https://{authority}").parse().ok());
        let Some(origin): Option<Origin> = origin else {
            let message = "this port takes only CONNECT; give it to clients as HTTPS_PROXY";
            return Err(error_response(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message));
        };
        if self.ours.iter().any(|ours| ours.is_same(&origin)) {
            return Ok(Destination::Ourselves);
        }
        let Some(listed) = self.tunnelled.iter().find(|listed| listed.is_same(&origin)) else {
            tracing::info!(host = origin.authority.as_str(), "refused a CONNECT to a host that is not in tunnel_hosts");
            let message = format!(
                "armcache does not tunnel to {}; add it to tunnel_hosts, or to the client's NO_PROXY",
                origin.authority
            );
            return Err(error_response(StatusCode::FORBIDDEN, "Forbidden", &message));
        };
        match self.dialer.clone().dial(Uri::from(listed)).await {
            Ok(stream) => Ok(Destination::Elsewhere(stream.into_inner())),
            Err(error) => Err(error_response(
                StatusCode::BAD_GATEWAY,
                "BadGateway",
                &format!("armcache cannot reach {listed}: {error}"),
            )),
        }
    }
}

/// Catches a DNS override or an `HTTPS_PROXY` that was meant for clients, and reaches the proxy too.
pub(super) async fn refuse_own_upstream(config: &Config) -> Result<(), StartError> {
    let upstream = config.upstream_origin();
    let (place, first_hop) = match Dialer::from_env().proxy_for(&Uri::from(&upstream)) {
        Some(proxy) => ("HTTPS_PROXY", proxy.uri().to_string().parse().unwrap_or(upstream)),
        None => ("upstream", upstream),
    };
    for own in config.connect_listen.into_iter().chain([config.listen]).filter(|own| own.port() == first_hop.port()) {
        let Ok(Ok(mut addresses)) =
            timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host((first_hop.host(), own.port()))).await
        else {
            continue;
        };
        let is_local = |address: SocketAddr| UdpSocket::bind((address.ip(), 0)).is_ok();
        if addresses.any(|address| address.ip() == own.ip() || own.ip().is_unspecified() && is_local(address)) {
            return Err(StartError::new(format!("{place} {first_hop}"), format!("leads to armcache's own port {own}")));
        }
    }
    Ok(())
}

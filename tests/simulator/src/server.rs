//! The simulator on a loopback port.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use http::Request;
use http_body_util::BodyExt;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    task::{JoinHandle, JoinSet},
};
use tokio_rustls::TlsAcceptor;

use crate::{Simulator, Tls};

/// A running listener. Dropping it closes the port and every connection.
pub struct Server {
    address: SocketAddr,
    url: String,
    ca_pem: Option<String>,
    task: JoinHandle<()>,
}

impl Server {
    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its scheme and authority, such as `http://127.0.0.1:40123`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The CA to trust, if it comes from [`Tls::generate`].
    pub fn ca_pem(&self) -> Option<&str> {
        self.ca_pem.as_deref()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Listeners. Each speaks HTTP/1.1 and HTTP/2.
impl Simulator {
    /// Serves without TLS on a free loopback port.
    pub async fn serve(&self) -> io::Result<Server> {
        self.serve_on((Ipv4Addr::LOCALHOST, 0).into(), None).await
    }

    /// Serves TLS from a new CA on a free loopback port.
    pub async fn serve_tls(&self) -> io::Result<Server> {
        self.serve_on((Ipv4Addr::LOCALHOST, 0).into(), Some(Tls::generate(&[])?)).await
    }

    /// Serves on a given address, which must be loopback since the controls ask for no token.
    pub async fn serve_on(&self, address: SocketAddr, tls: Option<Tls>) -> io::Result<Server> {
        if !address.ip().is_loopback() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, format!("{address} is not a loopback address")));
        }
        let listener = TcpListener::bind(address)
            .await
            .map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {address}: {error}")))?;
        let address = listener.local_addr()?;
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        self.lock().world.listener.get_or_insert_with(|| url.clone());
        let ca_pem = tls.as_ref().and_then(|tls| tls.ca_pem.clone());
        let task = tokio::spawn(self.clone().accept(listener, tls.map(|tls| TlsAcceptor::from(tls.config))));
        Ok(Server { address, url, ca_pem, task })
    }

    async fn accept(self, listener: TcpListener, tls: Option<TlsAcceptor>) {
        let mut connections = JoinSet::new();
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                // Most likely out of file descriptors, until some connection closes.
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            let (simulator, tls) = (self.clone(), tls.clone());
            connections.spawn(async move {
                socket.set_nodelay(true)?;
                match tls {
                    Some(tls) => simulator.converse(tls.accept(socket).await?).await,
                    None => simulator.converse(socket).await,
                }
            });
        }
    }

    async fn converse(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> io::Result<()> {
        let service = service_fn(move |request: Request<Incoming>| {
            let simulator = self.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
                simulator.handle(Request::from_parts(head, body)).await
            }
        });
        let builder = auto::Builder::new(TokioExecutor::new());
        builder.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
    }
}

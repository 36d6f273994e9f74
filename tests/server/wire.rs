//! A client that shows each step: TCP, CONNECT, TLS, HTTP.

use std::{io, path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use harness::Reply;
use http::{Request, request::Builder};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

pub(crate) fn address(url: &str) -> &str {
    url.split_once("://").unwrap().1
}

pub(crate) async fn tcp(url: &str) -> TcpStream {
    TcpStream::connect(address(url)).await.unwrap()
}

/// From another of loopback's addresses, which only Linux has.
#[cfg(target_os = "linux")]
pub(crate) async fn tcp_from(last: u8, url: &str) -> TcpStream {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, last], 0).into()).unwrap();
    socket.connect(address(url).parse().unwrap()).await.unwrap()
}

pub(crate) async fn tls(stream: TcpStream, name: &str, ca: &Path, protocol: &str) -> io::Result<TlsStream<TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(ca).unwrap()).unwrap();
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let mut config =
        builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![protocol.into()];
    TlsConnector::from(Arc::new(config)).connect(name.to_owned().try_into().unwrap(), stream).await
}

/// Asks for a tunnel, and gives the status with the stream.
pub(crate) async fn connect(proxy: &str, target: &str) -> (u16, TcpStream) {
    let mut stream = tcp(proxy).await;
    stream.write_all(format!("CONNECT {target} HTTP/1.1\r\nhost: {target}\r\n\r\n").as_bytes()).await.unwrap();
    (read_head(&mut stream).await[9..12].parse().unwrap(), stream)
}

pub(crate) async fn read_head(stream: &mut TcpStream) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap());
    }
    String::from_utf8(head).unwrap()
}

pub(crate) async fn http1(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, request: Builder) -> Reply {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    whole(sender.send_request(request.body(Full::<Bytes>::default()).unwrap()).await.unwrap()).await
}

pub(crate) async fn http2(stream: TlsStream<TcpStream>) -> http2::SendRequest<Full<Bytes>> {
    let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    sender
}

pub(crate) async fn whole(response: http::Response<hyper::body::Incoming>) -> Reply {
    let (head, body) = response.into_parts();
    Reply { status: head.status, headers: head.headers, body: body.collect().await.unwrap().to_bytes() }
}

/// One request over plain HTTP/1.1.
pub(crate) async fn plain(origin: &str, method: &str, target: &str) -> Reply {
    http1(tcp(origin).await, Request::builder().method(method).uri(target).header("host", address(origin))).await
}

/// Waits for something that another process does in its own time.
pub(crate) async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    for _ in 0..1200 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("never happened: {what}");
}

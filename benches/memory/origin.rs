//! An upstream for answers that the simulator would never give.

use std::convert::Infallible;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::net::TcpSocket;

/// Gives its URL. A request that ends in `&body=N` gets the Nth of `bodies`, and any other a short resource.
pub(crate) fn serve(bodies: Vec<Bytes>) -> String {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_send_buffer_size(128 * 1024).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(1024).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let answer = service_fn(move |request: Request<_>| {
        let number = request.uri().query().and_then(|query| query.rsplit_once("&body=")?.1.parse::<usize>().ok());
        let body = number.map_or(Bytes::from(r#"{"name":"short"}"#), |number| bodies[number].clone());
        std::future::ready(Ok::<_, Infallible>(Response::new(Full::new(body))))
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), answer.clone()));
        }
    });
    url
}

/// About `megabytes` of items between `start` and `end`.
pub(crate) fn array(start: &str, item: impl Fn(usize) -> String, end: &str, megabytes: usize) -> Bytes {
    let mut json = format!("{start}{}", item(0));
    for number in 1.. {
        if json.len() >= megabytes * 1_000_000 {
            break;
        }
        json.extend([",", &item(number)]);
    }
    (json + end).into()
}

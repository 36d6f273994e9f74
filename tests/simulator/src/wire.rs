//! Turns a reply into an HTTP response, whole or damaged.

use std::{
    io::{self, Write},
    time::Duration,
};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use futures_util::{StreamExt, stream};
use http::Response;
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::BoxBody};

use crate::{Fault, reply::Reply};

/// The body of the simulator's responses. It fails only under [`Fault::CutBody`].
pub type Body = BoxBody<Bytes, io::Error>;

pub(crate) fn reset() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionReset, "the simulator reset the connection")
}

pub(crate) fn response(reply: Reply, gzip: bool, fault: Option<&Fault>) -> io::Result<Response<Body>> {
    let mut response = Response::builder().status(reply.status);
    for (name, value) in reply.headers {
        response = response.header(name, value);
    }
    let mut bytes = reply.body;
    if !bytes.is_empty() {
        response = response.header("content-type", "application/json; charset=utf-8");
        if gzip {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&bytes)?;
            bytes = encoder.finish()?.into();
            response = response.header("content-encoding", "gzip").header("vary", "Accept-Encoding");
        }
    }
    if reply.status != 204 {
        response = response.header("content-length", bytes.len());
    }
    let body = match fault {
        // The pause lets the first half reach the caller.
        Some(Fault::CutBody) => paced(vec![Ok(bytes.slice(..bytes.len() / 2)), Err(reset())], Duration::from_millis(5)),
        Some(Fault::Trickle(pause)) => {
            paced(bytes.chunks(1024).map(|chunk| Ok(bytes.slice_ref(chunk))).collect(), *pause)
        }
        _ => Full::new(bytes).map_err(|never| match never {}).boxed(),
    };
    response.body(body).map_err(io::Error::other)
}

fn paced(chunks: Vec<io::Result<Bytes>>, pause: Duration) -> Body {
    BodyExt::boxed(StreamBody::new(stream::iter(chunks).then(move |chunk| async move {
        tokio::time::sleep(pause).await;
        chunk.map(Frame::data)
    })))
}

//! Callers that leave or stall in the middle of a write.

use std::io;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{Request, StatusCode};
use http_body::Frame;
use http_body_util::StreamBody;

use crate::wire::*;

/// Sends a PUT whose length is not known in advance.
pub(crate) fn put_streamed<S>(wire: &Wire, chunks: S) -> impl Future<Output = StatusCode> + use<S>
where
    S: Stream<Item = io::Result<Bytes>> + Send + 'static,
{
    let body = StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data)));
    let response = wire.proxy.handle(Request::put(snapshot("a")).body(body).unwrap());
    async { response.await.status() }
}

#[tokio::test]
async fn write_whose_caller_hung_up_still_invalidates() {
    let (wire, url) = (Wire::new("").await, snapshot("a"));
    wire.act(Act::Hold);
    tokio::select! {
        reply = wire.caller.delete(&url) => panic!("{reply:?}"),
        () = wire.until_calls(1) => {}
    }
    wire.heal();
    wire.caller.get(&url).await;
    assert!(wire.caller.get(&url).await.is_hit());
    wire.release();
    wire.proxy.finish_writes().await;
    wire.assert_recovers(&url).await;
}

#[tokio::test]
async fn write_cut_off_in_its_body_never_reaches_arm() {
    let wire = Wire::new("").await;
    let chunks = [Ok(Bytes::from("{\"sku\":")), Err(io::ErrorKind::ConnectionReset.into())];
    assert_eq!(put_streamed(&wire, stream::iter(chunks)).await, 400);
    assert_eq!(wire.calls(), 0);
}

#[tokio::test(start_paused = true)]
async fn write_that_stalls_in_its_body_gets_408_and_never_reaches_arm() {
    let wire = Wire::new("").await;
    assert_eq!(put_streamed(&wire, stream::iter([Ok(Bytes::from("{"))]).chain(stream::pending())).await, 408);
    assert_eq!(wire.calls(), 0);
}

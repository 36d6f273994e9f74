//! Response bodies, and reading one within a limit.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, Either, Full, StreamBody, combinators::UnsyncBoxBody};
use tokio::task::yield_now;
use tower::BoxError;

use super::Failure;
use crate::task::offload;

/// A large body is gathered in blocks, since copying megabytes at once would stall an I/O thread.
const BLOCK: usize = 1 << 20;
/// Read before other requests get a turn. A fast or gzipped answer can give megabytes without a wait.
const BYTES_PER_YIELD: usize = 256 * 1024;

/// Bytes in memory, or a stream from ARM.
pub type Body = Either<Full<Bytes>, UnsyncBoxBody<Bytes, BoxError>>;

pub(crate) fn whole(bytes: impl Into<Bytes>) -> Body {
    Either::Left(Full::new(bytes.into()))
}

pub(crate) fn streamed<B>(body: B) -> Body
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    Either::Right(body.map_err(Into::into).boxed_unsync())
}

/// Puts back what was read from the start of `rest`.
fn prepend(start: Vec<Bytes>, rest: Body) -> Body {
    let start = stream::iter(start).map(|block| Ok(Frame::data(block)));
    streamed(StreamBody::new(start.chain(BodyStream::new(rest))))
}

/// The bytes of a body that is not a stream.
pub(crate) fn in_memory(body: &Body) -> Option<Bytes> {
    let Either::Left(full) = body else { return None };
    Some(full.clone().into_inner().unwrap_or_default())
}

/// Reads a stream to its end, or until `fits` refuses the length so far, and gives `None` then.
///
/// Unless it fails, `body` can still be sent on in full afterwards. The bytes have no spare room and
/// share no read buffer, or the cache would weigh more than it knows.
pub(crate) async fn buffer(body: &mut Body, mut fits: impl FnMut(usize) -> bool) -> Result<Option<Bytes>, Failure> {
    if let Some(bytes) = in_memory(body) {
        return Ok(Some(bytes));
    }
    let (mut blocks, mut length, mut yielded_at) = (Vec::new(), 0, 0);
    let mut block = Vec::new();
    while let Some(frame) = body.frame().await {
        let data = frame.map_err(Failure::of_body)?.into_data().unwrap_or_default();
        length += data.len();
        if block.len() + data.len() > BLOCK {
            blocks.extend([Bytes::from(std::mem::take(&mut block)), data]);
        } else {
            block.extend_from_slice(&data);
        }
        if !fits(length) {
            blocks.push(block.into());
            *body = prepend(blocks, std::mem::replace(body, whole("")));
            return Ok(None);
        }
        if length - yielded_at >= BYTES_PER_YIELD {
            yielded_at = length;
            yield_now().await;
        }
    }
    let bytes = offload(length, move || join(blocks.into_iter().chain([block.into()]), length)).await;
    *body = whole(bytes.clone());
    Ok(Some(bytes))
}

/// Frees each block once it is copied.
fn join(blocks: impl Iterator<Item = Bytes>, length: usize) -> Bytes {
    let mut joined = Vec::with_capacity(length);
    blocks.for_each(|block| joined.extend_from_slice(&block));
    joined.into()
}

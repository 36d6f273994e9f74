//! Response bodies, and reading one within a limit.

use std::sync::Arc;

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
/// What the buffers on both sides of a stream hold while its caller does not read.
pub(crate) const STREAM_WEIGHT: usize = 256 * 1024;
const PIECE: usize = 32 * 1024;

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

/// Bytes that keep `guard` until they and all their slices are dropped.
pub(crate) fn keeping(bytes: impl AsRef<[u8]> + Send + 'static, guard: impl Send + 'static) -> Bytes {
    struct Kept<B, G> {
        bytes: B,
        _guard: G,
    }
    impl<B: AsRef<[u8]>, G> AsRef<[u8]> for Kept<B, G> {
        fn as_ref(&self) -> &[u8] {
            self.bytes.as_ref()
        }
    }
    Bytes::from_owner(Kept { bytes, _guard: guard })
}

/// A body that keeps `guard` until all of it is sent or dropped.
pub(crate) fn holding(body: Body, guard: impl Send + Sync + 'static) -> Body {
    if let Some(bytes) = in_memory(&body) {
        return whole(keeping(bytes, guard));
    }
    let guard = Arc::new(guard);
    streamed(body.map_frame(move |frame| frame.map_data(|chunk| keeping(chunk, guard.clone()))))
}

/// A stream of `blocks`, in pieces so small that whoever copies one holds little.
pub(crate) fn in_pieces(blocks: Vec<Bytes>) -> Body {
    let pieces = |mut block: Bytes| {
        std::iter::from_fn(move || (!block.is_empty()).then(|| block.split_to(block.len().min(PIECE))))
    };
    let frames = blocks.into_iter().flat_map(pieces).map(|piece| Ok::<_, BoxError>(Frame::data(piece)));
    streamed(StreamBody::new(stream::iter(frames)))
}

/// Puts back what was read from the start of `rest`.
fn prepend(start: Vec<Bytes>, rest: Body) -> Body {
    streamed(StreamBody::new(BodyStream::new(in_pieces(start)).chain(BodyStream::new(rest))))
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

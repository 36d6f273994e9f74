//! Response bodies, and reading one within a limit.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, BodyStream, Either, Full, StreamBody, combinators::UnsyncBoxBody};
use tower::BoxError;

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
pub(crate) fn prepend(start: Bytes, rest: Body) -> Body {
    streamed(StreamBody::new(stream::iter([Ok(Frame::data(start))]).chain(BodyStream::new(rest))))
}

/// Reads `body` to its end, or until `fits` refuses the length so far, and gives `None` then.
///
/// Unless it fails, `body` can still be sent on in full afterwards.
pub(crate) async fn buffer(body: &mut Body, mut fits: impl FnMut(usize) -> bool) -> Result<Option<Bytes>, BoxError> {
    if let Either::Left(full) = body {
        return Ok(Some(full.clone().collect().await?.to_bytes()));
    }
    let promised = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if !fits(promised) {
        return Ok(None);
    }
    let mut bytes = Vec::with_capacity(promised);
    while let Some(frame) = body.frame().await {
        bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
        if !fits(bytes.len()) {
            *body = prepend(bytes.into(), std::mem::replace(body, whole("")));
            return Ok(None);
        }
    }
    let bytes = Bytes::from(bytes.into_boxed_slice());
    *body = whole(bytes.clone());
    Ok(Some(bytes))
}

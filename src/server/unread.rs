//! Notices the answers that a caller has stopped reading.
//!
//! The socket cannot tell: an HTTP/2 caller may answer pings, and read some streams, while it leaves others.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::{Buf, Bytes};
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::sleep;
use tower::BoxError;

use crate::message::{Body, Budget};

const ROUND: Duration = Duration::from_secs(10);
/// Less than this is a trickle, not progress.
const PROGRESS_BYTES: usize = 16 * 1024;

/// The chunks that hyper holds for one connection.
#[derive(Clone, Default)]
pub(super) struct Unread(Arc<Mutex<Chunks>>);

#[derive(Default)]
struct Chunks {
    round: u64,
    held: usize,
    /// Those that came, or made progress, in this round.
    moving: usize,
    has_moved: bool,
}

pub(super) struct Chunk {
    bytes: Bytes,
    /// The round in which it last made progress, and its length then.
    progress: (u64, usize),
    unread: Unread,
}

impl Unread {
    pub(super) fn watch(self, body: Body) -> Watched {
        Watched { body, unread: self }
    }

    /// Whether answers are waiting, and none has made progress since the last time of asking.
    pub(super) fn is_frozen(&self) -> bool {
        let mut chunks = self.0.lock();
        !std::mem::take(&mut chunks.has_moved) && chunks.held > 0
    }

    /// Ends after a round in which an answer stood still, and `memory` was short.
    pub(super) async fn in_the_way(&self, memory: &Budget) {
        loop {
            let refusals = memory.refusals();
            sleep(ROUND).await;
            if self.end_round() && memory.refusals() > refusals {
                return;
            }
        }
    }

    /// True if an answer stood still.
    fn end_round(&self) -> bool {
        let mut chunks = self.0.lock();
        chunks.round += 1;
        std::mem::take(&mut chunks.moving) < chunks.held
    }

    fn chunk(&self, bytes: Bytes) -> Chunk {
        let mut chunks = self.0.lock();
        (chunks.held, chunks.moving, chunks.has_moved) = (chunks.held + 1, chunks.moving + 1, true);
        Chunk { progress: (chunks.round, bytes.len()), bytes, unread: self.clone() }
    }
}

/// A body whose chunks are counted. `MapFrame` would hide its length.
pub(super) struct Watched {
    body: Body,
    unread: Unread,
}

impl http_body::Body for Watched {
    type Data = Chunk;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Chunk>, BoxError>>> {
        Pin::new(&mut self.body).poll_frame(context).map_ok(|frame| frame.map_data(|bytes| self.unread.chunk(bytes)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        let (round, length) = self.progress;
        if length - self.bytes.len() >= PROGRESS_BYTES {
            let mut chunks = self.unread.0.lock();
            chunks.moving += usize::from(round != chunks.round);
            chunks.has_moved = true;
            self.progress = (chunks.round, self.bytes.len());
        }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        let mut chunks = self.unread.0.lock();
        chunks.held -= 1;
        chunks.moving -= usize::from(self.progress.0 == chunks.round);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_answer_that_trickles_is_noticed_beside_others_that_move() {
        let unread = Unread::default();
        let [mut read, mut left] = [(); 2].map(|()| unread.chunk(vec![0; 1 << 20].into()));
        assert!(!unread.end_round());
        read.advance(PROGRESS_BYTES);
        left.advance(1);
        drop(unread.chunk("short".into()));
        assert!(unread.end_round() && !unread.is_frozen());
        drop(left);
        read.advance(PROGRESS_BYTES);
        assert!(!unread.end_round() && !unread.is_frozen());
        assert!(unread.is_frozen());
    }
}

//! A body's compressed form.

use std::{cell::RefCell, io::Read};

use bytes::Bytes;
use flate2::{Compress, Compression, FlushCompress, Status, read::GzDecoder};

/// One TLS record. Compressing less would double the cost of a miss, and save a hit next to nothing.
const SMALLEST_WORTH_COMPRESSING: usize = 16 * 1024;
const WINDOW_BITS: u8 = 15;
/// Low, since readers are waiting for the fill.
const LEVEL: u32 = 2;

/// `None` for a body too short to be worth it.
pub(crate) fn of(body: &[u8]) -> Option<Bytes> {
    thread_local! {
        /// Making one takes as long as compressing a short list.
        static COMPRESSOR: RefCell<Compress> = RefCell::new(Compress::new_gzip(Compression::new(LEVEL), WINDOW_BITS));
    }
    if body.len() < SMALLEST_WORTH_COMPRESSING {
        return None;
    }
    COMPRESSOR.with_borrow_mut(|compressor| compress(body, compressor))
}

/// The body, of `length` bytes, that `gzip` was made of.
pub(crate) fn inflate(gzip: &[u8], length: usize) -> Option<Bytes> {
    let mut body = vec![0; length];
    GzDecoder::new(gzip).read_exact(&mut body).ok()?;
    Some(body.into())
}

fn compress(body: &[u8], compressor: &mut Compress) -> Option<Bytes> {
    compressor.reset();
    let mut gzip = Vec::new();
    loop {
        gzip.reserve(body.len() / 16 + 4096);
        let rest = body.get(compressor.total_in() as usize..)?;
        if compressor.compress_vec(rest, &mut gzip, FlushCompress::Finish).ok()? == Status::StreamEnd {
            // Copied to its size: an allocator may keep the room that a shrunk buffer had.
            return Some(Bytes::copy_from_slice(&gzip));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bodies_of_any_size_and_entropy_come_back_whole() {
        let mut random = fastrand::Rng::with_seed(1);
        for (length, symbols) in [(16_384, 2), (40_000, 255), (300_000, 255), (300_000, 3), (20_000, 40)] {
            let body: Vec<_> = (0..length).map(|_| random.u8(..symbols)).collect();
            assert!(inflate(&of(&body).unwrap(), length).unwrap() == body, "{length} bytes of {symbols} symbols");
        }
    }
}

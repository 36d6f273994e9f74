//! A body's compressed form.

use std::{
    cell::RefCell,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use flate2::{Compress, Compression, FlushCompress, Status};

use crate::offload::offload;

/// One TLS record. Compressing less would double the cost of a miss, and save a hit next to nothing.
const SMALLEST_WORTH_COMPRESSING: usize = 16 * 1024;
const WINDOW_BITS: u8 = 15;
/// For a fill, which readers are waiting for.
const QUICK: u32 = 2;
/// Two fifths smaller on a list of VMs, for four to six times the work. Level 9 comes out larger.
const TIGHT: u32 = 8;
/// By then the bytes that `TIGHT` would have saved have cost about as much to send as it takes.
const HITS_BEFORE_TIGHTENING: u32 = 750;
const SMALLEST_WORTH_TIGHTENING: usize = 8 * 1024;

/// Made quickly when an entry is filled, and once more, in the background, if it turns out to be hot.
#[derive(Debug)]
pub(crate) struct Gzip {
    pub(crate) quick: Bytes,
    tight: Option<Arc<Tight>>,
}

#[derive(Debug, Default)]
struct Tight {
    bytes: OnceLock<Bytes>,
    hits: AtomicU32,
}

impl Gzip {
    pub(crate) fn of(body: &[u8]) -> Option<Self> {
        thread_local! {
            /// Making one takes as long as compressing a short list.
            static COMPRESSOR: RefCell<Compress> = RefCell::new(compressor(QUICK));
        }
        if body.len() < SMALLEST_WORTH_COMPRESSING {
            return None;
        }
        COMPRESSOR.with_borrow_mut(|compressor| compress(body, compressor)).map(Self::from)
    }

    /// The smallest form so far of `body`, which must be what this was made of.
    pub(crate) fn serve(&self, body: &Bytes) -> &Bytes {
        let Some(tight) = &self.tight else { return &self.quick };
        tight.bytes.get().unwrap_or_else(|| {
            if tight.hits.fetch_add(1, Relaxed) == HITS_BEFORE_TIGHTENING {
                let (tight, body) = (tight.clone(), body.clone());
                tokio::spawn(offload(body.len(), move || {
                    compress(&body, &mut compressor(TIGHT)).map(|bytes| tight.bytes.set(bytes))
                }));
            }
            &self.quick
        })
    }

    /// With room for the tight form: an entry's weight must not change.
    pub(crate) fn weight(&self) -> usize {
        self.quick.len() * if self.tight.is_some() { 2 } else { 1 }
    }
}

impl From<Bytes> for Gzip {
    fn from(quick: Bytes) -> Self {
        Self { tight: (quick.len() >= SMALLEST_WORTH_TIGHTENING).then(Arc::default), quick }
    }
}

fn compressor(level: u32) -> Compress {
    Compress::new_gzip(Compression::new(level), WINDOW_BITS)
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
    use std::io::Read;

    use super::*;

    #[test]
    fn bodies_of_any_size_and_entropy_come_back_whole() {
        let mut random = fastrand::Rng::with_seed(1);
        for (length, symbols) in [(16_384, 2), (40_000, 255), (300_000, 255), (300_000, 3), (20_000, 40)] {
            let body: Vec<_> = (0..length).map(|_| random.u8(..symbols)).collect();
            let mut plain = Vec::new();
            flate2::read::GzDecoder::new(&Gzip::of(&body).unwrap().quick[..]).read_to_end(&mut plain).unwrap();
            assert!(plain == body, "{length} bytes of {symbols} symbols");
        }
    }

    #[tokio::test]
    async fn hot_body_gets_smaller_and_stays_the_same() {
        let members =
            (0..5000_u64).map(|n| format!(r#"{{"name":"vm-{n}","vmId":"{:x}"}},"#, n.wrapping_mul(0x9e37_79b9)));
        let body = Bytes::from(members.collect::<String>());
        let gzip = Gzip::of(&body).unwrap();
        for _ in 0..=HITS_BEFORE_TIGHTENING {
            assert_eq!(gzip.serve(&body), &gzip.quick);
        }
        while gzip.serve(&body) == &gzip.quick {
            tokio::task::yield_now().await;
        }
        let mut plain = Vec::new();
        flate2::read::GzDecoder::new(&gzip.serve(&body)[..]).read_to_end(&mut plain).unwrap();
        assert!(plain == body && gzip.serve(&body).len() < gzip.quick.len());
    }
}

//! Hashes that stand in for URLs, ids and other text of any length that callers choose.

use std::fmt;

use aws_lc_rs::digest::{Context, SHA256};

/// The first 128 bits of a SHA-256, so that no caller can craft a collision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Digest(pub(crate) u128);

impl Digest {
    /// Parts are length-prefixed: moving text from one to the next changes the result.
    pub(crate) fn of<Part: AsRef<[u8]>>(parts: &[Part]) -> Self {
        let mut context = Context::new(&SHA256);
        for part in parts {
            context.update(&(part.as_ref().len() as u64).to_le_bytes());
            context.update(part.as_ref());
        }
        let mut first = [0; 16];
        first.copy_from_slice(&context.finish().as_ref()[..16]);
        Self(u128::from_be_bytes(first))
    }

    /// Names a resource id or path, whatever its letter case.
    pub(crate) fn of_id(id: &str) -> Self {
        Self::of(&[id.to_ascii_lowercase()])
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

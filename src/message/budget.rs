//! A cap on the bytes that bodies in transit hold together.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

#[derive(Clone)]
pub(crate) struct Budget {
    left: Arc<AtomicUsize>,
}

/// Gives its bytes back when dropped.
pub(crate) struct Reservation {
    budget: Budget,
    held: usize,
}

impl Budget {
    pub(crate) fn new(bytes: u64) -> Self {
        Self { left: Arc::new(AtomicUsize::new(usize::try_from(bytes).unwrap_or(usize::MAX))) }
    }

    pub(crate) fn reservation(&self) -> Reservation {
        Reservation { budget: self.clone(), held: 0 }
    }
}

impl Reservation {
    /// False, with nothing more taken, if the budget cannot cover `total`.
    pub(crate) fn grow_to(&mut self, total: usize) -> bool {
        let more = total.saturating_sub(self.held);
        let is_covered = self.budget.left.try_update(Relaxed, Relaxed, |left| left.checked_sub(more)).is_ok();
        self.held += if is_covered { more } else { 0 };
        is_covered
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.left.fetch_add(self.held, Relaxed);
    }
}

//! The binary's allocator, which the benchmark of fills uses too. The library leaves the choice to its user.

use std::ffi::c_long;

use mimalloc::{MiMalloc, option_set, sys};

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// Just above a page of small objects, which requests free and take again all the time.
const PURGE_AT_ONCE_KIB: c_long = 128;
const PURGE_DELAY_MS: c_long = 10;

/// By default freed memory stays resident for seconds, in which lists pile up hundreds of megabytes.
/// Giving all that back at once then stalls an I/O thread.
pub(crate) fn return_memory_promptly() {
    option_set(sys::mi_option_arena_purge_immediate_size, PURGE_AT_ONCE_KIB);
    option_set(sys::mi_option_purge_delay, PURGE_DELAY_MS);
}

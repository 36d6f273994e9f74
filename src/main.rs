//! The `armcache` command.

use std::ffi::c_long;

use mimalloc::{MiMalloc, option_set, sys};

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// Just above a page of small objects, which requests free and take again all the time.
const PURGE_AT_ONCE_KIB: c_long = 128;
const PURGE_DELAY_MS: c_long = 10;

fn main() -> std::process::ExitCode {
    // By default freed memory stays resident for seconds, in which lists pile up hundreds of megabytes.
    option_set(sys::mi_option_arena_purge_immediate_size, PURGE_AT_ONCE_KIB);
    option_set(sys::mi_option_purge_delay, PURGE_DELAY_MS);
    armcache::cli::main()
}

//! The `armcache` command.

use mimalloc::{MiMalloc, option_set, sys};

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

fn main() -> std::process::ExitCode {
    // By default freed memory stays resident for seconds, in which lists pile up hundreds of megabytes.
    let (millis, kibibytes) = (10, 1024);
    option_set(sys::mi_option_purge_delay, millis);
    option_set(sys::mi_option_arena_purge_mult, 1);
    option_set(sys::mi_option_arena_purge_immediate_size, kibibytes);
    armcache::cli::main()
}

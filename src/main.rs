//! The `armcache` command.

use mimalloc::{MiMalloc, option_set, sys};

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

fn main() -> std::process::ExitCode {
    // By default freed memory stays resident for seconds, in which lists pile up hundreds of megabytes.
    option_set(sys::mi_option_purge_delay, 0);
    armcache::cli::main()
}

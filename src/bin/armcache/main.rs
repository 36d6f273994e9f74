//! The `armcache` command.

mod allocator;

fn main() -> std::process::ExitCode {
    allocator::return_memory_promptly();
    armcache::cli::main()
}

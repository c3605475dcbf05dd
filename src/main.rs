//! The `wireloop` binary.

/// Bodies are freed by the hundred, which takes the system's allocator off its fast path.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    wireloop::cli::main()
}

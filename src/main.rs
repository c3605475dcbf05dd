//! The `wireloop` binary.

fn main() -> std::process::ExitCode {
    wireloop::cli::main()
}

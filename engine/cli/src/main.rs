//! The `spillring` command.

#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    spillring_cli::main()
}

//! The `pmuscope` command. Its code is in the crate's library, which the fuzzer runs too.

use std::process::ExitCode;

fn main() -> ExitCode {
    pmuscope_cli::run_command_line(std::env::args_os())
}

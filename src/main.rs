//! The `hcadiag` command.

fn main() -> std::process::ExitCode {
    hcadiag::run_command_line()
}

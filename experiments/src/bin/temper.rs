//! The `temper` command.

fn main() -> std::process::ExitCode {
    experiments::temper(include_str!("../../profiles/quickstart.toml"))
}

//! `temper completions`, and the same for a binary that has only flags.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Command, CommandFactory, FromArgMatches, Parser};
use clap_complete::Shell;
use rlcore::ensure_input;

use crate::output::print;

const NAME: &str = "completions";

/// Print the script with which a shell completes this program's command line
#[derive(Parser)]
pub struct Args {
    /// The shell that will read it
    #[arg(value_enum, ignore_case = true)]
    shell: Shell,
}

/// As [`main`](crate::main), for a binary whose command line is the flags `P`, with no subcommand.
/// It also takes `completions SHELL`.
pub fn main_with<P: Parser>(run: impl FnOnce(P) -> Result<()>) -> ExitCode {
    crate::process::main(|| {
        let command = P::command()
            .subcommand(Args::command().name(NAME))
            .args_conflicts_with_subcommands(true)
            .disable_help_subcommand(true);
        let matches = command.clone().get_matches();
        match matches.subcommand_matches(NAME) {
            Some(own) => Args::from_arg_matches(own)?.run(command),
            None => run(P::from_arg_matches(&matches)?),
        }
    })
}

impl Args {
    pub fn run(self, command: Command) -> Result<()> {
        let name = own_name()?;
        if self.shell != Shell::Bash {
            return print(self.script(command, &name)?);
        }
        // clap's script for bash finds no subcommand's flags under a name with a hyphen.
        let plain = name.replace('-', "_");
        let [from, to] = [&plain, &name].map(|word| format!("-o default {word}\n"));
        print(self.script(command, &plain)?.replace(&from, &to))
    }

    /// It is made in memory, since the generator panics on a closed pipe.
    fn script(&self, mut command: Command, name: &str) -> Result<String> {
        let mut script = Vec::<u8>::new();
        clap_complete::generate(self.shell, &mut command, name, &mut script);
        Ok(String::from_utf8(script)?)
    }
}

/// The name that the program was started by, which for a user's crate is not `temper`.
fn own_name() -> Result<String> {
    let path = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    let name = file.strip_suffix(".exe").unwrap_or(&file);
    // The script has it unquoted.
    ensure_input!(
        !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)),
        "a shell cannot complete a program named `{name}`. Use letters, digits, -, _ and ."
    );
    Ok(name.to_owned())
}

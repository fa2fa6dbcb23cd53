//! A command as Windows takes it: a program's path, one line of arguments, and a block of variables.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::iter::repeat_n;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use rlcore::{Command, ensure_input};

use super::win32::wide;

/// Each names the workspace.
const HOMES: [&str; 7] =
    ["HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "TEMP", "TMP", "TMPDIR"];

/// The three strings, each ending with a NUL.
pub(super) struct Line {
    pub(super) program: Vec<u16>,
    pub(super) arguments: Vec<u16>,
    pub(super) variables: Vec<u16>,
}

impl Line {
    pub(super) fn new(command: &Command, work: &Path, contained: bool) -> Result<Self> {
        ensure_input!(!command.argv.is_empty(), "a command needs a program to run");
        let mut texts = command.argv.iter().chain(command.env.keys()).chain(command.env.values());
        ensure_input!(
            texts.all(|text| !text.contains('\0')),
            "a command's arguments and variables cannot hold a NUL"
        );
        let variables = variables(command, work, contained)?;
        let name = &command.argv[0];
        let program = find(name, work, &variables["PATH"].1)
            .with_context(|| format!("cannot run `{name}`"))?;
        // The program's own name has no escapes, and needs none, since a path holds no quote.
        let mut arguments = OsString::from("\"");
        arguments.extend([program.as_os_str(), "\"".as_ref()]);
        for argument in &command.argv[1..] {
            arguments.push(format!(" {}", quote(argument)));
        }
        let entry = |(name, value): (&str, OsString)| {
            wide(OsString::from_iter([name.as_ref(), "=".as_ref(), value.as_os_str()]))
        };
        let variables = variables.into_values().flat_map(entry).chain([0]).collect();
        Ok(Self { program: wide(program), arguments: wide(arguments), variables })
    }
}

/// Names and values by the name in capitals, which is how Windows compares and sorts them.
fn variables<'a>(
    command: &'a Command,
    work: &Path,
    contained: bool,
) -> Result<BTreeMap<String, (&'a str, OsString)>> {
    let ours = |name| {
        let value = std::env::var_os(name);
        value.with_context(|| format!("Windows programs need the variable {name}. Set it"))
    };
    let root = PathBuf::from(ours("SystemRoot")?);
    let mut all = Vec::from(HOMES.map(|name| (name, work.into())));
    all.push(("PATH", std::env::join_paths([&root.join("System32"), &root])?));
    all.push(("SystemRoot", root.into()));
    for (name, value) in &command.env {
        ensure_input!(!name.is_empty() && !name.contains('='), "`{name}` cannot name a variable");
        all.push((name, value.into()));
    }
    if contained {
        // Windows finds the container's profile from this, and points it, TEMP and TMP there.
        all.push(("LOCALAPPDATA", ours("LOCALAPPDATA")?));
    }
    Ok(all.into_iter().map(|entry| (entry.0.to_uppercase(), entry)).collect())
}

/// Windows itself would look in our folders and on our `PATH`, not in the command's.
fn find(name: &str, work: &Path, path: &OsString) -> Result<PathBuf> {
    let folders = match name.contains(['/', '\\']) {
        true => vec![work.into()],
        false => Vec::from_iter(std::env::split_paths(path)),
    };
    let names = [format!("{name}.exe"), name.into()];
    let mut tried =
        folders.iter().flat_map(|folder| names.iter().map(move |n| work.join(folder).join(n)));
    let found = tried.find(|path| path.is_file());
    let found = found.with_context(|| format!("there is no such program in {folders:?}"))?;
    let found = std::path::absolute(found)?;
    let extension = found.extension().unwrap_or_default().to_ascii_lowercase();
    ensure_input!(
        extension != "bat" && extension != "cmd",
        "a batch file would run its arguments as commands. Name the program that it starts"
    );
    Ok(found)
}

/// Writes an argument so that the C runtime reads it back unchanged. Backslashes are special only
/// before a quote.
fn quote(argument: &str) -> String {
    if !argument.is_empty() && !argument.contains([' ', '\t', '\n', '\x0b', '"']) {
        return argument.into();
    }
    let (mut quoted, mut backslashes) = (String::from('"'), 0);
    for letter in argument.chars() {
        if letter == '"' {
            quoted.extend(repeat_n('\\', backslashes + 1));
        }
        backslashes = if letter == '\\' { backslashes + 1 } else { 0 };
        quoted.push(letter);
    }
    quoted.extend(repeat_n('\\', backslashes).chain(['"']));
    quoted
}

//! Running a toolchain outside the sandbox, to ask about it or to fetch packages. No completion's
//! text comes this way, save for names that have been checked.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use rlcore::config::Oai;
use rlcore::text::tail;
use tokio::process::Command;

use super::cache;

/// Fetching may be slow, but a toolchain that hangs must not hang the run.
const TIMEOUT: Duration = Duration::from_secs(900);

/// What `command` prints. It must succeed.
pub(crate) async fn output(command: &mut Command) -> Result<String> {
    let name = Path::new(command.as_std().get_program()).display().to_string();
    let output =
        command.env_remove(Oai::KEY_VARIABLE).stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(TIMEOUT, output)
        .await
        .with_context(|| format!("`{name}` did not respond"))?
        .with_context(|| format!("cannot start `{name}`"))?;
    ensure!(
        output.status.success(),
        "`{name}` failed:\n{}",
        tail(&[output.stdout.as_slice(), &output.stderr].concat())
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The programs of these names on `PATH`, then those that `scripts/toolchains.sh` installed.
pub(crate) fn find(names: &[&str]) -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let installed = ["bin", "lib/dotnet"].map(|part| cache::home().join("toolchains").join(part));
    let folders: Vec<_> = std::env::split_paths(&path).chain(installed).collect();
    let files = names.iter().flat_map(|name| {
        let file = format!("{name}{}", std::env::consts::EXE_SUFFIX);
        folders.iter().map(move |folder| folder.join(&file))
    });
    files.filter(|file| file.is_absolute() && file.is_file()).collect()
}

/// A `PATH` for the sandbox, with the folder of `program` before the system's.
pub(crate) fn path_with(program: &Path) -> String {
    let folders = program.parent().into_iter().chain(["/usr/bin", "/bin"].map(Path::new));
    std::env::join_paths(folders).unwrap_or_default().to_string_lossy().into_owned()
}

/// The folder of `program`, and then `others` with the folder `part` of the same prefix.
pub(crate) fn beside(
    program: &str,
    part: &str,
    others: &[PathBuf],
) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let mut above = Path::new(program).ancestors().skip(1);
    let folder = above.next().map(Path::to_owned);
    let prefix = above.next();
    let part = prefix.map(|prefix| prefix.join(part));
    (folder.into_iter().collect(), others.iter().cloned().chain(part).collect())
}

/// The shared libraries that `file` loads, which may lie outside the system's folders.
pub(crate) async fn libraries(file: &Path) -> Vec<PathBuf> {
    let listed = output(Command::new("ldd").arg(file)).await.unwrap_or_default();
    let paths = listed.lines().filter_map(|line| line.split_once(" => ")?.1.rsplit_once(" ("));
    let paths = paths.filter_map(|(path, _)| Path::new(path).canonicalize().ok());
    paths.filter(|path| !path.starts_with("/usr/lib") && !path.starts_with("/lib")).collect()
}

/// The numbers of the first version in `text`.
pub(crate) fn version(text: &str) -> Vec<u32> {
    let from = text.trim_start_matches(|c: char| !c.is_ascii_digit());
    from.split(|c: char| !c.is_ascii_digit()).map_while(|part| part.parse().ok()).collect()
}

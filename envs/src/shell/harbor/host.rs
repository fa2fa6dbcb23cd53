//! `[metadata.temper.host]`: how a task with a Dockerfile runs where there are no containers.
//!
//! The host's toolchains stand in for the base image. `install.sh` fills `$DEPS` once, with the
//! network, and workspaces may only read that. `prepare.sh` runs in each, and may write `$CACHE`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rlcore::{SandboxSpec, Status, Toolchains, cache, text};

use crate::data::shell::harbor::host::Table;
use crate::data::shell::harbor::{INSTALL, Variables, WORKSPACE_ARCHIVE};
use crate::shell::workspace::{MAX_EXPORT_MIB, TaskWorkspace, how_it_ended};

const SYSTEM_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];
const CACHE: &str = "/tmp/cache";
const PIP_SETTINGS: &str = "/etc/pip.conf";

/// What tells package managers where to go, and whom to trust.
const REGISTRY_VARIABLES: &str = "pip_index_url pip_extra_index_url pip_find_links pip_no_index \
    pip_cert pip_trusted_host npm_config_registry node_extra_ca_certs goproxy gosumdb goprivate \
    gonosumdb cargo_http_cainfo ssl_cert_file ssl_cert_dir requests_ca_bundle curl_ca_bundle";

/// An installation that failed is not tried again for this long.
const REST: Duration = Duration::from_secs(300);
static FAILED: Mutex<BTreeMap<PathBuf, (Instant, String)>> = Mutex::new(BTreeMap::new());

/// The table, with this machine's toolchains.
pub(crate) struct Host {
    task: PathBuf,
    variables: Variables,
    path: String,
    readable: Vec<PathBuf>,
    /// Holds `deps`, out of whose reach it is marked as whole.
    installation: PathBuf,
}

impl Table {
    pub(super) async fn locate(&self, toolchains: &Toolchains, task: &Path) -> Result<Host> {
        let (mut path, mut readable, mut identities) = (Vec::new(), Vec::new(), Vec::new());
        for language in &self.languages {
            let found = toolchains.executor(language)?.installation().await?;
            path.extend(found.path);
            readable.extend(found.readable);
            identities.push(found.identity);
        }
        // The system's folders come last, since they may hold another version of a toolchain.
        path.retain(|folder| SYSTEM_PATH.iter().all(|system| folder != Path::new(system)));
        path.extend(SYSTEM_PATH.map(PathBuf::from));
        let key = (&self.key, &self.variables, text::read(&task.join(INSTALL))?, identities);
        let name = blake3::hash(&serde_json::to_vec(&key)?).to_hex();
        Ok(Host {
            task: task.into(),
            variables: self.variables.clone(),
            path: std::env::join_paths(path)?.to_string_lossy().into(),
            readable,
            installation: cache::home().join("installs").join(&name[..20]),
        })
    }
}

impl Host {
    /// The shared `$DEPS`.
    pub(super) fn deps(&self) -> PathBuf {
        self.installation.join("deps")
    }

    /// Awaits `install` to fill that, unless it is whole.
    pub(super) async fn provide(&self, install: impl Future<Output = Result<()>>) -> Result<()> {
        let deps = self.deps();
        let failed = || FAILED.lock().unwrap_or_else(PoisonError::into_inner);
        let fill = async {
            if let Some((_, error)) = failed().get(&deps).filter(|(at, _)| at.elapsed() < REST) {
                bail!("{error}");
            }
            std::fs::create_dir(&deps)?;
            install.await.inspect_err(|error| {
                failed().insert(deps.clone(), (Instant::now(), format!("{error:#}")));
            })
        };
        cache::fill(&self.installation, fill).await
    }

    /// Gives `spec` the toolchains and the variables.
    pub(super) fn widen(&self, spec: &mut SandboxSpec, deps: &Path) {
        spec.readable.extend(self.readable.iter().cloned());
        let deps = deps.to_string_lossy();
        let ours = [("DEPS", &*deps), ("CACHE", CACHE), ("PATH", &self.path)];
        spec.env.extend(ours.map(|(name, value)| (name.into(), value.into())));
        let stated = self.variables.iter();
        spec.env.extend(stated.map(|(name, value)| (name.clone(), substitute(value, &ours))));
    }

    pub(super) async fn unpack(&self, workspace: &TaskWorkspace) -> Result<()> {
        let archive = tokio::fs::read(self.task.join(WORKSPACE_ARCHIVE)).await;
        let archive = archive.with_context(|| format!("cannot read {WORKSPACE_ARCHIVE}"))?;
        let script = r#"mkdir -p "$CACHE"; tar -xzmof -"#;
        workspace.run_script("unpacking the workspace", script, &[], archive).await.map(drop)
    }

    pub(super) async fn run(
        &self,
        workspace: &TaskWorkspace,
        script: &str,
        seconds: f64,
    ) -> Result<()> {
        let mut command = workspace.command(&text::read(&self.task.join(script))?, None, seconds);
        command.limits.output_kib = MAX_EXPORT_MIB << 10;
        let outcome = workspace.exec(&command).await?;
        let ending = how_it_ended(&command, &outcome);
        ensure!(
            outcome.status == Status::Ok,
            "{script} {ending}:\n{}",
            text::tail(&outcome.stdout)
        );
        Ok(())
    }
}

/// Lets `spec` reach this machine's registries, and write `deps`. An address keeps its user and
/// password only if its variable is `allowed`.
pub(super) fn go_online(spec: &mut SandboxSpec, deps: &Path, allowed: &[String]) {
    spec.host_network = true;
    spec.writable = vec![deps.into()];
    let text = |part: std::ffi::OsString| part.into_string().ok();
    let all = std::env::vars_os().filter_map(|(name, value)| text(name).zip(text(value)));
    let is_listed =
        |name: &str| REGISTRY_VARIABLES.split(' ').any(|n| n.eq_ignore_ascii_case(name));
    let mut files = Vec::<PathBuf>::new();
    for (name, value) in all.filter(|(name, _)| is_listed(name)) {
        files.push(value.trim_start_matches("file://").into());
        let bare = without_passwords(&value);
        spec.services.extend(addresses(&bare));
        let value = if allowed.contains(&name) { value } else { bare };
        spec.env.insert(name, value);
    }
    let settings = std::fs::read_to_string(PIP_SETTINGS).unwrap_or_default();
    if settings == without_passwords(&settings) {
        spec.services.extend(addresses(&settings));
        files.push(PIP_SETTINGS.into());
    }
    spec.readable.extend(files.into_iter().filter(|file| file.is_absolute() && file.exists()));
}

/// The URLs in a variable's value, which may be a list.
pub(super) fn addresses(value: &str) -> Vec<String> {
    let words = value.split(|c: char| c.is_whitespace() || ",|=".contains(c));
    words.filter(|word| word.starts_with("http")).map(String::from).collect()
}

/// A token may stand in the user's place.
fn without_passwords(addresses: &str) -> String {
    text::without_passwords(addresses).replace("://***@", "://")
}

/// Fills in `$NAME` and `${NAME}` for these names, and leaves all else as it is.
fn substitute(text: &str, values: &[(&str, &str)]) -> String {
    let mut pieces = text.split('$');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |done, piece| {
        let end = piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let braced = piece.strip_prefix('{').and_then(|inside| inside.split_once('}'));
        let (name, rest) = braced.unwrap_or(piece.split_at(end.unwrap_or(piece.len())));
        match values.iter().find(|(known, _)| *known == name) {
            Some((_, value)) => done + value + rest,
            None => done + "$" + piece,
        }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_address_loses_its_user_and_password() {
        for (given, left) in [
            ("https://me:p@ss@a/x@1 http://token@b,direct", "https://a/x@1 http://b,direct"),
            ("/etc/certs/a@b.pem", "/etc/certs/a@b.pem"),
        ] {
            assert_eq!(super::without_passwords(given), left);
        }
    }

    #[test]
    fn only_whole_names_are_filled_in() {
        let filled = super::substitute("$A/x:${A}y:$A_DIR:${B}:$$A$", &[("A", "$B")]);
        assert_eq!(filled, "$B/x:$By:$A_DIR:${B}:$$B$");
    }
}

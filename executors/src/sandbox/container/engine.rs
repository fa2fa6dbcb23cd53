//! Finding Podman or Docker, and calling it.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use rlcore::text::tail;
use rlcore::{bad_input, ensure_input};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

use super::{ContainerConfig, ContainerEngine};

/// For a call that does no real work. A busy engine takes its time over those too.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// Empty if it could not be linked.
const INIT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/init"));
const KEPT_BYTES: usize = 4 << 20;

pub(super) struct Engine {
    /// `podman` or `docker`.
    pub(super) name: &'static str,
    pub(super) runtime: Option<String>,
    /// The init, on this machine.
    pub(super) init: PathBuf,
    pub(super) info: EngineInfo,
}

/// The engine's version, and the limits that it can enforce. It would ignore a limit that it cannot
/// enforce.
#[derive(Default)]
pub(super) struct EngineInfo {
    pub(super) version: String,
    /// The OCI runtime's program, which only Podman names.
    pub(super) runtime: PathBuf,
    pub(super) cores: f64,
    pub(super) cpus: bool,
    pub(super) memory: bool,
    pub(super) processes: bool,
}

impl Engine {
    pub(super) async fn find(config: &ContainerConfig) -> Result<Self> {
        let names: &[_] = match config.engine {
            ContainerEngine::Auto => &["podman", "docker"],
            ContainerEngine::Podman => &["podman"],
            ContainerEngine::Docker => &["docker"],
        };
        let mut failure = None;
        for &name in names.iter().filter(|name| installed(name)) {
            // crun, which Podman prefers, refuses a machine that mixes cgroup versions.
            let runc = (name == "podman" && installed("runc")).then(|| "runc".into());
            let runtime = config.runtime.clone().or(runc);
            let info = EngineInfo::default();
            let engine = Self { name, runtime, init: install_init()?, info };
            match engine.info().await {
                Ok(info) => return Ok(Self { info, ..engine }),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        Err(match failure {
            Some(error) => error.context("the container engine does not work"),
            None => bad_input!(
                "a task needs a container, and PATH has no `{}`. Install it, or change \
                 `sandbox.container.engine`",
                names.join("` or `")
            ),
        })
    }

    pub(super) fn is_podman(&self) -> bool {
        self.name == "podman"
    }

    /// The engine, as a child of the init in `role`, and out of reach of our terminal's signals.
    pub(super) fn command(&self, role: &str) -> Command {
        let mut command = Command::new(&self.init);
        command.args([role, self.name]).process_group(0);
        // Podman's monitor leaves a file named `oom` in its working folder.
        command.current_dir(self.init.parent().unwrap_or("/".as_ref()));
        if let Some(runtime) = self.runtime.as_ref().filter(|_| self.is_podman()) {
            command.arg(format!("--runtime={runtime}"));
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// What the engine prints. It is stopped at the limit, and if the future is dropped.
    pub(super) async fn call(&self, args: &[impl AsRef<OsStr>], limit: Duration) -> Result<String> {
        let mut command = tokio::process::Command::from(self.command("tether"));
        let mut child = command.args(args).spawn().with_context(|| self.cannot_start())?;
        let _tether = child.stdin.take();
        let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).context("no pipes")?;
        // The pipes are read to their end even after we give up, so that it can tidy up.
        let ended =
            tokio::spawn(
                async move { tokio::join!(child.wait(), keep_end(stdout), keep_end(stderr)) },
            );
        let verb = args.first().map(|verb| verb.as_ref().display().to_string()).unwrap_or_default();
        let Ok(ended) = timeout(limit, ended).await else {
            bail!("`{} {verb}` took more than {} s", self.name, limit.as_secs_f64());
        };
        let (status, stdout, stderr) = ended?;
        let log = || format!("{}\n{}", tail(&stdout), tail(&stderr));
        ensure!(status?.success(), "`{} {verb}` failed:\n{}", self.name, log().trim());
        Ok(String::from_utf8_lossy(&stdout).into_owned())
    }

    pub(super) fn cannot_start(&self) -> String {
        format!("cannot start `{}` through {}", self.name, self.init.display())
    }

    async fn info(&self) -> Result<EngineInfo> {
        let printed = self.call(&["info", "--format={{json .}}"], CALL_TIMEOUT).await?;
        let info: Value = serde_json::from_str(&printed).context("its `info` is not JSON")?;
        // Docker's client can print an empty record when it has no daemon.
        EngineInfo::read(&info).with_context(|| format!("`{} info` names no version", self.name))
    }
}

impl EngineInfo {
    fn read(info: &Value) -> Option<Self> {
        let Some(host) = info.get("host") else {
            let has = |key: &str| info[key] == true;
            let version = info["ServerVersion"].as_str().filter(|text| !text.is_empty())?.into();
            let cpus = has("CpuCfsQuota");
            let memory = has("MemoryLimit");
            let processes = has("PidsLimit");
            let runtime = PathBuf::new();
            let cores = info["NCPU"].as_f64()?;
            return Some(Self { version, runtime, cores, cpus, memory, processes });
        };
        let powerless = host["security"]["rootless"] == true && host["cgroupVersion"] == "v1";
        let controllers = host["cgroupControllers"].as_array().filter(|_| !powerless);
        let has = |name: &str| controllers.is_some_and(|all| all.iter().any(|one| one == name));
        let version = info["version"]["Version"].as_str()?.into();
        let cores = host["cpus"].as_f64()?;
        Some(Self {
            version,
            runtime: host["ociRuntime"]["path"].as_str().unwrap_or_default().into(),
            cores,
            cpus: has("cpu"),
            memory: has("memory"),
            processes: has("pids"),
        })
    }
}

async fn keep_end(mut pipe: impl AsyncRead + Unpin) -> Vec<u8> {
    let mut bytes = Vec::new();
    while pipe.read_buf(&mut bytes).await.is_ok_and(|count| count > 0) {
        if bytes.len() > 2 * KEPT_BYTES {
            bytes.drain(..KEPT_BYTES);
        }
    }
    bytes
}

/// `sbin` is not on an ordinary user's `PATH`.
pub(super) fn installed(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path)
        .chain(["/usr/sbin".into()])
        .any(|folder| folder.join(program).is_file())
}

/// Writes the init to the user's cache, since `TMPDIR` often forbids programs.
fn install_init() -> Result<PathBuf> {
    ensure_input!(
        INIT.starts_with(b"\x7fELF"),
        "containers need a static program, which could not be linked when Temper was built. \
         Install the static C library (`glibc-static`), run `cargo clean -p executors`, and build"
    );
    let advice = "Set XDG_CACHE_HOME to a folder that this user can write, with no `:` in its path";
    let folder = dirs::cache_dir().context(advice)?.join("temper/containers");
    let path = folder.join(format!("init-{}", &blake3::hash(INIT).to_hex()[..16]));
    let write = || {
        ensure!(!path.to_string_lossy().contains(':'), "the engine could not mount it");
        if fs::read(&path).is_ok_and(|found| found == INIT) {
            return Ok(());
        }
        fs::create_dir_all(&folder)?;
        let part = tempfile::NamedTempFile::new_in(&folder)?.into_temp_path();
        fs::write(&part, INIT)?;
        fs::set_permissions(&part, Permissions::from_mode(0o755))?;
        part.persist(&path)?;
        // A child that another thread was starting meanwhile holds it open for writing, briefly.
        std::thread::sleep(Duration::from_millis(200));
        Ok(())
    };
    write().with_context(|| format!("cannot write {}. {advice}", path.display()))?;
    Ok(path)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn limits(info: &Value) -> Option<[bool; 3]> {
        EngineInfo::read(info).map(|found| [found.cpus, found.memory, found.processes])
    }

    #[test]
    fn limits_that_an_engine_would_ignore_are_known() {
        let podman = |version: &str| {
            let host = json!({
                "cgroupVersion": version, "cgroupControllers": ["memory", "pids"], "cpus": 2,
                "security": {"rootless": true},
            });
            json!({"host": host, "version": {"Version": "4.3.1"}})
        };
        assert_eq!(limits(&podman("v1")), Some([false; 3]));
        assert_eq!(limits(&podman("v2")), Some([false, true, true]));
        let docker = |version| json!({"ServerVersion": version, "NCPU": 2, "CpuCfsQuota": true});
        assert_eq!(limits(&docker("27.0.1")), Some([true, false, false]));
        assert_eq!(limits(&docker("")), None);
    }
}

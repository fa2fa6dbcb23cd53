//! What every sandbox asks of a spec, and what those that run the host's programs do with one.

use std::collections::BTreeMap;

use anyhow::Result;
use rlcore::{Command, SandboxSpec, bad_input, ensure_input};

pub(crate) const USE_CONTAINERS: &str = "Set `sandbox.use = \"container\"`, and name an image";

/// The part of a spec that goes into each command, in a sandbox without images.
#[derive(Clone)]
pub(crate) struct Overrides {
    sandbox: &'static str,
    env: BTreeMap<String, String>,
    memory_mib: Option<u64>,
}

/// Refuses values that mean nothing in any sandbox.
pub(crate) fn check(spec: &SandboxSpec) -> Result<()> {
    let folders = spec.folders.iter().map(|folder| ("folders", folder));
    for (key, path) in folders.chain(spec.workdir.iter().map(|folder| ("workdir", folder))) {
        ensure_input!(
            path.starts_with('/') && !path.contains('\0') && path.split('/').all(|p| p != ".."),
            "`{key}` has {path:?}, but needs an absolute path without `..`"
        );
    }
    if let Some(cpus) = spec.cpus {
        ensure_input!(
            cpus.is_finite() && cpus >= 0.01,
            "`cpus` is {cpus}, but must be 0.01 or more"
        );
    }
    ensure_input!(spec.memory_mib != Some(0), "`memory_mib` is 0, but must be above 0");
    check_env(&spec.env)
}

pub(crate) fn check_env(env: &BTreeMap<String, String>) -> Result<()> {
    for (name, value) in env {
        ensure_input!(
            !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0'),
            "`env` has {name:?}, but a variable needs a name without `=`, and cannot hold a NUL"
        );
    }
    Ok(())
}

/// Refuses a path for `put` or `get` that could lead out of a workspace.
#[cfg(target_os = "linux")]
pub(crate) fn check_path(path: &str) -> Result<()> {
    ensure_input!(
        path.split('/').all(|part| !["", ".."].contains(&part)),
        "`{path}` is not a path inside the workspace"
    );
    Ok(())
}

pub(crate) fn check_seconds(seconds: f64) -> Result<()> {
    ensure_input!(
        seconds.is_finite() && seconds > 0.0,
        "the time limit is {seconds} seconds, but must be above 0"
    );
    Ok(())
}

/// For a sandbox that has no way to give a folder a path of the spec's choosing.
pub(crate) fn refuse_folders(sandbox: &str, spec: &SandboxSpec) -> Result<()> {
    let key = if spec.workdir.is_some() { "workdir" } else { "folders" };
    ensure_input!(
        spec.workdir.is_none() && spec.folders.is_empty(),
        "the `{sandbox}` sandbox cannot honour `{key}`. On Linux, set `sandbox.use` to `landlock` \
         or `container`"
    );
    Ok(())
}

impl Overrides {
    /// Refuses what only a container can give.
    pub(crate) fn new(sandbox: &'static str, spec: &SandboxSpec) -> Result<Self> {
        check(spec)?;
        let image = spec.image.as_ref().map(|image| format!("run the `image` {image}"));
        let build = spec.build.as_ref().map(|build| format!("`build` {}", build.context.display()));
        if let Some(wanted) = build.or(image) {
            return Err(bad_input!(
                "the `{sandbox}` sandbox runs the host's programs, and cannot {wanted}. Set \
                 `sandbox.use = \"container\"`"
            ));
        }
        ensure_input!(
            spec.hosts.is_empty() || !spec.network,
            "the `{sandbox}` sandbox cannot redirect `hosts`. {USE_CONTAINERS}"
        );
        ensure_input!(
            spec.cpus.is_none(),
            "the `{sandbox}` sandbox cannot enforce `cpus`. {USE_CONTAINERS}"
        );
        Ok(Self { sandbox, env: spec.env.clone(), memory_mib: spec.memory_mib })
    }

    /// The command as it is to run.
    pub(crate) fn apply(&self, command: &Command) -> Result<Command> {
        ensure_input!(
            command.user.is_none(),
            "the `{}` sandbox cannot run a command as another `user`. {USE_CONTAINERS}",
            self.sandbox
        );
        let mut command = command.clone();
        for (name, value) in &self.env {
            command.env.entry(name.clone()).or_insert_with(|| value.clone());
        }
        command.limits.memory_mib = self.memory_mib.unwrap_or(command.limits.memory_mib);
        if let Some(seconds) = command.clock_seconds {
            check_seconds(seconds)?;
            // The kernel's own limit on CPU time must not come first.
            command.limits.seconds = seconds.min(1e9) * crate::sandbox::meter::cores() as f64;
        }
        Ok(command)
    }
}

//! Opening the workspace that an `[environment]` table describes.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use rlcore::{Build, Limits, SandboxSpec, Status, bad_input};

use super::HarborTask;
use super::host::{self, Host};
use crate::data::shell::harbor::{Environment, Healthcheck, INSTALL, PREPARE, Variables, folder};
use crate::shell::workspace::{
    Attempt, Settings, TaskWorkspace, how_it_ended, raised_limits, task_failure,
};

impl HarborTask {
    /// A healthy workspace, whose files belong to `user`.
    pub(super) async fn open(
        &self,
        attempt: &mut Attempt<'_>,
        environment: &Environment,
        user: Option<&str>,
    ) -> Result<TaskWorkspace> {
        let task = &self.config.folder;
        let mut spec = environment.spec(task, attempt.settings)?;
        if let Some(host) = &self.host {
            let deps = host.deps();
            let mut setup = attempt.without_agent();
            let install = async {
                let workspace = self.open_to_install(&mut setup, environment, host, &deps).await?;
                host.run(&workspace, INSTALL, environment.build_seconds).await?;
                workspace.close().await
            };
            host.provide(install).await?;
            host.widen(&mut spec, &deps);
            spec.readable.push(deps);
        }
        let limits = environment.limits(&attempt.settings.limits);
        let mut workspace = attempt.open(spec, limits).await?;
        if let Some(host) = &self.host {
            host.unpack(&workspace).await?;
            host.run(&workspace, PREPARE, environment.build_seconds).await?;
        }
        workspace.admin = environment.has_image(task).then(|| "0".into());
        workspace.empty(&["/logs/agent", "/logs/verifier", "/logs/artifacts"]).await?;
        if let Some(part) = &environment.context
            && !environment.has_dockerfile(task)
        {
            workspace.upload_to_workdir(&folder::fetch(task, part).await?, user).await?;
        }
        if let Some(healthcheck) = &environment.healthcheck {
            healthcheck.wait(&workspace, None).await?;
        }
        attempt.timings.prepare += attempt.lap();
        Ok(workspace)
    }

    /// A workspace on the host with its network, in which `deps` can be filled.
    pub(super) async fn open_to_install(
        &self,
        attempt: &mut Attempt<'_>,
        environment: &Environment,
        host: &Host,
        deps: &Path,
    ) -> Result<TaskWorkspace> {
        let mut spec = environment.spec(&self.config.folder, attempt.settings)?;
        host::go_online(&mut spec, deps, &attempt.settings.allowed_variables);
        host.widen(&mut spec, deps);
        let workspace = attempt.open(spec, environment.limits(&attempt.settings.limits)).await?;
        host.unpack(&workspace).await?;
        Ok(workspace)
    }
}

impl Environment {
    pub(super) fn spec(&self, task: &Path, settings: &Settings) -> Result<SandboxSpec> {
        let mut spec = SandboxSpec::default();
        spec.image = self.image.clone();
        let context = self.context.as_ref().filter(|_| self.image.is_none());
        let context = context.filter(|_| self.has_dockerfile(task));
        spec.build = context.map(|part| Build::new(task.join(part), self.build_seconds));
        spec.network = self.has_network(task);
        spec.host_network = self.host_network;
        spec.folders = ["/logs", "/tests", "/solution"].map(String::from).into();
        spec.workdir = self.workdir.clone();
        spec.env = expand(&self.variables, settings)?;
        if self.host_network {
            let allowed = settings.allowed_variables.iter().flat_map(std::env::var);
            spec.services.extend(allowed.flat_map(|value| host::addresses(&value)));
        }
        spec.memory_mib = Some(self.limits(&settings.limits).memory_mib);
        if self.has_image(task) {
            spec.cpus = self.cpus;
            spec.hosts = self.hosts.clone();
        } else {
            spec.workdir.get_or_insert_with(|| "/app".into());
            spec.folders.push("/tmp".into());
            for name in ["HOME", "TMPDIR"] {
                spec.env.entry(name.into()).or_insert_with(|| "/tmp".into());
            }
        }
        Ok(spec)
    }

    fn limits(&self, limits: &Limits) -> Limits {
        let mut limits = raised_limits(limits);
        limits.memory_mib = self.memory_mib.unwrap_or(limits.memory_mib);
        limits.file_mib = self.storage_mib.unwrap_or(limits.file_mib);
        limits
    }
}

/// With those of this process's values that the user allows. As in Harbor, only a whole value is a
/// reference.
pub(super) fn expand(variables: &Variables, settings: &Settings) -> Result<Variables> {
    let expand = |(key, value): (&String, &String)| {
        let inner = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        let parts = inner.map(|inner| match inner.split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (inner, None),
        });
        let is_name = |name: &str| !name.is_empty() && !name.contains(['}', ':', '=']);
        let Some((name, default)) = parts.filter(|(name, _)| is_name(name)) else {
            return Ok((key.clone(), value.clone()));
        };
        let is_allowed = settings.allowed_variables.iter().any(|allowed| allowed == name);
        let own = std::env::var(name).ok().filter(|_| is_allowed);
        let value = own.or(default.map(String::from)).ok_or_else(|| {
            let fix = if is_allowed {
                "which is not set. Set it"
            } else {
                "which may be a secret. If the task may see it, list it in `shell_tasks.variables`"
            };
            bad_input!("task.toml takes `{key}` from the variable {name}, {fix}")
        })?;
        Ok((key.clone(), value))
    };
    variables.iter().map(expand).collect()
}

impl Healthcheck {
    /// As in Docker, failures in the start period do not count.
    pub(super) async fn wait(&self, workspace: &TaskWorkspace, user: Option<&str>) -> Result<()> {
        let command = workspace.command(&self.command, user, self.seconds);
        let start = Instant::now();
        let mut failures = 0;
        loop {
            let is_starting = start.elapsed().as_secs_f64() < self.start_period;
            let outcome = workspace.exec(&command).await?;
            if outcome.status == Status::Ok {
                return Ok(());
            }
            failures += u32::from(!is_starting);
            if failures >= self.retries.max(1) {
                let what = format!("the healthcheck {}", how_it_ended(&command, &outcome));
                return Err(task_failure(what, &outcome.stdout));
            }
            let pause = if is_starting { self.start_interval } else { self.interval };
            tokio::time::sleep(Duration::from_secs_f64(pause)).await;
        }
    }
}

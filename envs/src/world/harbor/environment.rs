//! An `[environment]` table, and the workspace that it describes.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rlcore::{Build, Json, Limits, SandboxSpec, bad_input};

use super::healthcheck::Healthcheck;
use super::host::{self, Host};
use super::{folder, refuse_if};
use crate::dataset::{Fields, row};
use crate::limits::{MAX_MEMORY_MIB, MAX_SECONDS};
use crate::world::site::{self, Site};
use crate::world::{Play, World};

#[rustfmt::skip]
pub(super) const KEYS: &[&str] = &[
    "build_timeout_sec", "docker_image", "os", "cpus", "memory_mb", "memory", "storage_mb",
    "storage", "gpus", "gpu_types", "tpu", "mcp_servers", "skills_dir", "env", "healthcheck",
    "workdir", "network_mode", "allowed_hosts", "allow_internet",
];

/// Values may be `${NAME}` or `${NAME:-default}`.
pub(super) type Variables = BTreeMap<String, String>;

#[derive(Clone)]
pub(super) struct Environment {
    pub image: Option<String>,
    /// The task's folder with the Dockerfile, or else with files for the working folder.
    pub context: Option<String>,
    /// `None` unless the task says.
    pub network: Option<bool>,
    pub hosts: BTreeMap<String, IpAddr>,
    /// What stands in for its image.
    pub host: Option<Arc<Host>>,
    host_network: bool,
    build_seconds: f64,
    cpus: Option<f64>,
    memory_mib: Option<u64>,
    storage_mib: Option<u64>,
    workdir: Option<String>,
    variables: Variables,
    healthcheck: Option<Healthcheck>,
}

impl Environment {
    pub(super) fn take(mut table: Fields) -> Result<Self> {
        let os = table.filled("os")?.unwrap_or_else(|| "linux".into());
        let os = os.trim().to_lowercase();
        refuse_if(os == "windows", "for Windows", table.path("os"))?;
        ensure!(os == "linux", table.wrong("os", &os, "\"linux\""));
        let gpus = table.take::<u64>("gpus", "a whole number")?.unwrap_or(0);
        refuse_if(gpus > 0, "with GPUs", table.path("gpus"))?;
        refuse_if(table.has("tpu"), "with TPUs", table.path("tpu"))?;
        let servers = table.take::<Vec<Json>>("mcp_servers", "a list")?.unwrap_or_default();
        refuse_if(!servers.is_empty(), "with MCP servers", table.path("mcp_servers"))?;
        refuse_if(table.filled("skills_dir")?.is_some(), "with skills", table.path("skills_dir"))?;
        let workdir = table.filled("workdir")?;
        if let Some(relative) = workdir.as_ref().filter(|path| !path.starts_with('/')) {
            return Err(table.wrong("workdir", relative, "an absolute path"));
        }
        let old_network = table.take("allow_internet", "true or false")?;
        Ok(Self {
            image: table.filled("docker_image")?,
            context: Some("environment".into()),
            network: network(&mut table)?.or(old_network),
            hosts: BTreeMap::new(),
            host: None,
            host_network: false,
            build_seconds: seconds(&mut table, "build_timeout_sec")?.unwrap_or(600.0),
            cpus: row::number(&mut table, "cpus", 4096.0)?,
            memory_mib: size(&mut table, "memory_mb", "memory")?,
            storage_mib: size(&mut table, "storage_mb", "storage")?,
            workdir,
            variables: variables(&mut table)?,
            healthcheck: Healthcheck::take(&mut table)?,
        })
    }

    /// Only where nothing of the agent's runs may the host's network stand in for the image's.
    pub(super) fn move_to(&mut self, host: &Arc<Host>, is_inert: bool) {
        (self.host, self.image, self.context) = (Some(host.clone()), None, None);
        self.host_network = is_inert && self.network.take() == Some(true);
    }

    pub(super) fn has_image(&self, task: &Path) -> bool {
        self.image.is_some() || self.has_dockerfile(task)
    }

    /// Harbor's default is the public network, which the host's sandbox does not give.
    pub(super) fn has_network(&self, task: &Path) -> bool {
        self.network.unwrap_or_else(|| self.has_image(task))
    }

    pub(super) fn spec(&self, task: &Path, world: &World) -> Result<SandboxSpec> {
        let mut spec = SandboxSpec::default();
        spec.image = self.image.clone();
        let context = self.context.as_ref().filter(|_| self.image.is_none());
        let context = context.filter(|_| self.has_dockerfile(task));
        spec.build = context.map(|part| Build::new(task.join(part), self.build_seconds));
        (spec.network, spec.host_network) = (self.has_network(task), self.host_network);
        spec.folders = ["/logs", "/tests", "/solution"].map(String::from).into();
        spec.workdir = self.workdir.clone();
        spec.env = expand(&self.variables, world)?;
        if self.host_network {
            let allowed = world.settings.variables.iter().flat_map(std::env::var);
            spec.services.extend(allowed.flat_map(|value| host::addresses(&value)));
        }
        spec.memory_mib = Some(self.limits(&world.limits).memory_mib);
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

    /// A healthy workspace, whose files belong to `user`.
    pub(super) async fn open(
        &self,
        play: &mut Play<'_>,
        task: &Path,
        user: Option<&str>,
    ) -> Result<Site> {
        let mut spec = self.spec(task, play.world)?;
        if let Some(host) = &self.host {
            let deps = host.deps();
            let mut aside = play.aside();
            let install = async {
                let site = self.open_to_install(&mut aside, task, host, &deps).await?;
                host.install(&site, self.build_seconds).await?;
                site.workspace.close().await
            };
            host.provide(install).await?;
            host.widen(&mut spec, &deps);
            spec.readable.push(deps);
        }
        let mut site = Site::open(play, spec, self.limits(&play.world.limits)).await?;
        if let Some(host) = &self.host {
            host.unpack(&site).await?;
            host.prepare(&site, self.build_seconds).await?;
        }
        site.admin = self.has_image(task).then(|| "0".into());
        site.empty(&["/logs/agent", "/logs/verifier", "/logs/artifacts"]).await?;
        if let Some(part) = self.context.as_ref().filter(|_| !self.has_dockerfile(task)) {
            site.furnish(&folder::fetch(task, part).await?, user).await?;
        }
        if let Some(healthcheck) = &self.healthcheck {
            healthcheck.wait(&site, None).await?;
        }
        play.timings.prepare += play.lap();
        Ok(site)
    }

    /// A workspace on the host with its network, in which `deps` can be filled.
    pub(super) async fn open_to_install(
        &self,
        play: &mut Play<'_>,
        task: &Path,
        host: &Host,
        deps: &Path,
    ) -> Result<Site> {
        let mut spec = self.spec(task, play.world)?;
        host::go_online(&mut spec, deps, &play.world.settings.variables);
        host.widen(&mut spec, deps);
        let site = Site::open(play, spec, self.limits(&play.world.limits)).await?;
        host.unpack(&site).await?;
        Ok(site)
    }

    fn has_dockerfile(&self, task: &Path) -> bool {
        self.context.as_ref().is_some_and(|part| task.join(part).join("Dockerfile").is_file())
    }

    fn limits(&self, limits: &Limits) -> Limits {
        let mut limits = site::roomy(limits);
        limits.memory_mib = self.memory_mib.unwrap_or(limits.memory_mib);
        limits.file_mib = self.storage_mib.unwrap_or(limits.file_mib);
        limits
    }
}

/// Whether `table` asks for the network, if it says.
pub(super) fn network(table: &mut Fields) -> Result<Option<bool>> {
    let mode = table.filled("network_mode")?.map(|mode| mode.trim().to_lowercase());
    let hosts = table.take::<Vec<String>>("allowed_hosts", "a list of names")?.unwrap_or_default();
    let feature = "with a network allowlist";
    refuse_if(mode.as_deref() == Some("allowlist"), feature, table.path("network_mode"))?;
    refuse_if(!hosts.is_empty(), feature, table.path("allowed_hosts"))?;
    match mode.as_deref() {
        None => Ok(None),
        Some("public") => Ok(Some(true)),
        Some("no-network") => Ok(Some(false)),
        Some(other) => Err(table.wrong("network_mode", other, "\"public\" or \"no-network\"")),
    }
}

pub(super) fn seconds(table: &mut Fields, key: &str) -> Result<Option<f64>> {
    row::number(table, key, 30.0 * MAX_SECONDS)
}

pub(super) fn variables(table: &mut Fields) -> Result<Variables> {
    let variables: Variables = table.take("env", "a table of strings")?.unwrap_or_default();
    for (name, value) in &variables {
        let is_sound = !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0');
        ensure!(is_sound, "`{}` has {name:?}, which no variable can be", table.path("env"));
    }
    Ok(variables)
}

/// With those of this process's values that the user allows. As in Harbor, only a whole value is a
/// reference.
pub(super) fn expand(variables: &Variables, world: &World) -> Result<Variables> {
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
        let is_allowed = world.settings.variables.iter().any(|allowed| allowed == name);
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

/// In MiB, from a number under `key`, or from a text such as "2G" under `old_key`.
fn size(table: &mut Fields, key: &str, old_key: &str) -> Result<Option<u64>> {
    let most = MAX_MEMORY_MIB as f64;
    let new = row::number(table, key, most)?.map(|mib| mib.ceil() as u64);
    let Some(text) = table.filled(old_key)? else { return Ok(new) };
    let upper = text.trim().to_uppercase();
    let old = [('G', 1024.0), ('M', 1.0), ('K', 1.0 / 1024.0)].iter().find_map(|(unit, mib)| {
        let number = upper.trim_end_matches(['B', 'I']).strip_suffix(*unit)?;
        Some(number.trim().parse::<f64>().ok()? * mib).filter(|mib| (1.0..=most).contains(mib))
    });
    let old = old.ok_or_else(|| table.wrong(old_key, &text, "a size such as \"2G\""))? as u64;
    ensure!(
        new.is_none_or(|new| new == old),
        "`{}` and `{}` differ. Keep one",
        table.path(key),
        table.path(old_key)
    );
    Ok(Some(old))
}

//! An `[environment]` table.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Result, ensure};
use rlcore::Json;

use super::unsupported::refuse_if;
use crate::data::fields::{Fields, row};
use crate::data::spec::{MAX_MEMORY_MIB, MAX_SECONDS};

#[rustfmt::skip]
pub(crate) const KEYS: &[&str] = &[
    "build_timeout_sec", "docker_image", "os", "cpus", "memory_mb", "memory", "storage_mb",
    "storage", "gpus", "gpu_types", "tpu", "mcp_servers", "skills_dir", "env", "healthcheck",
    "workdir", "network_mode", "allowed_hosts", "allow_internet",
];

#[rustfmt::skip]
const HEALTHCHECK_KEYS: &[&str] = &[
    "command", "interval_sec", "timeout_sec", "start_period_sec", "start_interval_sec", "retries",
];

/// Values may be `${NAME}` or `${NAME:-default}`.
pub(crate) type Variables = BTreeMap<String, String>;

#[derive(Clone)]
pub(crate) struct Environment {
    pub image: Option<String>,
    /// The task's folder with the Dockerfile, or else with files for the working folder.
    pub context: Option<String>,
    /// `None` unless the task says.
    pub network: Option<bool>,
    pub hosts: BTreeMap<String, IpAddr>,
    /// Set only by [`Self::move_to_host`].
    pub host_network: bool,
    pub build_seconds: f64,
    pub cpus: Option<f64>,
    pub memory_mib: Option<u64>,
    pub storage_mib: Option<u64>,
    pub workdir: Option<String>,
    pub variables: Variables,
    pub healthcheck: Option<Healthcheck>,
}

#[derive(Clone)]
pub(crate) struct Healthcheck {
    pub command: String,
    pub interval: f64,
    pub seconds: f64,
    pub start_period: f64,
    pub start_interval: f64,
    pub retries: u32,
}

impl Environment {
    pub(crate) fn take(mut table: Fields) -> Result<Self> {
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
    pub(crate) fn move_to_host(&mut self, is_inert: bool) {
        self.image = None;
        self.context = None;
        self.host_network = is_inert && self.network.take() == Some(true);
    }

    pub(crate) fn has_image(&self, task: &Path) -> bool {
        self.image.is_some() || self.has_dockerfile(task)
    }

    /// Harbor's default is the public network, which the host's sandbox does not give.
    pub(crate) fn has_network(&self, task: &Path) -> bool {
        self.network.unwrap_or_else(|| self.has_image(task))
    }

    pub(crate) fn has_dockerfile(&self, task: &Path) -> bool {
        self.context.as_ref().is_some_and(|part| task.join(part).join("Dockerfile").is_file())
    }
}

impl Healthcheck {
    pub(crate) fn take(parent: &mut Fields) -> Result<Option<Self>> {
        if !parent.has("healthcheck") {
            return Ok(None);
        }
        let mut table = parent.table("healthcheck", HEALTHCHECK_KEYS)?;
        let mut pause = |key, default| match table.take::<f64>(key, "a number")?.unwrap_or(default)
        {
            pause @ 0.0..=MAX_SECONDS => Ok(pause),
            pause => Err(table.wrong(key, &pause.to_string(), &format!("from 0 to {MAX_SECONDS}"))),
        };
        Ok(Some(Self {
            interval: pause("interval_sec", 5.0)?,
            start_period: pause("start_period_sec", 0.0)?,
            start_interval: pause("start_interval_sec", 5.0)?,
            seconds: seconds(&mut table, "timeout_sec")?.unwrap_or(30.0),
            retries: table.take("retries", "a whole number")?.unwrap_or(3),
            command: table.text("command", "Add a shell command whose exit 0 means healthy")?,
        }))
    }
}

/// Whether `table` asks for the network, if it says.
pub(crate) fn network(table: &mut Fields) -> Result<Option<bool>> {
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

pub(crate) fn seconds(table: &mut Fields, key: &str) -> Result<Option<f64>> {
    row::number(table, key, 30.0 * MAX_SECONDS)
}

pub(crate) fn variables(table: &mut Fields) -> Result<Variables> {
    let variables: Variables = table.take("env", "a table of strings")?.unwrap_or_default();
    for (name, value) in &variables {
        let is_sound = !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0');
        ensure!(is_sound, "`{}` has {name:?}, which no variable can be", table.path("env"));
    }
    Ok(variables)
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

pub(crate) fn user(table: &mut Fields) -> Result<Option<String>> {
    match table.take("user", "a name or a number")? {
        None => Ok(None),
        Some(Json::String(name)) if !name.trim().is_empty() => Ok(Some(name.trim().into())),
        Some(Json::Number(id)) if id.is_u64() => Ok(Some(id.to_string())),
        Some(other) => Err(table.wrong("user", &other.to_string(), "a name or a number")),
    }
}

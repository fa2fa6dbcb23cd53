//! The options with which the engine starts a container.

use std::fs;

use anyhow::Result;
use rlcore::{SandboxSpec, bad_input, ensure_input};

use super::engine::Engine;
use super::wire::INIT;
use super::{ContainerConfig, firewall, names};

pub(super) const CGROUP_ADVICE: &str =
    "Run the engine as root, or on cgroup v2 with that controller delegated to this user";
/// The engine's runtime needs some of a container's memory and processes to start it.
const LEAST_MIB: u64 = 16;
const LEAST_PROCESSES: u64 = 16;
/// Some programs close every possible descriptor as they start.
const MOST_FILES: u64 = 65_536;

/// All options of `run` but the name. It refuses a limit that the engine would ignore.
pub(super) fn options(
    engine: &Engine,
    config: &ContainerConfig,
    spec: &SandboxSpec,
) -> Result<Vec<String>> {
    let fixed = [
        "--rm",
        "--interactive",
        "--pull=never",
        "--log-driver=none",
        "--no-healthcheck",
        "--init=false",
        "--hostname=sandbox",
        "--user=0:0",
        "--workdir=/",
        "--cap-drop=MKNOD",
        "--cap-drop=NET_RAW",
        "--cap-drop=SYS_PTRACE",
    ];
    let mut options = fixed.map(String::from).to_vec();
    options.push(format!("--label={}", names::LABEL));
    options.push(format!("--volume={}:{INIT}:ro,z", engine.init.display()));
    for path in &spec.readable {
        let is_plain = |name: &&str| path.is_absolute() && !name.contains([':', ',']);
        let name = path.to_str().filter(is_plain).filter(|_| path.exists()).ok_or_else(|| {
            bad_input!(
                "`readable` has {path:?}, but needs absolute paths that exist, without `:` or `,`"
            )
        })?;
        options.push(format!("--volume={name}:{name}:ro"));
    }
    options.push(format!("--entrypoint={INIT}"));
    if engine.is_podman() {
        // Podman looks for its detach keys in any input, and not only in a terminal's.
        options.extend(["--detach-keys=", "--http-proxy=false"].map(String::from));
        options.extend(ulimits());
    } else {
        options.extend(engine.runtime.iter().map(|runtime| format!("--runtime={runtime}")));
    }
    let network = if spec.network { config.network.as_deref() } else { Some("none") };
    options.extend(network.map(|network| format!("--network={network}")));
    if network.is_none() {
        options.push(firewall::option(engine)?);
    }
    for (name, address) in spec.hosts.iter().filter(|_| spec.network) {
        options.push(format!("--add-host={name}:{address}"));
    }
    options.extend(limits(engine, config, spec)?);
    Ok(options)
}

/// The option for a build's network. Few builds could do without one.
pub(super) fn build_network(engine: &Engine, config: &ContainerConfig) -> Result<String> {
    match config.network.as_deref() {
        None | Some("none") => firewall::option(engine),
        // Each engine's builder has another word for it.
        Some("bridge") if engine.is_podman() => Ok("--network=private".into()),
        Some("bridge") => Ok("--network=default".into()),
        Some(network) => Ok(format!("--network={network}")),
    }
}

/// Podman's defaults may be above our hard limits, and then no container starts.
pub(super) fn ulimits() -> Vec<String> {
    let table = fs::read_to_string("/proc/self/limits").unwrap_or_default();
    let option = |(name, row, most): (&str, &str, u64)| {
        let line = table.lines().find_map(|line| line.strip_prefix(row))?;
        let limit = line.split_whitespace().nth(1)?.parse().unwrap_or(most).min(most);
        Some(format!("--ulimit={name}={limit}:{limit}"))
    };
    // Podman lowers its own limit on processes to this.
    let ids = fs::read_to_string("/proc/sys/kernel/pid_max").unwrap_or_default();
    let ids = ids.trim().parse().unwrap_or(1 << 15);
    let rows = [("nofile", "Max open files", MOST_FILES), ("nproc", "Max processes", ids)];
    rows.into_iter().filter_map(option).collect()
}

fn limits(engine: &Engine, config: &ContainerConfig, spec: &SandboxSpec) -> Result<Vec<String>> {
    let name = engine.name;
    let able = &engine.info;
    let mut options = Vec::new();
    let enforce = |able: bool, key: &str| {
        ensure_input!(
            able,
            "`{name}` cannot enforce `{key}` here. {CGROUP_ADVICE}, or set it to 0"
        );
        Ok(())
    };
    // Without it a task only gets more cores than it asks for.
    if let Some(cpus) = spec.cpus.filter(|_| able.cpus) {
        // Docker refuses more than the machine has.
        options.push(format!("--cpus={:.3}", cpus.min(able.cores)));
    }
    let is_waived = config.memory_mib == 0 && !able.memory;
    let mib = spec.memory_mib.unwrap_or(config.memory_mib).min(1 << 32);
    if mib > 0 && !is_waived {
        enforce(able.memory, "sandbox.container.memory_mib")?;
        let key = spec.memory_mib.map_or("sandbox.container.memory_mib", |_| "memory_mib");
        ensure_input!(mib >= LEAST_MIB, "`{key}` is {mib}, but a container needs {LEAST_MIB}");
        options.extend([format!("--memory={mib}m"), format!("--memory-swap={mib}m")]);
    }
    let key = "sandbox.container.processes";
    let count = config.processes.min(1 << 22);
    if count > 0 {
        enforce(able.processes, key)?;
        ensure_input!(
            count >= LEAST_PROCESSES,
            "`{key}` is {count}, but a container needs {LEAST_PROCESSES}"
        );
        options.push(format!("--pids-limit={count}"));
    } else if able.processes {
        options.push("--pids-limit=-1".into());
    }
    Ok(options)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One that can enforce no limit.
    fn engine(name: &'static str) -> Engine {
        Engine { name, runtime: None, init: Default::default(), info: Default::default() }
    }

    #[test]
    fn docker_gets_the_network_only_once_one_is_named() {
        let engine = engine("docker");
        let mut config = ContainerConfig { memory_mib: 0, processes: 0, ..Default::default() };
        let mut spec = SandboxSpec::default();
        assert!(options(&engine, &config, &spec).is_ok());
        spec.network = true;
        let refusals =
            [options(&engine, &config, &spec).err(), build_network(&engine, &config).err()];
        for refusal in refusals {
            assert!(refusal.unwrap().to_string().contains("`sandbox.container.network`"));
        }
        config.network = Some("bridge".into());
        assert!(options(&engine, &config, &spec).unwrap().contains(&"--network=bridge".into()));
        assert_eq!(build_network(&engine, &config).unwrap(), "--network=default");
    }

    #[test]
    fn a_limit_that_would_be_ignored_is_refused_by_name_until_it_is_waived() {
        let engine = engine("podman");
        let mut config = ContainerConfig::default();
        let mut spec = SandboxSpec::default();
        let refused = |config: &_, spec: &_, key: &str| {
            let error = options(&engine, config, spec).unwrap_err().to_string();
            assert!(error.contains(&format!("enforce `{key}`")), "{error}");
        };
        refused(&config, &spec, "sandbox.container.memory_mib");
        config.memory_mib = 0;
        refused(&config, &spec, "sandbox.container.processes");
        config.processes = 0;
        assert!(options(&engine, &config, &spec).is_ok());
        spec.memory_mib = Some(64);
        spec.cpus = Some(1.0);
        let waived = options(&engine, &config, &spec).unwrap().join(" ");
        assert!(!waived.contains("--memory") && !waived.contains("--cpus"), "{waived}");
        config.memory_mib = 2048;
        refused(&config, &spec, "sandbox.container.memory_mib");
    }
}

//! The isolation layers that this machine supports, found by probing each one at the start.

use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context as _, Result, anyhow};
use rlcore::{Guard, bad_input};

use super::LandlockConfig;
use super::fork_server::ForkServers;
use super::rules::{self, Rules};
use crate::sandbox::process::cgroup::Cgroups;
use crate::sandbox::process::child::{self, Confinement};
use crate::sandbox::process::filter;
use crate::sandbox::process::hierarchy::Version;
use crate::sandbox::process::namespaces::{Namespaces, Network};

const OPT_OUT: &str = "To run completions with no protection for this machine's files, network and \
    processes, set `sandbox.use = \"unconfined\"`";
pub(super) const NAMESPACE_ADVICE: &str = "Allow user namespaces (the sysctls `user.max_user_namespaces` and, \
    on Ubuntu, `kernel.apparmor_restrict_unprivileged_userns`), or run with CAP_SYS_ADMIN";
const CGROUP_ADVICE: &str = "Set `sandbox.landlock.cgroup_parent` to a memory cgroup that this \
    user may write to; on v2, one with no processes and with `memory` in its cgroup.subtree_control";

/// Landlock and seccomp, without which we do not run, and the optional layers or why they are off.
pub(super) struct IsolationLayers {
    pub(super) rules: Rules,
    filter: Vec<libc::sock_filter>,
    online_filter: Vec<libc::sock_filter>,
    flags: u64,
    pub(super) fork_servers: ForkServers,
    pub(super) namespaces: Result<Namespaces, String>,
    pub(super) cgroups: Result<Cgroups, String>,
}

impl IsolationLayers {
    pub(super) fn new(config: &LandlockConfig, temporary: &Path) -> Result<Self> {
        let refuse = |error| anyhow!("completions cannot be confined here: {error:#}. {OPT_OUT}");
        filter::check_architecture().and_then(|()| rules::check_kernel()).map_err(refuse)?;
        let off = |key| format!("switched off. Set `sandbox.landlock.{key} = true`");
        let mut layers = Self {
            rules: Rules::new(temporary)?,
            filter: filter::assemble(rules::scopes_signals(), false)?,
            online_filter: filter::assemble(rules::scopes_signals(), true)?,
            flags: child::filter_flags(),
            fork_servers: ForkServers::default(),
            namespaces: Err(off("namespaces")),
            cgroups: Err(off("cgroup")),
        };
        if config.namespaces {
            layers.namespaces =
                Namespaces::new().map_err(|error| format!("{error:#}. {NAMESPACE_ADVICE}"));
        }
        let ruleset = layers.rules.ruleset(&[], &[], None, false).context("Landlock");
        layers.confinement(&ruleset.map_err(refuse)?, &[], None).probe().map_err(refuse)?;
        if config.cgroup {
            let parent = config.cgroup_parent.as_deref();
            layers.cgroups =
                Cgroups::new(parent).map_err(|error| format!("{error:#}. {CGROUP_ADVICE}"));
            if let (Some(_), Err(reason)) = (parent, &layers.cgroups) {
                return Err(bad_input!("{reason}"));
            }
        }
        Ok(layers)
    }

    pub(super) fn confinement<'a>(
        &'a self,
        ruleset: &'a OwnedFd,
        own_files: &[CString],
        network: Option<&'a Network>,
    ) -> Confinement<'a> {
        let own_files = own_files.iter().map(|path| (path.clone(), None)).collect();
        let namespaces = self.namespaces.as_ref().ok();
        Confinement {
            ruleset,
            filter: if network.is_some() { &self.online_filter } else { &self.filter },
            network,
            flags: self.flags,
            namespaces,
            view: None,
            own_files,
            listener: None,
        }
    }
}

/// The guards of a sandbox, which is unconfined if it has no isolation layers.
pub(super) fn guards(layers: Option<&IsolationLayers>) -> Vec<Guard> {
    let guard = |name, state: Option<Result<String, &String>>| match state {
        Some(Ok(detail)) => Guard::new(name, true, detail),
        Some(Err(advice)) => Guard::new(name, false, advice),
        None => Guard::new(name, false, "set `sandbox.use = \"landlock\"`"),
    };
    let landlock = format!("ABI {}: only system folders and the workspace", rules::abi());
    let seccomp = "no network, no other processes, and a limit on its own".to_owned();
    let namespaces = |namespaces: &Namespaces| {
        let inside = if namespaces.in_user_namespace() { ", in a user namespace" } else { "" };
        format!("network, IPC and UTS{inside}")
    };
    let cgroups = |Cgroups { parent_cgroup, .. }: &Cgroups| {
        let version = if parent_cgroup.version == Version::V1 { 1 } else { 2 };
        format!("v{version}: a hard cap on memory, in {}", parent_cgroup.path.display())
    };
    vec![
        guard("Landlock", layers.map(|_| Ok(landlock))),
        guard("seccomp", layers.map(|_| Ok(seccomp))),
        Guard::new("resource limits", true, "CPU time, memory, output, file size and open files"),
        guard("namespaces", layers.map(|layers| layers.namespaces.as_ref().map(namespaces))),
        guard("cgroup", layers.map(|layers| layers.cgroups.as_ref().map(cgroups))),
    ]
}

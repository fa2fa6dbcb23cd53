//! A hard cap on memory, for what measuring misses: growth between two measurements, and memory
//! that is resident in no process.
//!
//! Making a cgroup is slow, and a removed one lingers in the kernel, so each is used again.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context as _, Result};
use rlcore::Limits;

use super::hierarchy::{self, ParentCgroup, Version, write};
use super::vfork::{self, CgroupHandle, os_result};
use crate::sync::lock;

/// Room for the kernel's own memory, so that the cap binds only a program that broke its limit.
const MARGIN_MIB: u64 = 64;
/// Far more than any machine has, and few enough bytes for the kernel to read.
const MAX_CAP_MIB: u64 = 1 << 40;

pub(crate) struct Cgroups {
    idle: Mutex<Vec<Cgroup>>,
    made: AtomicU64,
    pub(crate) parent_cgroup: ParentCgroup,
}

/// Holds one command at a time. Dropping it removes it.
pub(crate) struct Cgroup {
    path: PathBuf,
    version: Version,
    cap_mib: u64,
    /// Kills for want of memory so far, and on v2 the times that the cap ran out.
    kills: u64,
    overruns: u64,
    /// v1 counts no overruns. It signals a cgroup when its cap or one above it runs out, so we
    /// listen to this one and to its parent, and take the difference.
    oom_events: Option<[File; 2]>,
}

/// Why the kernel killed one of a command's processes.
pub(crate) enum OomCause {
    OwnCap,
    /// The machine ran out, or a cgroup above ours did.
    Elsewhere,
}

impl Cgroups {
    /// Fails unless a process can really be capped.
    #[allow(unsafe_code)]
    pub(crate) fn new(parent: Option<&Path>) -> Result<Self> {
        let parent_cgroup = ParentCgroup::new(parent)?;
        let cgroups = Self { idle: Mutex::default(), made: AtomicU64::new(0), parent_cgroup };
        let cgroup = cgroups.take(&Limits::default())?;
        // SAFETY: the body does nothing.
        unsafe { vfork::run(0, Some(&cgroup.cgroup_handle()?), &mut || Ok(())) }?;
        cgroups.give_back(cgroup)?;
        Ok(cgroups)
    }

    /// An empty cgroup, capped to suit `limits`.
    pub(crate) fn take(&self, limits: &Limits) -> Result<Cgroup> {
        let idle = lock(&self.idle).pop();
        // A cap cannot be lowered past what the kernel fails to reclaim.
        if let Some(mut cgroup) = idle
            && cgroup.cap(limits).is_ok()
        {
            return Ok(cgroup);
        }
        let mut cgroup =
            Cgroup::new(&self.parent_cgroup, self.made.fetch_add(1, Ordering::Relaxed))?;
        cgroup.cap(limits)?;
        Ok(cgroup)
    }

    /// Takes back a cgroup whose command has ended, and says whether the kernel killed any of it.
    pub(crate) fn give_back(&self, mut cgroup: Cgroup) -> Result<Option<OomCause>> {
        let oom_cause = cgroup.oom_cause()?;
        lock(&self.idle).push(cgroup);
        Ok(oom_cause)
    }
}

impl Cgroup {
    pub(crate) fn cgroup_handle(&self) -> Result<CgroupHandle> {
        let cgroup_handle = match self.version {
            Version::V1 => {
                File::options().write(true).open(self.path.join("tasks")).map(CgroupHandle::Tasks)
            }
            Version::V2 => File::open(&self.path).map(CgroupHandle::Folder),
        };
        cgroup_handle.with_context(|| format!("cannot open the cgroup {}", self.path.display()))
    }

    fn new(parent_cgroup: &ParentCgroup, number: u64) -> Result<Self> {
        let (path, version) = (parent_cgroup.path.join(number.to_string()), parent_cgroup.version);
        fs::create_dir(&path)
            .with_context(|| format!("cannot make the cgroup {}", path.display()))?;
        let mut cgroup =
            Self { path, version, cap_mib: 0, kills: 0, overruns: 0, oom_events: None };
        // Swap would let a program pass the cap.
        match version {
            Version::V1 => {
                write(&cgroup.path, "memory.swappiness", "0")?;
                // A parent may have chosen to freeze in place of killing, and that is inherited.
                write(&cgroup.path, "memory.oom_control", "0")?;
                cgroup.oom_events =
                    Some([oom_eventfd(&cgroup.path)?, oom_eventfd(&parent_cgroup.path)?]);
            }
            Version::V2 if cgroup.path.join("memory.swap.max").exists() => {
                write(&cgroup.path, "memory.swap.max", "0")?;
            }
            Version::V2 => {}
        }
        Ok(cgroup)
    }

    fn cap(&mut self, limits: &Limits) -> Result<()> {
        // Files on tmpfs are memory. One of the command's own fits, and those that earlier commands
        // left are not held against it.
        let left_mib = count(&self.read("memory.stat")?, "shmem")? >> 20;
        let parts = [limits.memory_mib, limits.memory_mib / 4, limits.file_mib, left_mib];
        let cap_mib = parts.into_iter().fold(MARGIN_MIB, u64::saturating_add).min(MAX_CAP_MIB);
        if cap_mib != self.cap_mib {
            let file = match self.version {
                Version::V1 => "memory.limit_in_bytes",
                Version::V2 => "memory.max",
            };
            write(&self.path, file, &(cap_mib << 20).to_string())?;
            self.cap_mib = cap_mib;
        }
        Ok(())
    }

    fn oom_cause(&mut self) -> Result<Option<OomCause>> {
        let (events, overran) = if let Some([own, above]) = &self.oom_events {
            (self.read("memory.oom_control")?, events_since_read(own)? > events_since_read(above)?)
        } else {
            let events = self.read("memory.events")?;
            let before = std::mem::replace(&mut self.overruns, count(&events, "oom")?);
            (events, self.overruns > before)
        };
        let before = std::mem::replace(&mut self.kills, count(&events, "oom_kill")?);
        let cause = if overran { OomCause::OwnCap } else { OomCause::Elsewhere };
        Ok((self.kills > before).then_some(cause))
    }

    fn read(&self, file: &str) -> Result<String> {
        let path = self.path.join(file);
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // The parent tries again, and reports a failure.
        let _ = hierarchy::remove(&self.path);
    }
}

fn count(text: &str, name: &str) -> Result<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    value.and_then(|value| value.parse().ok()).with_context(|| format!("no `{name}` in a cgroup"))
}

/// A counter that the kernel raises when a v1 cgroup, or one above it, is out of memory.
#[allow(unsafe_code)]
fn oom_eventfd(cgroup: &Path) -> Result<File> {
    let flags = libc::EFD_CLOEXEC | libc::EFD_NONBLOCK;
    // SAFETY: no pointer is passed, and nothing else owns a descriptor that was just opened.
    let eventfd = unsafe { File::from_raw_fd(os_result(libc::eventfd(0, flags))?) };
    let subject = File::open(cgroup.join("memory.oom_control"))?;
    let request = format!("{} {}", eventfd.as_raw_fd(), subject.as_raw_fd());
    write(cgroup, "cgroup.event_control", &request)?;
    Ok(eventfd)
}

/// How many events the eventfd has counted since it was last read.
fn events_since_read(mut eventfd: &File) -> io::Result<u64> {
    let mut times = [0; 8];
    match eventfd.read_exact(&mut times) {
        Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error),
        _ => Ok(u64::from_ne_bytes(times)),
    }
}

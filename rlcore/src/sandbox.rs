//! Places where untrusted programs run.
//!
//! Every request and result here is plain data, so that a sandbox may be on another machine.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::Result;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{Executor, Status};

/// The `limits` table: what one run of a completion may use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// CPU time for one run, over all its processes. A program that waits is stopped after 1.5
    /// times this.
    pub seconds: f64,
    /// Resident memory of all its processes.
    pub memory_mib: u64,
    /// Output on stdout, and on stderr. A task gets at least four times the size of its expected
    /// output.
    pub output_kib: u64,
    /// Processes and threads.
    pub processes: u64,
    /// The size of each file written. A completion's files may together take four times this.
    pub file_mib: u64,
    /// CPU time for compiling one completion. Going over is a `compile_error`.
    pub compile_seconds: f64,
    /// Memory for compiling a completion.
    pub compile_memory_mib: u64,
}

/// What a workspace must offer. The default has the system's programs and no network.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SandboxSpec {
    /// Further files and folders that commands may read and run, such as a toolchain. One
    /// under `/proc/self` means that of each command's first process.
    pub readable: Vec<PathBuf>,
    /// Further folders that commands may change, such as a cache that is being filled.
    pub writable: Vec<PathBuf>,
    /// A container image to run in, in place of the host's system.
    pub image: Option<String>,
    /// An image to build and run in, in place of `image`.
    pub build: Option<Build>,
    /// Whether commands may use the network.
    pub network: bool,
    /// Addresses for hosts of that network, in place of their own.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub hosts: BTreeMap<String, IpAddr>,
    /// Whether commands without an image may reach public hosts from this machine, through the proxy
    /// that their variables then name. This is for installing packages, and no agent gets it.
    pub host_network: bool,
    /// The URLs of services that they may reach too, on this machine or its own network. With an
    /// image they must be on 127.0.0.1, and are reached even without `network`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<String>,
    /// Absolute paths, such as `/tests`, of folders that any user may change and that no other
    /// workspace sees. Each is empty, unless the image has it.
    pub folders: Vec<String>,
    /// The absolute path of the working folder, which is made if need be; the image's if unset.
    pub workdir: Option<String>,
    /// Variables for every command, over those of the image.
    pub env: BTreeMap<String, String>,
    /// How many cores' time its commands may take together.
    pub cpus: Option<f64>,
    /// The memory that its commands may take together, in place of [`Limits::memory_mib`].
    pub memory_mib: Option<u64>,
}

/// How to build an image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Build {
    /// A folder with a `Dockerfile` and the files that it copies.
    pub context: PathBuf,
    /// How long the build may take.
    pub seconds: f64,
}

/// A program to run in a workspace, which is its working folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Command {
    /// The program, then its arguments.
    pub argv: Vec<String>,
    /// Variables to set. None of the caller's own are passed on.
    pub env: BTreeMap<String, String>,
    /// All of its input.
    pub stdin: Vec<u8>,
    /// Whether its input cannot be opened again by name, as `/dev/stdin`. A compiler that reads
    /// its source there then cannot be made to include it.
    #[serde(default)]
    pub private_stdin: bool,
    /// Whether the program can also stay loaded and fork for each run, as the Python harness does
    /// for the `landlock` sandbox. That only saves time, so a sandbox may ignore it.
    #[serde(default)]
    pub forkable: bool,
    /// Whether it is a compiler or another build step. If the disk has no room for what its limits
    /// allow, that is a fault. Any other command is held to its share of the disk.
    #[serde(default)]
    pub is_build: bool,
    /// The name or number of the user that runs it; the image's if unset.
    #[serde(default)]
    pub user: Option<String>,
    /// Time on the clock, without queueing, in place of [`Limits::seconds`]. It may wait that long.
    #[serde(default)]
    pub clock_seconds: Option<f64>,
    /// What it and its descendants may use, together.
    pub limits: Limits,
}

/// How a [`Command`] ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The limit that it broke; otherwise `Ok` if it exited with 0, and `RuntimeError` if not.
    pub status: Status,
    /// `None` if it was killed.
    pub exit_code: Option<i32>,
    /// The signal that killed it.
    pub signal: Option<i32>,
    /// What it printed, up to the limit.
    pub stdout: Vec<u8>,
    /// What it printed on stderr, up to the limit.
    pub stderr: Vec<u8>,
    /// Time on the clock, without queueing.
    pub seconds: f64,
    /// CPU time, with that of its descendants.
    pub cpu_seconds: f64,
    /// Its peak resident memory.
    pub peak_mib: f64,
}

/// One of a sandbox's guards, and whether this machine has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Guard {
    /// Such as `seccomp`.
    pub name: String,
    /// Whether it is in force.
    pub active: bool,
    /// What it enforces, or else how to get it.
    pub detail: String,
}

/// Opens isolated workspaces; chosen with `sandbox.use`.
///
/// ```
/// use rlcore::{Sandbox, SandboxSpec, Workspace};
///
/// /// Keeps every task of another sandbox off the network.
/// struct Offline(Box<dyn Sandbox>);
///
/// #[async_trait::async_trait]
/// impl Sandbox for Offline {
///     async fn open(&self, spec: &SandboxSpec) -> anyhow::Result<Box<dyn Workspace>> {
///         rlcore::ensure_input!(!spec.network, "this run has no network");
///         self.0.open(spec).await
///     }
/// }
/// ```
#[async_trait]
pub trait Sandbox: Send + Sync {
    /// A fresh, empty workspace. A sandbox refuses a spec that it cannot enforce.
    async fn open(&self, spec: &SandboxSpec) -> Result<Box<dyn Workspace>>;

    /// Refuses, quickly and before training, a spec that it could never open.
    async fn check(&self, _spec: &SandboxSpec) -> Result<()> {
        Ok(())
    }

    /// Whether it is made for specs with an image. A task that can also do without one asks this.
    fn runs_images(&self) -> bool {
        true
    }

    /// What tests completions here in the language of `local`. A sandbox on another machine gives an
    /// executor that has them built and judged there, with that machine's toolchain.
    fn executor(&self, local: Box<dyn Executor>) -> Box<dyn Executor> {
        local
    }

    /// Its guards, for `temper doctor`.
    fn guards(&self) -> Vec<Guard> {
        Vec::new()
    }
}

/// A folder in a sandbox, and the right to run commands in it.
///
/// Paths are relative to the folder, with `/` between their parts, and never lead out of it.
#[async_trait]
pub trait Workspace: Send + Sync {
    /// Runs a command to its end. Whatever the command does is an [`Outcome`]: an error is a
    /// failure of ours. Dropping the future stops the command.
    async fn exec(&self, command: &Command) -> Result<Outcome>;

    /// Writes a file, and makes the folders above it.
    async fn put(&self, path: &str, contents: &[u8]) -> Result<()>;

    /// Writes a file that a command can run as `./PATH`.
    async fn put_program(&self, path: &str, contents: &[u8]) -> Result<()> {
        self.put(path, contents).await
    }

    /// Reads up to `max_bytes` of a file. `None` if there is no regular file at `path`.
    async fn get(&self, path: &str, max_bytes: u64) -> Result<Option<Vec<u8>>>;

    /// Ends every process that commands have left behind, and returns when none can run again. A
    /// sandbox that lets a process outlive its command must implement this. Those of an image's
    /// entry point stay, since tests may need them.
    async fn halt(&self) -> Result<()> {
        Ok(())
    }

    /// Removes the workspace. Dropping it does so too, but nothing waits for that.
    async fn close(self: Box<Self>) -> Result<()>;
}

impl Limits {
    /// The longest time that a setting or a task may ask for.
    #[doc(hidden)]
    pub const MAX_SECONDS: f64 = 86400.0;
    /// The most memory that a setting or a task may ask for.
    #[doc(hidden)]
    pub const MAX_MEMORY_MIB: u64 = 1 << 24;
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            seconds: 2.0,
            memory_mib: 512,
            output_kib: 1024,
            processes: 64,
            file_mib: 64,
            compile_seconds: 30.0,
            compile_memory_mib: 2048,
        }
    }
}

impl Command {
    /// A command with no input and no variables of its own.
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>, limits: &Limits) -> Self {
        Self {
            argv: argv.into_iter().map(Into::into).collect(),
            env: BTreeMap::new(),
            stdin: Vec::new(),
            private_stdin: false,
            forkable: false,
            is_build: false,
            user: None,
            clock_seconds: None,
            limits: limits.clone(),
        }
    }
}

impl Build {
    /// A build from its parts.
    pub fn new(context: impl Into<PathBuf>, seconds: f64) -> Self {
        Self { context: context.into(), seconds }
    }
}

impl Guard {
    /// A guard from its parts.
    pub fn new(name: &str, active: bool, detail: impl Into<String>) -> Self {
        Self { name: name.into(), active, detail: detail.into() }
    }
}

impl Outcome {
    /// The outcome of a command that printed and used nothing, until its fields say otherwise.
    pub fn new(status: Status) -> Self {
        Self {
            status,
            exit_code: None,
            signal: None,
            stdout: Vec::new(),
            stderr: Vec::new(),
            seconds: 0.0,
            cpu_seconds: 0.0,
            peak_mib: 0.0,
        }
    }
}

//! Turning a command into a running process.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::fs::{File, Permissions};
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::ptr;

use anyhow::{Context as _, Result, anyhow, ensure};
use rlcore::{Command, Limits, bad_input};

use super::child::{self, Confinement, ExecSetup};
use super::group::Group;
use super::namespaces::Namespaces;
use super::vfork::{self, CgroupHandle, os_result};
use super::view::View;
use super::workspace_user::WorkspaceUser;
use super::{capabilities, rlimits};

const PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// A running command. Dropping it kills the command.
pub(crate) struct Child {
    pub(crate) group: Group,
    /// Readable once the first process has ended. Old and emulated kernels have none.
    pub(crate) pidfd: Option<OwnedFd>,
    /// Where the kernel notifies us of the system calls that the filter, if any, does not decide.
    pub(crate) listener: Option<OwnedFd>,
    /// The reading ends of stdout and stderr, which do not block.
    pub(crate) output: [File; 2],
    /// Both ends of a pipe, each set to send the group SIGKILL when the other closes. So the
    /// kernel ends the command if we die, however we die.
    _kill_pipe: [OwnedFd; 2],
    /// Landlock knows a file by its inode, which `/proc` keeps only while the file is open.
    _own_files: Vec<OwnedFd>,
}

/// A command's streams and kill pipe, before it runs.
pub(crate) struct Streams {
    theirs: [OwnedFd; 3],
    output: [File; 2],
    kill_pipe: [OwnedFd; 2],
}

/// What a command is started with, as the C strings that an [`ExecSetup`] points to.
struct ExecStrings {
    program: CString,
    argv: Vec<CString>,
    env: Vec<CString>,
    folder: CString,
}

pub(crate) fn spawn(
    command: &Command,
    folder: &Path,
    confinement: Option<Confinement>,
    cgroup: Option<CgroupHandle>,
) -> Result<Child> {
    let view = confinement.as_ref().and_then(|confinement| confinement.view);
    let strings = ExecStrings::new(command, folder, view)?;
    let streams = Streams::new(command)?;
    // The descriptor table is shared so that the seccomp listener is opened in ours.
    let flags = if confinement.is_some() { libc::CLONE_FILES } else { 0 };
    let rlimits = rlimits::of(&command.limits, confinement.is_some());
    let mut setup = ExecSetup { confinement, rlimits, ..strings.setup(&streams, &command.limits) };
    // SAFETY: applying the setup makes only system calls, and its strings outlive this call.
    let group = unsafe { vfork::start(flags, cgroup.as_ref(), &mut || setup.apply()) }
        .map_err(|error| anyhow!("cannot run `{}` in the sandbox: {error:#}", command.argv[0]))?;
    let mut listener = None;
    let mut own_files = Vec::new();
    if let Some(confinement) = setup.confinement {
        listener = confinement.listener;
        ensure!(listener.is_some(), "the process was killed while it was being confined");
        own_files.extend(confinement.own_files.into_iter().filter_map(|(_, file)| file));
    }
    Ok(streams.attach(group, listener, own_files))
}

/// Starts a command that is confined only by its user.
pub(crate) fn spawn_as(command: &Command, folder: &Path, run_as: &WorkspaceUser) -> Result<Child> {
    let strings = ExecStrings::new(command, folder, None)?;
    // Only its owner can open a stream again by name, and gVisor cannot give a pipe away.
    let streams = Streams::with(command, || run_as.make(output_pipe))?;
    if !command.private_stdin {
        // gVisor lets anyone open another's descriptors, so the file's own mode must decide.
        let stdin = &streams.theirs[0];
        File::from(stdin.try_clone()?).set_permissions(Permissions::from_mode(0o400))?;
        fchown(stdin, Some(run_as.uid), None)?;
    }
    let run_as = Some((run_as, command.limits.processes));
    let mut setup = ExecSetup { run_as, ..strings.setup(&streams, &command.limits) };
    // SAFETY: applying the setup makes only system calls, and its strings outlive this call.
    let group = unsafe { vfork::start(0, None, &mut || setup.apply()) }
        .with_context(|| format!("cannot run `{}` in the pod", command.argv[0]))?;
    Ok(streams.attach(group, None, Vec::new()))
}

/// Whether [`spawn_as`] failed because the program is missing, or is no program.
pub(crate) fn is_unrunnable(error: &anyhow::Error) -> bool {
    let errno = error.downcast_ref().and_then(io::Error::raw_os_error);
    matches!(errno, Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP | libc::EACCES | libc::ENOEXEC))
}

/// Starts a fork server, with all that its forks have in common: the namespaces, no privileges, and
/// the size of their stack.
pub(crate) fn server(
    command: &Command,
    namespaces: Option<&Namespaces>,
    socket: OwnedFd,
) -> Result<Child> {
    let mut idle = Command::new(&command.argv, &command.limits);
    idle.env.clone_from(&command.env);
    idle.limits.seconds = f64::MAX;
    idle.limits.memory_mib = u64::MAX;
    idle.limits.file_mib = u64::MAX;
    let strings = ExecStrings::new(&idle, "/".as_ref(), None)?;
    let mut streams = Streams::new(&idle)?;
    streams.theirs[1] = socket.try_clone()?;
    streams.theirs[2] = socket;
    let mut setup = strings.setup(&streams, &idle.limits);
    // SAFETY: joining and applying make only system calls, and the strings outlive this call.
    let group = unsafe {
        vfork::start(0, None, &mut || {
            namespaces.map_or(Ok(()), |namespaces| namespaces.join())?;
            capabilities::drop_privileges().and_then(|()| setup.apply())
        })
    }?;
    Ok(streams.attach(group, None, Vec::new()))
}

impl Streams {
    pub(crate) fn new(command: &Command) -> Result<Self> {
        Self::with(command, output_pipe)
    }

    fn with(command: &Command, pipe: impl Fn() -> io::Result<(File, OwnedFd)>) -> Result<Self> {
        let stdin = input_file(command).context("cannot store the program's input")?;
        let ((stdout, their_stdout), (stderr, their_stderr)) = (pipe()?, pipe()?);
        let kill_pipe = io::pipe().map(|(read, write)| [read.into(), write.into()])?;
        Ok(Self {
            theirs: [stdin.into(), their_stdout, their_stderr],
            output: [stdout, stderr],
            kill_pipe,
        })
    }

    /// The command's stdin, stdout and stderr.
    pub(crate) fn theirs(&self) -> [RawFd; 3] {
        self.theirs.each_ref().map(AsRawFd::as_raw_fd)
    }

    /// Arms the kill pipe for a group that did not arm it itself.
    pub(crate) fn arm(&self, group: &Group) -> io::Result<()> {
        let armed = child::arm(self.kill_pipe.each_ref().map(AsRawFd::as_raw_fd), group.id());
        armed.map_err(|(_, errno)| io::Error::from_raw_os_error(errno))
    }

    pub(crate) fn attach(
        self,
        group: Group,
        listener: Option<OwnedFd>,
        own_files: Vec<OwnedFd>,
    ) -> Child {
        let pidfd = group.pidfd();
        let output = self.output;
        Child { group, pidfd, listener, output, _kill_pipe: self.kill_pipe, _own_files: own_files }
    }
}

impl ExecStrings {
    fn new(command: &Command, folder: &Path, view: Option<&View>) -> Result<Self> {
        let name = command.argv.first().ok_or_else(|| bad_input!("the command is empty"))?;
        crate::sandbox::spec::check_env(&command.env)?;
        let home = folder.to_string_lossy();
        let mut env = BTreeMap::from([("PATH", PATH), ("HOME", &*home), ("TMPDIR", &*home)]);
        env.extend(view.iter().flat_map(|view| view.layout.env()));
        env.extend(command.env.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        Ok(Self {
            program: CString::new(find(name, env["PATH"], view)?.as_os_str().as_bytes())?,
            argv: c_strings(command.argv.iter().cloned())?,
            env: c_strings(env.iter().map(|(name, value)| format!("{name}={value}")))?,
            folder: CString::new(folder.as_os_str().as_bytes())?,
        })
    }

    fn setup(&self, streams: &Streams, limits: &Limits) -> ExecSetup<'_> {
        ExecSetup {
            program: &self.program,
            argv: pointers(&self.argv),
            env: pointers(&self.env),
            folder: &self.folder,
            stdio: streams.theirs(),
            kill_pipe: streams.kill_pipe.each_ref().map(AsRawFd::as_raw_fd),
            rlimits: rlimits::of(limits, false),
            confinement: None,
            run_as: None,
        }
    }
}

fn find(name: &str, path: &str, view: Option<&View>) -> Result<PathBuf> {
    if name.contains('/') {
        return Ok(name.into());
    }
    let is_file = |path: &PathBuf| view.map_or_else(|| path.is_file(), |view| view.has_file(path));
    let found = path.split(':').map(|folder| Path::new(folder).join(name)).find(is_file);
    let found = found.ok_or(io::Error::from_raw_os_error(libc::ENOENT));
    found.with_context(|| format!("there is no program `{name}` in {path}"))
}

fn c_strings(strings: impl Iterator<Item = String>) -> Result<Vec<CString>> {
    let converted = strings.map(CString::new).collect::<Result<_, _>>();
    converted.map_err(|_| bad_input!("a command's arguments and variables cannot hold a NUL"))
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}

/// A file and not a pipe, as on contest judges: programs ask for its size, and map it.
fn input_file(command: &Command) -> io::Result<File> {
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the name is a C string.
    let fd = os_result(unsafe { libc::memfd_create(c"stdin".as_ptr(), flags) })?;
    // SAFETY: it was just opened, and nothing else owns it.
    let mut file = unsafe { File::from_raw_fd(fd) };
    file.write_all(&command.stdin)?;
    if command.private_stdin {
        // This binds root too, who has no capabilities in the sandbox.
        file.set_permissions(Permissions::from_mode(0o000))?;
    }
    file.rewind()?;
    // SAFETY: no pointer is passed.
    os_result(unsafe { libc::fcntl(fd, libc::F_ADD_SEALS, libc::F_SEAL_GROW) })?;
    Ok(file)
}

fn output_pipe() -> io::Result<(File, OwnedFd)> {
    let (read, write) = io::pipe()?;
    let read = File::from(OwnedFd::from(read));
    // Otherwise a program could open `/dev/stdout` for reading, and take back what was written.
    match read.set_permissions(Permissions::from_mode(0o200)) {
        // gVisor's pipes have a fixed mode.
        Err(error) if error.raw_os_error() == Some(libc::EPERM) => {}
        changed => changed?,
    }
    // SAFETY: no pointer is passed.
    os_result(unsafe { libc::fcntl(read.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) })?;
    Ok((read, write.into()))
}

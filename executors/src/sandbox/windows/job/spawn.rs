//! Starting a command, which runs no instruction until it is seen to be confined.

use std::io;
use std::marker::PhantomData;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::path::Path;
use std::ptr::{null, null_mut};

use anyhow::{Context as _, Result, ensure};
use rlcore::Command;
use windows_sys::Win32::Foundation::{FALSE, HANDLE, TRUE};
use windows_sys::Win32::Security::Authorization::{
    ConvertStringSecurityDescriptorToSecurityDescriptorW as parse_descriptor, SDDL_REVISION_1,
};
use windows_sys::Win32::Security::{
    GetTokenInformation, SECURITY_ATTRIBUTES, SECURITY_CAPABILITIES, TOKEN_QUERY,
    TokenIsAppContainer,
};
use windows_sys::Win32::System::JobObjects::IsProcessInJob;
use windows_sys::Win32::System::Threading::*;

use super::container::Container;
use super::folder::Folder;
use super::line::Line;
use super::object::Job;
use super::pipes::{self, Capture};
use super::win32::{Local, owned, succeeded, wide};

/// Without a console of its own, a program's children would each open a window.
const FLAGS: u32 =
    CREATE_SUSPENDED | CREATE_NO_WINDOW | CREATE_UNICODE_ENVIRONMENT | EXTENDED_STARTUPINFO_PRESENT;

pub(super) struct Child {
    pub(super) job: Job,
    /// The first process.
    pub(super) process: OwnedHandle,
    pub(super) output: [Capture; 2],
}

/// A `PROC_THREAD_ATTRIBUTE_LIST`, which borrows its values.
struct Attributes<'a>(Vec<usize>, PhantomData<&'a ()>);

pub(super) fn spawn(
    command: &Command,
    folder: &Folder,
    container: Option<&Container>,
) -> Result<Child> {
    let mut line = Line::new(command, folder.path(), container.is_some())?;
    let job = Job::new(&command.limits)?;
    let stdin = pipes::input(folder, &command.stdin).context("cannot store a program's input")?;
    let (out, stdout) = Capture::new(&command.limits)?;
    let (err, stderr) = Capture::new(&command.limits)?;
    let handles = [&stdin, &stdout, &stderr].map(AsRawHandle::as_raw_handle);
    let created = match container {
        Some(container) => container.with_identity(|identity| {
            create(&mut line, folder.path(), &job, handles, Some(identity))
        }),
        None => create(&mut line, folder.path(), &job, handles, None),
    };
    let (process, thread) = created.with_context(|| format!("cannot run `{}`", command.argv[0]))?;
    if let Err(error) = check(&process, &job, container.is_some()) {
        // SAFETY: the process is open. It may not be in the job, which would have ended it.
        unsafe { TerminateProcess(process.as_raw_handle(), 1) };
        return Err(error);
    }
    // SAFETY: the thread is open.
    succeeded((unsafe { ResumeThread(thread.as_raw_handle()) } != u32::MAX).into())?;
    Ok(Child { job, process, output: [out, err] })
}

/// Makes a suspended process, and returns it with its thread. It is born in the job, so there is
/// no moment at which our death would leave it behind.
fn create(
    line: &mut Line,
    work: &Path,
    job: &Job,
    handles: [HANDLE; 3],
    identity: Option<&SECURITY_CAPABILITIES>,
) -> io::Result<(OwnedHandle, OwnedHandle)> {
    let jobs = [job.raw()];
    let mut attributes = Attributes::new(3)?;
    attributes.set(PROC_THREAD_ATTRIBUTE_JOB_LIST, &jobs)?;
    attributes.set(PROC_THREAD_ATTRIBUTE_HANDLE_LIST, &handles)?;
    if let Some(identity) = identity {
        attributes.set(PROC_THREAD_ATTRIBUTE_SECURITY_CAPABILITIES, identity)?;
    }
    let mut startup = STARTUPINFOEXW { lpAttributeList: attributes.raw(), ..Default::default() };
    let info = &mut startup.StartupInfo;
    info.cb = size_of::<STARTUPINFOEXW>() as u32;
    info.dwFlags = STARTF_USESTDHANDLES | STARTF_FORCEOFFFEEDBACK;
    [info.hStdInput, info.hStdOutput, info.hStdError] = handles;
    let process = sealed(PROCESS_SYNCHRONIZE | PROCESS_QUERY_LIMITED_INFORMATION)?;
    let thread = sealed(THREAD_SYNCHRONIZE | THREAD_QUERY_LIMITED_INFORMATION)?;
    let security = |descriptor: &Local| SECURITY_ATTRIBUTES {
        nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
        lpSecurityDescriptor: descriptor.0,
        bInheritHandle: FALSE,
    };
    let mut created = PROCESS_INFORMATION::default();
    // SAFETY: the strings end with a NUL and the block with two, the arguments may be written to,
    // all that is pointed to outlives the call, and the two handles that it gives are ours.
    unsafe {
        succeeded(CreateProcessW(
            line.program.as_ptr(),
            line.arguments.as_mut_ptr(),
            &security(&process),
            &security(&thread),
            TRUE,
            FLAGS,
            line.variables.as_ptr().cast(),
            wide(work).as_ptr(),
            (&raw const startup).cast(),
            &mut created,
        ))?;
        Ok((owned(created.hProcess)?, owned(created.hThread)?))
    }
}

/// A descriptor that gives users and containers only `rights`, and the owner no say in that. The
/// first process may hold tests, so its children must not read it or set its exit code.
fn sealed(rights: u32) -> io::Result<Local> {
    let others = ["WD", "S-1-15-2-1", "S-1-3-4"].map(|sid| format!("(A;;{rights:#x};;;{sid})"));
    let text = wide(format!("D:P(A;;GA;;;SY){}", others.concat()));
    let mut made = Local::null();
    // SAFETY: the text ends with a NUL, and the result is ours to free.
    succeeded(unsafe {
        parse_descriptor(text.as_ptr(), SDDL_REVISION_1, &mut made.0, null_mut())
    })?;
    Ok(made)
}

/// A system may accept an attribute and ignore it.
fn check(process: &OwnedHandle, job: &Job, contained: bool) -> Result<()> {
    let (process, mut inside) = (process.as_raw_handle(), FALSE);
    // SAFETY: both handles are open.
    succeeded(unsafe { IsProcessInJob(process, job.raw(), &mut inside) })?;
    ensure!(inside != FALSE, "a program started outside its job. Use Windows 10 or later");
    if contained {
        let (mut token, mut found, mut size) = (null_mut(), 0_u32, 0);
        // SAFETY: the token is a new handle, and this class of information is one 32-bit number.
        unsafe {
            succeeded(OpenProcessToken(process, TOKEN_QUERY, &mut token))?;
            let (token, found) = (owned(token)?, (&raw mut found).cast());
            let token = token.as_raw_handle();
            succeeded(GetTokenInformation(token, TokenIsAppContainer, found, 4, &mut size))?;
        }
        ensure!(found != 0, "a program started outside its AppContainer. Use Windows 10 or later");
    }
    Ok(())
}

impl<'a> Attributes<'a> {
    fn new(count: u32) -> io::Result<Self> {
        let mut bytes = 0;
        // SAFETY: with no list, the call only gives the size of one.
        unsafe { InitializeProcThreadAttributeList(null_mut(), count, 0, &mut bytes) };
        let mut words = vec![0_usize; bytes.div_ceil(size_of::<usize>())];
        let list = words.as_mut_ptr().cast();
        // SAFETY: the buffer has that size, and a pointer's alignment.
        succeeded(unsafe { InitializeProcThreadAttributeList(list, count, 0, &mut bytes) })?;
        Ok(Self(words, PhantomData))
    }

    fn set<T>(&mut self, attribute: u32, value: &'a T) -> io::Result<()> {
        let (list, value, size) = (self.raw(), std::ptr::from_ref(value).cast(), size_of::<T>());
        // SAFETY: the list is initialised, and the value has `size` bytes and outlives it.
        succeeded(unsafe {
            UpdateProcThreadAttribute(list, 0, attribute as usize, value, size, null_mut(), null())
        })
    }

    fn raw(&mut self) -> LPPROC_THREAD_ATTRIBUTE_LIST {
        self.0.as_mut_ptr().cast()
    }
}

impl Drop for Attributes<'_> {
    fn drop(&mut self) {
        // SAFETY: the list is initialised, and nothing uses it after this.
        unsafe { DeleteProcThreadAttributeList(self.raw()) };
    }
}

//! The job object that holds all of a command's processes.

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use rlcore::Limits;
use windows_sys::Win32::Foundation::{ERROR_MORE_DATA, HANDLE, INVALID_HANDLE_VALUE};
use windows_sys::Win32::System::IO::{CreateIoCompletionPort, GetQueuedCompletionStatus};
use windows_sys::Win32::System::JobObjects::*;
use windows_sys::Win32::System::SystemServices::JOB_OBJECT_MSG_JOB_MEMORY_LIMIT;

use super::win32::{owned, succeeded};

/// Job times are in units of 100 ns.
const TICKS_PER_SECOND: f64 = 1e7;
/// How long killed processes may take to go.
const LONGEST_EXIT: Duration = Duration::from_secs(30);
/// Processes past this many are limited and killed with the rest, but not measured.
const MOST_LISTED: usize = 1024;

/// Neither flag that lets a process break away is among these.
const LIMITS: u32 = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
    | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
    | JOB_OBJECT_LIMIT_ACTIVE_PROCESS
    | JOB_OBJECT_LIMIT_JOB_MEMORY
    | JOB_OBJECT_LIMIT_JOB_TIME;

/// Listed, since `JOB_OBJECT_UILIMIT_ALL` has a bit that older versions refuse.
const UI_LIMITS: u32 = JOB_OBJECT_UILIMIT_DESKTOP
    | JOB_OBJECT_UILIMIT_DISPLAYSETTINGS
    | JOB_OBJECT_UILIMIT_EXITWINDOWS
    | JOB_OBJECT_UILIMIT_GLOBALATOMS
    | JOB_OBJECT_UILIMIT_HANDLES
    | JOB_OBJECT_UILIMIT_READCLIPBOARD
    | JOB_OBJECT_UILIMIT_SYSTEMPARAMETERS
    | JOB_OBJECT_UILIMIT_WRITECLIPBOARD;

/// Ours is the only handle to it, so Windows kills its processes however we end.
pub(super) struct Job {
    handle: OwnedHandle,
    /// Where Windows says what happened in the job.
    port: OwnedHandle,
}

/// `JOBOBJECT_BASIC_PROCESS_ID_LIST`, with room for the list.
#[repr(C)]
struct Ids {
    assigned: u32,
    listed: u32,
    ids: [usize; MOST_LISTED],
}

impl Job {
    pub(super) fn new(limits: &Limits) -> Result<Self> {
        let make = || -> io::Result<Self> {
            // SAFETY: nulls ask for the defaults, and the handle is new.
            let handle = unsafe { owned(CreateJobObjectW(null(), null())) }?;
            // SAFETY: these arguments ask for a new port, tied to no file.
            let port =
                unsafe { owned(CreateIoCompletionPort(INVALID_HANDLE_VALUE, null_mut(), 0, 1)) }?;
            let job = Self { handle, port };
            job.set(JobObjectExtendedLimitInformation, &extended(limits))?;
            let ui = JOBOBJECT_BASIC_UI_RESTRICTIONS { UIRestrictionsClass: UI_LIMITS };
            job.set(JobObjectBasicUIRestrictions, &ui)?;
            let port = JOBOBJECT_ASSOCIATE_COMPLETION_PORT {
                CompletionKey: null_mut(),
                CompletionPort: job.port.as_raw_handle(),
            };
            job.set(JobObjectAssociateCompletionPortInformation, &port)?;
            Ok(job)
        };
        make().context("cannot make a job object")
    }

    pub(super) fn raw(&self) -> HANDLE {
        self.handle.as_raw_handle()
    }

    /// Reads the limits back, since Wine accepts them and keeps none.
    pub(super) fn check_limits(&self) -> Result<()> {
        let mut kept = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        self.query(JobObjectExtendedLimitInformation, &mut kept)?;
        ensure!(
            kept.BasicLimitInformation.LimitFlags & LIMITS == LIMITS,
            "this system's job objects keep no limits"
        );
        Ok(())
    }

    /// User and kernel time of every process that is or was in the job.
    pub(super) fn cpu_seconds(&self) -> io::Result<f64> {
        let account = self.account()?;
        Ok((account.TotalUserTime + account.TotalKernelTime) as f64 / TICKS_PER_SECOND)
    }

    pub(super) fn process_ids(&self) -> io::Result<Vec<usize>> {
        let mut list = Ids { assigned: 0, listed: 0, ids: [0; MOST_LISTED] };
        match self.query(JobObjectBasicProcessIdList, &mut list) {
            Err(error) if error.raw_os_error() != Some(ERROR_MORE_DATA as i32) => Err(error),
            _ => Ok(list.ids.into_iter().take(list.listed as usize).collect()),
        }
    }

    /// Whether Windows has refused the job memory since the last call.
    pub(super) fn was_refused_memory(&self) -> bool {
        let (mut refused, port) = (false, self.port.as_raw_handle());
        let (mut message, mut key, mut detail) = (0, 0, null_mut());
        // SAFETY: the port is open, and the three results are ours to fill.
        while unsafe { GetQueuedCompletionStatus(port, &mut message, &mut key, &mut detail, 0) }
            != 0
        {
            refused |= message == JOB_OBJECT_MSG_JOB_MEMORY_LIMIT;
        }
        refused
    }

    /// Kills every process, and waits until they are gone.
    pub(super) fn end(&self) -> Result<()> {
        let started = Instant::now();
        while self.account()?.ActiveProcesses > 0 {
            ensure!(started.elapsed() < LONGEST_EXIT, "Windows did not end a program's processes");
            // SAFETY: the job is open.
            succeeded(unsafe { TerminateJobObject(self.raw(), 1) })?;
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    fn account(&self) -> io::Result<JOBOBJECT_BASIC_ACCOUNTING_INFORMATION> {
        let mut account = JOBOBJECT_BASIC_ACCOUNTING_INFORMATION::default();
        self.query(JobObjectBasicAccountingInformation, &mut account).map(|()| account)
    }

    fn set<T>(&self, class: JOBOBJECTINFOCLASS, value: &T) -> io::Result<()> {
        let (value, size) = (std::ptr::from_ref(value).cast(), size_of::<T>() as u32);
        // SAFETY: the job is open, and the value has `size` bytes.
        succeeded(unsafe { SetInformationJobObject(self.raw(), class, value, size) })
    }

    fn query<T>(&self, class: JOBOBJECTINFOCLASS, value: &mut T) -> io::Result<()> {
        let (value, size) = (std::ptr::from_mut(value).cast(), size_of::<T>() as u32);
        // SAFETY: the job is open, and each `T` in this file is `size` bytes of plain numbers.
        succeeded(unsafe { QueryInformationJobObject(self.raw(), class, value, size, null_mut()) })
    }
}

impl Drop for Job {
    /// Closing the handle would not wait, and a folder cannot be removed while a process is in it.
    fn drop(&mut self) {
        if let Err(error) = self.end() {
            tracing::warn!("{error:#}");
        }
    }
}

fn extended(limits: &Limits) -> JOBOBJECT_EXTENDED_LIMIT_INFORMATION {
    let basic = JOBOBJECT_BASIC_LIMIT_INFORMATION {
        LimitFlags: LIMITS,
        // Windows counts only user time, and seldom. It is for when the supervisor cannot run.
        PerJobUserTimeLimit: ((limits.seconds.min(1e9) + 1.0) * TICKS_PER_SECOND) as i64,
        // The hidden console has a process in the job.
        ActiveProcessLimit: limits.processes.saturating_add(1).min(i32::MAX as u64) as u32,
        ..JOBOBJECT_BASIC_LIMIT_INFORMATION::default()
    };
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION {
        BasicLimitInformation: basic,
        JobMemoryLimit: limits.memory_mib.saturating_mul(1 << 20).min(isize::MAX as u64) as usize,
        ..JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default()
    }
}

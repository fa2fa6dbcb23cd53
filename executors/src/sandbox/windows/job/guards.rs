//! Finding out which guards this machine has, by trying them.

use std::io;
use std::ptr::null;

use anyhow::{Context as _, Result, ensure};
use rlcore::{Guard, Limits};
use windows_sys::Win32::System::Services::{
    CloseServiceHandle, OpenSCManagerW, OpenServiceW, QueryServiceStatus, SC_HANDLE,
    SC_MANAGER_CONNECT, SERVICE_QUERY_STATUS, SERVICE_RUNNING, SERVICE_STATUS,
};
use windows_sys::core::w;

use super::container::Container;
use super::folder::Folder;
use super::object::Job;
use super::win32::succeeded;
use crate::sandbox::windows::REQUIRED;

const NEWER: &str = "It needs Windows 10 or later, and not Wine";

struct Service(SC_HANDLE);

pub(super) fn probe() -> Vec<Guard> {
    let [appcontainer, firewall, job_limits] = REQUIRED;
    let job = || Job::new(&Limits::default());
    let container = Folder::new().and_then(|folder| Container::new(&folder, &[]).map(drop));
    let network = check_firewall(container.is_ok());
    vec![
        guard("job", job().map(drop), "a program's processes end with it, and with Temper", NEWER),
        guard(
            job_limits,
            job().and_then(|job| job.check_limits()),
            "limits on CPU time, committed memory and processes; no clipboard or others' windows",
            NEWER,
        ),
        guard(
            appcontainer,
            container,
            "no privileges, and no access to the user's files or to other processes",
            "It needs Windows 10 or later, and a user whose profile is loaded",
        ),
        guard(firewall, network, "no network", "It needs `appcontainer` and the service `mpssvc`"),
        Guard::new("file_size", false, "Windows cannot limit it. Set TMP to a volume with a quota"),
    ]
}

fn guard(name: &str, tried: Result<()>, enforces: &str, advice: &str) -> Guard {
    match tried {
        Ok(()) => Guard::new(name, true, enforces),
        Err(error) => Guard::new(name, false, format!("{error:#}. {advice}")),
    }
}

/// It is the firewall's service that keeps AppContainers off the network.
fn check_firewall(contained: bool) -> Result<()> {
    ensure!(contained, "only an AppContainer can be kept off the network");
    let state = firewall_state().context("cannot ask about Windows Firewall")?;
    ensure!(state == SERVICE_RUNNING, "Windows Firewall is not running");
    Ok(())
}

fn firewall_state() -> io::Result<u32> {
    // SAFETY: nulls name this machine and its active database.
    let manager = Service::new(unsafe { OpenSCManagerW(null(), null(), SC_MANAGER_CONNECT) })?;
    // SAFETY: the manager is open, and the name ends with a NUL.
    let service =
        Service::new(unsafe { OpenServiceW(manager.0, w!("mpssvc"), SERVICE_QUERY_STATUS) })?;
    let mut status = SERVICE_STATUS::default();
    // SAFETY: the service is open, and the status is ours to fill.
    succeeded(unsafe { QueryServiceStatus(service.0, &mut status) })?;
    Ok(status.dwCurrentState)
}

impl Service {
    fn new(handle: SC_HANDLE) -> io::Result<Self> {
        succeeded((!handle.is_null()).into()).map(|()| Self(handle))
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        // SAFETY: it is open, and nothing uses it after this.
        unsafe { CloseServiceHandle(self.0) };
    }
}

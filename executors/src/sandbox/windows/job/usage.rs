//! What a job's processes are doing, which the job itself does not record.
//!
//! It is read from the system's list of processes, which a program cannot close to us as it can
//! its own handle.

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};

use windows_sys::Wdk::System::SystemInformation::{
    NtQuerySystemInformation, SystemProcessInformation,
};
use windows_sys::Win32::Foundation::STATUS_INFO_LENGTH_MISMATCH;
use windows_sys::Win32::System::ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::WindowsProgramming::{
    SYSTEM_PROCESS_INFORMATION as Process, SYSTEM_THREAD_INFORMATION as Thread,
};

use super::win32::nt_succeeded;
use crate::sandbox::meter::Usage;

/// The states of a thread that has a core or waits for one: ready, running, standby, in transition
/// and deferred.
const RUNNABLE: [u32; 5] = [1, 2, 3, 6, 7];

/// The system's list, in a buffer that is kept between measurements.
#[derive(Default)]
pub(super) struct Census(Vec<u64>);

/// A process's peak, which outlasts it. 0 if the system has not kept it.
pub(super) fn peak_bytes(process: &OwnedHandle) -> u64 {
    let mut counters = PROCESS_MEMORY_COUNTERS::default();
    let size = size_of_val(&counters) as u32;
    // SAFETY: the process is open, and the counters have `size` bytes.
    unsafe { K32GetProcessMemoryInfo(process.as_raw_handle(), &mut counters, size) };
    counters.PeakWorkingSetSize as u64
}

impl Census {
    pub(super) fn measure(&mut self, ids: &[usize]) -> io::Result<Usage> {
        self.refresh()?;
        let (mut usage, mut total, mut offset) = (Usage::default(), 0, 0);
        while let Some(process) = self.record::<Process>(offset) {
            if ids.contains(&process.UniqueProcessId.addr()) {
                total += process.WorkingSetSize as u64;
                let peak = process.PeakWorkingSetSize as u64;
                // No two processes share their memory here, so a total counts at once.
                usage.peak_kib = usage.peak_kib.max(peak.max(total) >> 10);
                let first = offset + size_of::<Process>();
                usage.busy |= (0..process.NumberOfThreads as usize)
                    .filter_map(|index| self.record::<Thread>(first + index * size_of::<Thread>()))
                    .any(|thread| RUNNABLE.contains(&thread.ThreadState));
            }
            if process.NextEntryOffset == 0 {
                break;
            }
            offset += process.NextEntryOffset as usize;
        }
        Ok(usage)
    }

    fn refresh(&mut self) -> io::Result<()> {
        loop {
            let (size, mut needed) = (size_of_val(&*self.0), 0);
            let buffer = self.0.as_mut_ptr().cast();
            // SAFETY: the buffer has `size` bytes, and the alignment of the records.
            let status = unsafe {
                NtQuerySystemInformation(SystemProcessInformation, buffer, size as u32, &mut needed)
            };
            if status != STATUS_INFO_LENGTH_MISMATCH {
                return nt_succeeded(status);
            }
            // The list may grow before the next try.
            self.0.resize((size.max(needed as usize) + (1 << 16)) / size_of::<u64>(), 0);
        }
    }

    fn record<T: Copy>(&self, offset: usize) -> Option<T> {
        let inside = offset + size_of::<T>() <= size_of_val(&*self.0);
        // SAFETY: it lies inside the buffer, and both kinds of record are valid with any bits.
        inside.then(|| unsafe { self.0.as_ptr().byte_add(offset).cast::<T>().read_unaligned() })
    }
}

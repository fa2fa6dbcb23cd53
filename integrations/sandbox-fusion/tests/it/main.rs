//! The `sandbox_fusion` sandbox, against a worker and against a scripted server.
#![cfg(target_os = "linux")]

#[path = "../../../../executors/worker/tests/shared/judging.rs"]
mod judging;
#[path = "../../../../executors/worker/tests/shared/process.rs"]
mod process;
mod replies;
mod verdicts;

use temper_sandbox_fusion as _;

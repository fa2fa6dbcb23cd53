//! Real workers on loopback, reached through the `remote` sandbox and through bare HTTP.

#![cfg(target_os = "linux")]

mod clients;
mod grading;
mod load;
mod loss;
#[path = "../shared/process.rs"]
mod process;
mod refusals;
mod retries;
mod run_code;
mod workspaces;

use worker as _;

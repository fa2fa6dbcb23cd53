//! Tasks that are done in a workspace, in real sandboxes.
#![cfg(target_os = "linux")]

use {executors as _, temper_endpoint as _};

mod agent;
mod cheats;
mod folders;
mod harbor;
mod protocols;
mod roles;
mod scripted;
mod swe;
mod terminal;
mod trials;

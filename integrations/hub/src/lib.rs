//! Sends task folders and models to the Hugging Face Hub, and fetches task folders.
//!
//! This crate never depends on burn or on `envs`: a task is a folder of files to it. `hf-hub`
//! makes the commits, and uploads large files through Xet.
//!
//! Only Temper's own crates call this one, so its API may change in any release.
//!
//! ```no_run
//! # async fn copy() -> anyhow::Result<()> {
//! use temper_hub::{Hub, PushOptions};
//!
//! let hub = Hub::from_env()?;
//! hub.pull_tasks("team/tasks@v1", "tasks".as_ref()).await?;
//! hub.push_tasks("tasks".as_ref(), "me/tasks", &PushOptions::default()).await?;
//! # Ok(())
//! # }
//! ```
#![doc(hidden)]

mod branch;
mod card;
mod client;
mod digest;
mod folder;
mod manifest;
mod model;
mod paths;
mod pull;
mod push;
mod registry;
mod repo;

pub use client::Hub;
pub use model::PushedModel;
pub use pull::Pulled;
pub use push::{PushOptions, Pushed};

//! The `kubernetes` sandbox: a pod of agent-sandbox's warm pools for each workspace or completion.
//!
//! The API server only grants and takes back pods. The work goes through agent-sandbox's router to
//! the `temper-worker` that is each pod's main process. This crate never depends on burn.

mod api;
mod claim;
mod cleanup_runtime;
mod config;
mod pools;
mod sandbox;

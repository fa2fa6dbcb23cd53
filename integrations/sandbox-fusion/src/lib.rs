//! The `sandbox_fusion` sandbox: programs run on SandboxFusion's servers, and are judged here.
//!
//! This crate never depends on burn.

mod client;
mod config;
mod executor;
mod sandbox;

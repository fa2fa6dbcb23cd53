//! The `modal` sandbox: workers in Modal's sandboxes, reached through Modal's Python SDK.
//!
//! This crate never depends on burn.

mod bridge;
mod config;
mod sandbox;

//! The HTTP client, retry policy and load balancer under Temper's integrations.
//!
//! This crate knows no particular server, and never depends on burn.

mod client;
pub mod fleet;
mod retry;

pub use client::{bearer, client};
pub use fleet::Fleet;
pub use retry::{AttemptError, backoff, retry, retry_after, send};

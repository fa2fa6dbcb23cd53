//! The HTTP client, retry policy and load balancer under Temper's integrations.
//!
//! This crate knows no particular server, and never depends on burn.

mod address;
mod client;
pub mod fleet;
mod retry;

pub use address::{is_loopback, parse_url};
pub use client::{bearer, body_within, client};
pub use fleet::Fleet;
pub use retry::{AttemptError, backoff, retry, retry_after, send};

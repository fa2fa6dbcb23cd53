//! The sandbox as an HTTP service: the server, its protocol and its client.
//!
//! This crate never depends on burn, a tokenizer or a Kubernetes client, so that its binary fits
//! in any image. The `remote` sandbox registers itself, so a binary only writes `use worker as _;`.
//!
//! Only Temper's own crates call this one, so its API may change in any release.
#![doc(hidden)]

pub mod client;
mod process;
pub mod protocol;
mod relay;
mod server;
pub mod token;

pub use relay::relay;
pub use server::{Options, serve};

//! The sandbox as an HTTP service, and the sandboxes that are on other machines.
//!
//! This crate never depends on burn or on a tokenizer, so that its binary fits in any image.
//!
//! [`serve`] is the service. The sandboxes register themselves, so a binary only writes
//! `use worker as _;`.
//!
//! Only Temper's own crates call this one, so its API may change in any release.
#![doc(hidden)]

mod client;
mod context;
mod fusion;
mod kubernetes;
mod modal;
mod process;
mod protocol;
mod server;
mod token;

pub use modal::relay;
pub use server::{Options, serve};

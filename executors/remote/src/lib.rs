//! The sandbox as an HTTP service, and the sandboxes that are on other machines.
//!
//! This crate never depends on burn or on a tokenizer, so that its binary fits in any image.
//!
//! [`serve`] is the service. The sandboxes register themselves, so a binary only writes
//! `use worker as _;`.

mod client;
mod context;
mod fusion;
mod kubernetes;
mod modal;
mod process;
mod protocol;
mod server;
mod token;

#[doc(hidden)]
pub use modal::relay;
pub use server::{Options, serve};

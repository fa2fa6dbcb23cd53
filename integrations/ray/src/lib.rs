//! Sends an experiment to a Ray cluster, through the Jobs API.
//!
//! A [`Job`] is packed with the Python package `temper_ray`, which runs on the cluster and has Ray
//! place the processes. This crate never depends on burn, and places nothing itself.
//!
//! Only Temper's own crates call it, so any release may change it.

#![doc(hidden)]

mod archive;
mod cluster;
mod job;
mod placement;
mod uploads;

pub use cluster::{Cluster, Line};
pub use job::{Job, Options};

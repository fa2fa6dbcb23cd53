//! `rlcore` through its public interface.

mod adapter;
mod chat;
mod config_errors;
mod config_layers;
mod fakes;
mod run_rows;
mod runner;
mod signals;
mod text;

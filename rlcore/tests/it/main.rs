//! `rlcore` through its public interface.

mod adapter;
mod chat;
mod config_errors;
mod config_layers;
mod fakes;
mod runner;
mod text;

//! The envs of code tasks and questions.

mod bench;
pub(crate) mod planner;
pub(crate) mod plans;
mod repair;
mod single_turn;

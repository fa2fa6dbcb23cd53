//! Temper's task sources, environments and rewards.
//!
//! This crate never depends on burn or on a tokenizer. A binary links it with `use envs as _;`, and
//! the config picks from it by name. [`convert`], [`split`], [`find_flaw`] and [`synth`] work on
//! task files, and [`task`] makes a task for a source of your own.
//!
//! | Table | Plugins |
//! |---|---|
//! | `tasks` | `dataset`, `teacher`, `mix`, `bench` |
//! | `env` | `single_turn`, `repair`, `bash`, `outside`, `planner`, `bench` |
//! | `rewards` | `pass`, `compile`, `format`, `verifier`, `speed`, `memory`, `length`, `random`, `command` |

mod agent;
mod bench;
mod code;
mod curriculum;
mod dataset;
mod mix;
mod planner;
mod prompt;
mod proof;
mod repair;
mod rewards;
mod serve;
mod single_turn;
mod teacher;
mod world;

pub use dataset::{HeldOut, Manifest, Side, SplitOptions, convert, split, task};
pub use planner::write_plans;
pub use proof::find_flaw;
pub use serve::{Adapters, Server};
pub use teacher::{Stocked, Tally, synth};
#[doc(hidden)]
pub use world::harbor::Workbench;
pub use world::{Baseline, Trial, holds as is_in_workspace, trial};

//! Temper's task sources, environments and rewards.
//!
//! This crate never depends on burn or on a tokenizer. A binary links it with `use envs as _;`, and
//! the config picks from it by name. [`convert`], [`split`], [`find_flaw`] and [`synth`] work on
//! task files, and [`task`] makes a task for a source of your own.
//!
//! | Table | Plugins |
//! |---|---|
//! | `tasks` | `dataset`, `teacher`, `mix`, `bench` |
//! | `env` | `single_turn`, `bench` |
//! | `rewards` | `pass`, `compile`, `format`, `speed`, `memory`, `length`, `random`, `command` |

mod bench;
mod code;
mod curriculum;
mod dataset;
mod mix;
mod proof;
mod rewards;
mod single_turn;
mod teacher;
mod world;

pub use dataset::{HeldOut, Manifest, Side, SplitOptions, convert, split, task};
pub use proof::find_flaw;
pub use teacher::{Stocked, Tally, synth};

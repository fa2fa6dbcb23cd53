//! The endpoint, as a client sees it.

use executors as _;

mod chat;
mod fakes;

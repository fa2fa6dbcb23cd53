//! The plugins of `envs`, reached as a user reaches them: by name, through a config.

use envs as _;

mod bench;
mod containers;
mod contests;
mod convert;
mod curriculum;
mod dataset;
mod fakes;
mod hub;
mod humaneval;
mod mix;
mod published;
mod questions;
mod repair;
mod rewards;
mod rows;

mod single_turn;
mod split;
mod tables;

//! Temper's algorithms, and the parts that they are made of.
//!
//! This crate knows no model and no kind of episode: it sees rewards and log-probs alone. An
//! algorithm is a [`Variant`], which picks its [`advantage`], its [`objective`], a [`Kl`] penalty and
//! a [`Reduction`].

pub mod advantage;
pub mod check;
pub mod divergence;
mod kl;
pub mod objective;
mod reduction;
mod variant;
mod variants;

pub use kl::{Estimator, Kl};
pub use reduction::Reduction;
pub use variant::{Composed, Variant};

//! Shell tasks: running an agent and a verifier in a workspace. It builds on `data` and `code`.

pub(crate) mod bash;
pub(crate) mod harbor;
pub(crate) mod proof;
pub(crate) mod runner;
mod swe;
mod terminal;
pub(crate) mod workspace;

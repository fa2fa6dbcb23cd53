//! Temper's own OpenAI and vLLM endpoint, and training an outside agent through it.

pub use envs::{Adapters, Server};

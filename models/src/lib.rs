//! Llama, Qwen2 and Qwen3 in one decoder, with LoRA, the chat template and the local sampler.
//!
//! This crate knows no task, reward or algorithm. It registers the policy `decoder`, and the model
//! is reached through [`rltrain::Policy`] alone.

mod adamw;
mod architecture;
mod block;
mod decoder;
mod device;
mod device_lock;
mod embeddings;
mod export;
mod fingerprint;
mod head;
mod hub;
mod lora;
mod plan;
mod policy;
mod rope;
mod sampler;
mod template;
mod weights;

#[doc(hidden)]
pub use architecture::{Dimensions, dimensions};
#[doc(hidden)]
pub use device::processor;
#[doc(hidden)]
pub use export::{Format, Layout, Merged, copy_tokenizer, merge};
pub use plan::{Parts, Phases, Plan, Sizes, plan};
pub use template::template;

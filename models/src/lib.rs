//! Llama, Qwen2 and Qwen3 in one decoder, with LoRA, the chat template and the local sampler.
//!
//! This crate knows no task, reward or algorithm. It registers the policy `decoder`, and all of it
//! is reached through [`rltrain::Policy`].

mod adamw;
mod architecture;
mod bitsandbytes;
mod block;
mod decoder;
mod hub;
mod lora;
mod policy;
mod rope;
mod sampler;
mod template;
mod weights;

pub use policy::template;

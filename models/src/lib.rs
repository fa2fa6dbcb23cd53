//! Temper's decoder, LoRA, chat templates and local sampler.

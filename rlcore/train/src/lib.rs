//! Temper's training loop, checkpoints and the traits that touch tensors.

//! Temper's reinforcement learning algorithms.

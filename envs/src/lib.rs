//! Temper's task sources, environments and rewards.

//! Temper's language executors and sandboxes.

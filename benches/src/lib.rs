//! Temper's benchmarks.

//! The temper command and experiment binaries.

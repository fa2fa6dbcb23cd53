//! Temper's cross-crate and conformance tests.

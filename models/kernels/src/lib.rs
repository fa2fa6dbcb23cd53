//! Temper's fused tensor operations, as burn backend extensions.

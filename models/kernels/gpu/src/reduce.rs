//! Combining a value from every unit of a cube, through shared memory.
//!
//! Warp operations would be quicker, but software devices have none, and these same kernels must
//! run there. All units must make each call, and all get the result.

use cubecl::prelude::*;

use crate::buffer::UNITS;

/// Below any logit or score, and still finite: wgpu's shaders cannot name infinity.
pub(crate) const LOWEST: f32 = -3.0e38;

#[cube]
pub(crate) fn total(value: f32) -> f32 {
    fold(value, false)
}

#[cube]
pub(crate) fn largest(value: f32) -> f32 {
    fold(value, true)
}

#[cube]
fn fold(value: f32, #[comptime] keep_largest: bool) -> f32 {
    let (unit, mut shared) = (UNIT_POS as usize, Shared::<[f32]>::new_slice(UNITS));
    shared[unit] = value;
    sync_cube();
    #[unroll]
    for level in 0..2usize {
        // Sixteen at a time, which takes a quarter of the barriers that halving would.
        let left = comptime![UNITS >> (4 * (level + 1))];
        if unit < left {
            let mut result = shared[unit];
            #[unroll]
            for other in 1..16usize {
                let other = shared[unit + other * left];
                if keep_largest {
                    result = max(result, other);
                } else {
                    result += other;
                }
            }
            shared[unit] = result;
        }
        sync_cube();
    }
    let result = shared[0];
    sync_cube();
    result
}

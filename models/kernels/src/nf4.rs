//! The 4-bit NormalFloat format (arXiv 2305.14314), byte for byte as bitsandbytes stores it.

use std::sync::LazyLock;

/// What each code stands for, as a share of its block's scale.
pub const NF4_LEVELS: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

/// Values that share a scale. Blocks run through the row-major matrix, across the ends of rows.
pub const NF4_BLOCK: usize = 64;
/// Scales that share a second-level scale.
const NESTED_BLOCK: usize = 256;
/// Smaller scales divide as if they were this.
pub(crate) const TINY: f32 = 1e-38;

/// A quantised matrix on the host.
#[derive(Clone, Debug, PartialEq)]
pub struct Nf4 {
    /// Outputs and inputs.
    pub shape: [usize; 2],
    /// Two codes a byte, the first in the high half.
    pub codes: Vec<u8>,
    /// One for each block.
    pub scales: Vec<f32>,
}

/// Scales that are themselves quantised, to 8 bits: "double quantisation".
#[derive(Clone, Debug, PartialEq)]
pub struct NestedScales {
    /// An index into `levels` for each scale.
    pub codes: Vec<u8>,
    /// What each code stands for, as a share of its second-level scale.
    pub levels: [f32; 256],
    /// One for each 256 codes.
    pub scales: Vec<f32>,
    /// The scales' mean, which was taken off first.
    pub offset: f32,
}

impl Nf4 {
    /// Rounds the scales as double quantisation does.
    pub fn with_nested_scales(self) -> Self {
        Self { scales: NestedScales::quantize(&self.scales).values(), ..self }
    }

    /// The code of the value at a row-major index.
    #[inline]
    pub(crate) fn code(&self, index: usize) -> u8 {
        self.codes[index / 2] >> (4 * (1 - index % 2)) & 0xf
    }
}

impl NestedScales {
    /// Gives each scale its nearest code.
    pub fn quantize(values: &[f32]) -> Self {
        let sum: f64 = values.iter().map(|value| f64::from(*value)).sum();
        let offset = (sum / values.len() as f64) as f32;
        let levels = *DYNAMIC_LEVELS;
        let (mut codes, mut scales) = (Vec::with_capacity(values.len()), Vec::new());
        for block in values.chunks(NESTED_BLOCK) {
            let scale = block.iter().fold(0.0f32, |peak, value| peak.max((value - offset).abs()));
            codes.extend(block.iter().map(|value| {
                let share = (value - offset) / scale.max(TINY);
                let above = levels.partition_point(|level| *level < share).clamp(1, 255);
                (above - usize::from(share - levels[above - 1] <= levels[above] - share)) as u8
            }));
            scales.push(scale);
        }
        Self { codes, levels, scales, offset }
    }

    /// The scales that these stand for.
    pub fn values(&self) -> Vec<f32> {
        let blocks = self.codes.chunks(NESTED_BLOCK).zip(&self.scales);
        let value = |code: &u8, scale: f32| self.levels[usize::from(*code)] * scale + self.offset;
        blocks
            .flat_map(|(codes, scale)| codes.iter().map(move |code| value(code, *scale)))
            .collect()
    }
}

/// The "dynamic" 8-bit type of arXiv 1511.04561: 0, 1, and with either sign the middles of 1, 2, 4
/// ... 64 equal parts of the decades that end at 1e-6, 1e-5 ... 1. The roundings are PyTorch's.
static DYNAMIC_LEVELS: LazyLock<[f32; 256]> = LazyLock::new(|| {
    let mut levels = [0.0; 256];
    levels[255] = 1.0;
    for decade in 0..7 {
        let parts = 1usize << decade;
        let width = (1.0f32 - 0.1) / parts as f32;
        let edge = |at: usize| {
            if at < parts.div_ceil(2) {
                width.mul_add(at as f32, 0.1)
            } else {
                (-width).mul_add((parts - at) as f32, 1.0)
            }
        };
        for part in 0..parts {
            let level = (edge(part) + edge(part + 1)) / 2.0 * 10f64.powi(decade - 6) as f32;
            (levels[127 + parts + part], levels[127 - parts - part]) = (level, -level);
        }
    }
    levels
});

//! The innermost loop of the matrix product: some rows times one panel of 32 columns.
//!
//! Every output is one chain of multiply-adds in the order of the depth. So its bits do not depend
//! on the tile's shape, on where the depth is cut, or on the vector width. Only the portable kernel
//! on x86, whose multiply-add rounds twice, gives other bits.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::time::Instant;

use super::operand::Line;
#[cfg(target_arch = "x86_64")]
use super::simd::{Avx2, Avx512, with_avx2, with_avx512};
use super::simd::{Isa, Portable, Simd};

/// Columns in a panel.
pub(super) const PANEL: usize = 32;
pub(super) const HALF: usize = PANEL / 2;
/// The narrowest vectors cover half a panel in this many.
const MAX_GROUPS: usize = HALF / Portable::LANES;
/// A panel's lines are prefetched this many bytes before their use.
const PREFETCH_BYTES: usize = 1024;

/// How one line of a panel is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    F32,
    /// Only the first 16 columns exist: LoRA's usual rank.
    NarrowF32,
    /// Word `i` holds column `i` in its low half and column `16 + i` in its high half, so that
    /// widening takes one shift and one mask.
    Bf16,
    F16,
    /// Byte `i` holds the code of column `i` in its low half, and of `16 + i` in its high half.
    Nf4,
}

/// The scales of NF4 columns: one line of them for each `run` lines of codes.
#[derive(Clone, Copy)]
pub(super) struct Scales<'a> {
    pub lines: &'a [[f32; PANEL]],
    pub run: usize,
}

/// `out = left * panel`, or `out += left * panel`.
#[derive(Clone, Copy)]
pub(super) struct TileJob<'a> {
    pub left: *const f32,
    /// In elements, between rows and along the depth.
    pub left_strides: [usize; 2],
    pub panel: *const u8,
    /// Bytes between the panel's lines.
    pub panel_stride: usize,
    pub format: Format,
    pub scales: Scales<'a>,
    pub out: *mut f32,
    pub out_stride: usize,
    pub rows: usize,
    pub depth: usize,
    pub accumulate: bool,
    pub prefetch: Prefetch,
}

/// Memory to prefetch during a job.
#[derive(Clone, Copy)]
pub(super) struct Prefetch {
    pub start: *const u8,
    /// Its bytes for each step of depth.
    pub step: usize,
    /// If it lies in pieces, one for each 32 steps: the bytes from one's start to the next.
    pub pieces: Option<usize>,
}

/// Calls a function that is generic over the instruction set with the chosen one.
macro_rules! dispatch {
    ($function:ident($($argument:expr),*)) => {
        match Isa::chosen() {
            Isa::Portable => $function::<Portable>($($argument),*),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => $function::<Avx2>($($argument),*),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => $function::<Avx512>($($argument),*),
        }
    };
}

impl Format {
    pub fn line_bytes(self) -> usize {
        match self {
            Self::F32 => 4 * PANEL,
            Self::NarrowF32 | Self::Bf16 | Self::F16 => 2 * PANEL,
            Self::Nf4 => HALF,
        }
    }
}

impl Prefetch {
    pub fn whole<T>(start: *const T, step: usize) -> Self {
        Self { start: start.cast(), step, pieces: None }
    }
}

impl Scales<'_> {
    pub const NONE: Self = Self { lines: &[], run: 1 };
}

/// Runs the job.
///
/// # Safety
/// The three pointers must be valid for the job's shape, and `out` must not be shared. It may be
/// uninitialised unless the job accumulates. `prefetch` may point anywhere.
pub(super) unsafe fn multiply(job: &TileJob) {
    // SAFETY: the caller vouches for the job, and `chosen` for the instruction set.
    unsafe { dispatch!(tiles(job)) }
}

/// Widens as many lines as `wide` holds, to the very values that the fused product uses. Left to
/// the compiler, this loop can become gathers and scatters on AVX-512.
pub(super) fn widen(bytes: &[u8], format: Format, scales: Scales, wide: &mut [Line]) {
    let bytes = &bytes[..wide.len() * format.line_bytes()];
    // SAFETY: `chosen` gives only what the CPU has.
    unsafe { dispatch!(decode_any(bytes, format, scales, wide)) }
}

/// Up to this many rows decode NF4 in registers. More share a panel that is decoded once.
pub(super) fn fused_nf4_rows() -> usize {
    fn of<S: Simd>() -> usize {
        S::FUSED_NF4_ROWS
    }
    dispatch!(of())
}

/// The most f32 GFLOP/s that all cores reach together on multiply-adds that touch no memory.
pub fn peak_gflops() -> f64 {
    let trial = |_| {
        let start = Instant::now();
        // SAFETY: `chosen` gives only what the CPU has.
        let flop = rayon::broadcast(|_| unsafe { dispatch!(spin()) });
        flop.iter().sum::<f64>() / start.elapsed().as_secs_f64() / 1e9
    };
    (0..10).map(trial).fold(0.0, f64::max)
}

/// An instruction set that can compile a closure for itself.
trait Target: Simd {
    unsafe fn compiled<R>(work: impl FnOnce() -> R) -> R;
}

impl Target for Portable {
    #[inline(never)]
    unsafe fn compiled<R>(work: impl FnOnce() -> R) -> R {
        work()
    }
}

#[cfg(target_arch = "x86_64")]
impl Target for Avx2 {
    unsafe fn compiled<R>(work: impl FnOnce() -> R) -> R {
        // SAFETY: the caller has checked the CPU.
        unsafe { with_avx2(work) }
    }
}

#[cfg(target_arch = "x86_64")]
impl Target for Avx512 {
    unsafe fn compiled<R>(work: impl FnOnce() -> R) -> R {
        // SAFETY: the caller has checked the CPU.
        unsafe { with_avx512(work) }
    }
}

/// Cuts the rows into tiles of nearly equal height, which share the prefetching.
unsafe fn tiles<S: Target>(job: &TileJob) {
    let count = job.rows.div_ceil(S::ROWS);
    let pieces = job.depth.div_ceil(PANEL);
    let shares = if job.prefetch.pieces.is_some() { pieces } else { count.max(1) };
    let step = job.prefetch.step.div_ceil(shares);
    let mut tile_job = TileJob { prefetch: Prefetch { step, ..job.prefetch }, ..*job };
    for remaining in (1..=count).rev() {
        let rows = tile_job.rows.div_ceil(remaining);
        macro_rules! by_height {
            ($($height:literal)*) => {
                match (rows, job.format) {
                    $(($height, format) if $height <= S::ROWS => match format {
                        Format::F32 => tile::<S, $height, { Format::F32 as u8 }>(&tile_job),
                        Format::NarrowF32 => tile::<S, $height, { Format::NarrowF32 as u8 }>(&tile_job),
                        Format::Bf16 => tile::<S, $height, { Format::Bf16 as u8 }>(&tile_job),
                        Format::F16 => tile::<S, $height, { Format::F16 as u8 }>(&tile_job),
                        Format::Nf4 if $height <= S::FUSED_NF4_ROWS => tile::<S, $height, { Format::Nf4 as u8 }>(&tile_job),
                        Format::Nf4 => unreachable!("more rows get a decoded panel"),
                    },)*
                    _ => unreachable!("a tile has from 1 to ROWS rows"),
                }
            };
        }
        // SAFETY: the tile lies inside the job.
        unsafe { by_height!(1 2 3 4 5 6 7 8 9 10 11 12) };
        tile_job.rows -= rows;
        tile_job.left = tile_job.left.wrapping_add(rows * job.left_strides[0]);
        tile_job.out = tile_job.out.wrapping_add(rows * job.out_stride);
        let jump = job.prefetch.pieces.unwrap_or(step * job.depth);
        tile_job.prefetch.start = tile_job.prefetch.start.wrapping_add(jump);
    }
}

/// Keeps the sums of `ROWS` rows in registers. A group is two vectors of columns, `i..` and
/// `16 + i..`, and all groups of the panel are worked on together if their sums fit.
// Indexed loops of constant length are what the compiler reliably keeps in registers.
#[allow(clippy::needless_range_loop)]
unsafe fn tile<S: Target, const ROWS: usize, const FORMAT: u8>(job: &TileJob) {
    let &TileJob {
        left_strides: [left_row, left_step], panel_stride, out, out_stride, depth, ..
    } = job;
    // SAFETY: every access lies inside the job's shape.
    unsafe {
        S::compiled(
            #[inline(always)]
            || {
                let halves = if FORMAT == Format::NarrowF32 as u8 { 1 } else { 2 };
                let groups = HALF / S::LANES;
                let together = if ROWS * halves * groups <= 2 * S::ROWS { groups } else { 1 };
                for first in (0..groups).step_by(together) {
                    let place = |row: usize, group: usize, half: usize| {
                        out.add(row * out_stride + (first + group) * S::LANES + half * HALF)
                    };
                    let mut sums = [[[S::splat(0.0); 2]; MAX_GROUPS]; ROWS];
                    for row in 0..ROWS {
                        for group in 0..together {
                            for half in 0..halves {
                                let at = place(row, group, half);
                                if job.accumulate {
                                    sums[row][group][half] = S::load(at);
                                } else {
                                    S::prefetch(at.cast());
                                }
                            }
                        }
                    }
                    let (mut line, mut upcoming, prefetch_step) =
                        (job.panel, job.prefetch.start, job.prefetch.step);
                    // Three rows share a pointer.
                    let mut lefts = [0, 3, 6, 9].map(|row| job.left.wrapping_add(row * left_row));
                    let run = if FORMAT == Format::Nf4 as u8 { job.scales.run } else { depth };
                    for (index, start) in (0..depth).step_by(run).enumerate() {
                        let mut scales = [[S::splat(1.0); 2]; MAX_GROUPS];
                        for group in 0..if FORMAT == Format::Nf4 as u8 { together } else { 0 } {
                            scales[group] =
                                load_scales::<S>(&job.scales.lines[index], first + group);
                        }
                        for _ in start..depth.min(start + run) {
                            let mut right = [[S::splat(0.0); 2]; MAX_GROUPS];
                            for group in 0..together {
                                right[group] =
                                    load_line::<S, FORMAT>(line, first + group, scales[group]);
                            }
                            S::prefetch(upcoming);
                            // Fewer rows wait for memory, and not for the second cache.
                            if ROWS > 4 {
                                for half in 0..if FORMAT == Format::F32 as u8 { 2 } else { 1 } {
                                    S::prefetch_near(line.wrapping_add(PREFETCH_BYTES + 64 * half));
                                }
                            }
                            for row in 0..ROWS {
                                let value = S::splat(*lefts[row / 3].add(row % 3 * left_row));
                                for group in 0..together {
                                    for half in 0..halves {
                                        let sum = &mut sums[row][group][half];
                                        *sum = S::mul_add(value, right[group][half], *sum);
                                    }
                                }
                            }
                            for left in &mut lefts[..ROWS.div_ceil(3)] {
                                *left = S::pinned(left.wrapping_add(left_step));
                            }
                            line = line.wrapping_add(panel_stride);
                            upcoming = upcoming.wrapping_add(prefetch_step);
                        }
                    }
                    for row in 0..ROWS {
                        for group in 0..together {
                            for half in 0..halves {
                                S::store(place(row, group, half), sums[row][group][half]);
                            }
                        }
                    }
                }
            },
        );
    }
}

unsafe fn decode_any<S: Target>(bytes: &[u8], format: Format, scales: Scales, wide: &mut [Line]) {
    let decode = match format {
        Format::F32 => decode::<S, { Format::F32 as u8 }>,
        Format::NarrowF32 => unreachable!("weights are never narrow"),
        Format::Bf16 => decode::<S, { Format::Bf16 as u8 }>,
        Format::F16 => decode::<S, { Format::F16 as u8 }>,
        Format::Nf4 => decode::<S, { Format::Nf4 as u8 }>,
    };
    // SAFETY: the caller has the instruction set.
    unsafe { decode(bytes, format.line_bytes(), scales, wide) }
}

#[allow(clippy::needless_range_loop)]
unsafe fn decode<S: Target, const FORMAT: u8>(
    bytes: &[u8],
    line_bytes: usize,
    scales: Scales,
    wide: &mut [Line],
) {
    // SAFETY: each access stays inside the line that the iterators give.
    unsafe {
        S::compiled(
            #[inline(always)]
            || {
                let is_scaled = FORMAT == Format::Nf4 as u8;
                let run = if is_scaled { scales.run } else { wide.len().max(1) };
                let mut line = bytes.as_ptr();
                for (index, wide) in wide.chunks_mut(run).enumerate() {
                    let mut factors = [[S::splat(1.0); 2]; MAX_GROUPS];
                    for group in 0..if is_scaled { HALF / S::LANES } else { 0 } {
                        factors[group] = load_scales::<S>(&scales.lines[index], group);
                    }
                    for Line(wide) in wide {
                        // With every load before any store, the groups can share their work.
                        let mut values = factors;
                        for group in 0..HALF / S::LANES {
                            values[group] = load_line::<S, FORMAT>(line, group, factors[group]);
                        }
                        for group in 0..HALF / S::LANES {
                            let [low, high] = values[group];
                            S::store(wide.as_mut_ptr().add(group * S::LANES), low);
                            S::store(wide.as_mut_ptr().add(HALF + group * S::LANES), high);
                        }
                        line = line.add(line_bytes);
                    }
                }
            },
        );
    }
}

#[inline(always)]
unsafe fn load_scales<S: Simd>(line: &[f32; PANEL], group: usize) -> [S::Vector; 2] {
    // SAFETY: a group has a vector in each half.
    unsafe {
        let low = line.as_ptr().add(group * S::LANES);
        // Scales come too seldom for the CPU to see a stream in them.
        S::prefetch(low.wrapping_add(8 * PANEL).cast());
        S::prefetch(low.wrapping_add(8 * PANEL + HALF).cast());
        [S::load(low), S::load(low.add(HALF))]
    }
}

/// Only NF4 uses `scales`.
#[inline(always)]
unsafe fn load_line<S: Simd, const FORMAT: u8>(
    line: *const u8,
    group: usize,
    scales: [S::Vector; 2],
) -> [S::Vector; 2] {
    // SAFETY: a line holds 32 values of its format, or 16 if it is narrow.
    unsafe {
        let (singles, halves, column) = (line.cast::<f32>(), line.cast::<u16>(), group * S::LANES);
        if FORMAT == Format::Nf4 as u8 {
            let [low, high] = S::load_nf4_pairs(line, group);
            [S::mul(low, scales[0]), S::mul(high, scales[1])]
        } else if FORMAT == Format::Bf16 as u8 {
            S::load_bf16_pairs(line.cast::<u32>().add(column))
        } else if FORMAT == Format::F16 as u8 {
            [S::load_f16(halves.add(column)), S::load_f16(halves.add(column + HALF))]
        } else if FORMAT == Format::F32 as u8 {
            [S::load(singles.add(column)), S::load(singles.add(column + HALF))]
        } else {
            [S::load(singles.add(column)); 2]
        }
    }
}

/// Runs independent chains of multiply-adds, and returns how many operations that was.
unsafe fn spin<S: Target>() -> f64 {
    const CHAINS: usize = 12;
    const STEPS: usize = 5_000_000;
    // SAFETY: nothing here touches memory.
    unsafe {
        S::compiled(
            #[inline(always)]
            || {
                let mut sums = black_box([S::splat(1.0); CHAINS]);
                let [factor, addend] = black_box([S::splat(0.999), S::splat(0.001)]);
                for _ in 0..STEPS {
                    for sum in &mut sums {
                        *sum = S::mul_add(*sum, factor, addend);
                    }
                }
                black_box(sums);
            },
        );
    }
    (2 * S::LANES * CHAINS * STEPS) as f64
}

//! Sums of matrix products, blocked for the cache and spread over the cores.
#![allow(unsafe_code)]

use std::ops::Range;

use rayon::prelude::*;

use super::operand::{Right, View};
use super::tile::{Format, HALF, PANEL, TileJob, multiply};

use crate::NF4_BLOCK;

/// The most rows that meet one panel at a time.
const BLOCK_ROWS: usize = 240;
/// The most values of the left side that are reused across panels; they must stay in the L2 cache.
const BLOCK_VALUES: usize = 144 << 10;
/// From this many columns on, it pays to copy the left side to where it suits the caches.
const COPIED_FOR: usize = 8 * PANEL;
/// With fewer multiply-adds than this, waking another thread costs more than it saves.
const SERIAL_WORK: usize = 1 << 19;

/// `left * right`.
pub(super) type Term<'a> = (View<'a>, Right<'a>);

/// The sum of the terms, row-major, computed on all cores.
pub(super) fn product(terms: &[Term]) -> Vec<f32> {
    let [rows, columns] = shape(terms);
    let mut values = Vec::with_capacity(rows * columns);
    let out = Output { start: values.as_mut_ptr(), stride: columns };
    // A few rows cost as much as a tile of them: the time goes into reading the right side.
    let work = rows.max(8) * columns * terms.iter().map(|(left, _)| left.shape()[1]).sum::<usize>();
    let wanted = (work / SERIAL_WORK).clamp(1, 4 * rayon::current_num_threads());
    let panels = columns.div_ceil(PANEL);
    let row_blocks = split(rows, rows.div_ceil(BLOCK_ROWS).max(wanted.div_ceil(panels)), 12);
    let column_blocks = split(columns, wanted.div_ceil(row_blocks.len().max(1)), PANEL);
    (0..row_blocks.len() * column_blocks.len()).into_par_iter().for_each(|index| {
        let rows = row_blocks[index / column_blocks.len()].clone();
        let columns = column_blocks[index % column_blocks.len()].clone();
        // SAFETY: the blocks are disjoint, and lie inside the allocation.
        unsafe { block(terms, rows, columns, &out, false) };
    });
    // SAFETY: the blocks cover every value, and the first term of each wrote it.
    unsafe { values.set_len(rows * columns) };
    values
}

/// Writes one product to the rows of `out`, which start `stride` apart, on this thread.
pub(super) fn set_product(out: &mut [f32], stride: usize, term: Term) {
    serial(out, stride, term, false);
}

/// Like [`set_product`], but adds to what is there.
pub(super) fn add_product(out: &mut [f32], stride: usize, term: Term) {
    serial(out, stride, term, true);
}

/// Cuts `0..len` into at most `count` nearly equal ranges that start at multiples of `unit`.
pub(super) fn split(len: usize, count: usize, unit: usize) -> Vec<Range<usize>> {
    let units = len.div_ceil(unit);
    let count = count.min(units);
    let edge = |index: usize| len.min(index * units / count * unit);
    (0..count).map(|index| edge(index)..edge(index + 1)).collect()
}

struct Output {
    start: *mut f32,
    stride: usize,
}

// SAFETY: threads write disjoint blocks.
unsafe impl Sync for Output {}

fn shape(terms: &[Term]) -> [usize; 2] {
    let [rows, columns] = [terms[0].0.shape()[0], terms[0].1.shape()[1]];
    for (left, right) in terms {
        let depth = left.shape()[1];
        assert!(depth > 0 && left.shape()[0] == rows && right.shape() == [depth, columns]);
    }
    [rows, columns]
}

fn serial(out: &mut [f32], stride: usize, term: Term, accumulate: bool) {
    let [rows, columns] = shape(&[term]);
    assert!(rows > 0 && columns <= stride && (rows - 1) * stride + columns <= out.len());
    let out = Output { start: out.as_mut_ptr(), stride };
    // SAFETY: `out` is ours alone, and was just measured.
    unsafe { block(&[term], 0..rows, 0..columns, &out, accumulate) };
}

/// Computes one block of the result. `columns` starts at a multiple of 32.
///
/// # Safety
/// The terms must have passed [`shape`], and that block of `out` must be valid and not shared.
unsafe fn block(
    terms: &[Term],
    rows: Range<usize>,
    columns: Range<usize>,
    out: &Output,
    mut accumulate: bool,
) {
    let (mut scratch, mut copy) = (Vec::new(), Vec::new());
    for (left, right) in terms {
        let whole = left.shape()[1];
        let cuts = (whole * rows.len().max(PANEL)).div_ceil(BLOCK_VALUES);
        let step = whole.div_ceil(cuts).next_multiple_of(NF4_BLOCK);
        for start in (0..whole).step_by(step) {
            let depth = start..whole.min(start + step);
            let mut left = left.rows(rows.clone()).columns(depth.clone());
            if rows.len() > PANEL && columns.len() >= COPIED_FOR {
                left = left.spread(&mut copy);
            }
            let (left, left_strides) = left.raw();
            for column in columns.clone().step_by(PANEL) {
                let width = PANEL.min(columns.end - column);
                let panel =
                    right.panel(rows.len(), depth.clone(), column..column + width, &mut scratch);
                let full = if panel.format == Format::NarrowF32 { HALF } else { PANEL };
                let line_bytes = panel.format.line_bytes();
                assert!((depth.len() - 1) * panel.stride + line_bytes <= panel.bytes.len());
                let job = TileJob {
                    left,
                    left_strides,
                    panel: panel.bytes.as_ptr(),
                    panel_stride: panel.stride,
                    format: panel.format,
                    scales: panel.scales,
                    out: out.start.wrapping_add(rows.start * out.stride + column),
                    out_stride: out.stride,
                    rows: rows.len(),
                    depth: depth.len(),
                    accumulate,
                    prefetch: panel.prefetch,
                };
                // SAFETY: the view bounds the left side, the assertion the panel, and the caller
                // `width` columns of the output.
                unsafe { if width == full { multiply(&job) } else { multiply_ragged(&job, width) } }
            }
            accumulate = true;
        }
    }
}

/// Runs a job whose output has only `width` columns, through a buffer of full width.
unsafe fn multiply_ragged(job: &TileJob, width: usize) {
    let mut wide = vec![0.0; job.rows * PANEL];
    let wide = wide.as_mut_ptr();
    // SAFETY: `wide` has the job's full shape, and only `width` columns of the output are touched.
    unsafe {
        for row in (0..job.rows).filter(|_| job.accumulate) {
            wide.add(row * PANEL)
                .copy_from_nonoverlapping(job.out.add(row * job.out_stride), width);
        }
        multiply(&TileJob { out: wide, out_stride: PANEL, ..*job });
        for row in 0..job.rows {
            job.out
                .add(row * job.out_stride)
                .copy_from_nonoverlapping(wide.add(row * PANEL), width);
        }
    }
}

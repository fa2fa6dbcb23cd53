//! The two sides of a product, and how the right one is handed over a panel at a time.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::packed::Packed;
use super::simd::{Isa, transpose_8x8, vectorized};
use super::tile::{Format, HALF, PANEL, Prefetch, Scales, fused_nf4_rows};

/// One row is bound by memory, so it fetches this many bytes ahead, and not the next panel, which may
/// be another thread's.
const ONE_ROW_PREFETCH_BYTES: usize = 2048;

/// An f32 matrix with any strides. Its constructors keep it inside its data.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    data: &'a [f32],
    shape: [usize; 2],
    strides: [usize; 2],
}

/// The right side of a product.
#[derive(Clone, Copy)]
pub(super) enum Right<'a> {
    Plain(View<'a>),
    /// Like `Plain`, with an equally large slice to prefetch meanwhile.
    Prefetching(View<'a>, &'a [f32]),
    /// `[inputs, outputs]`, read where it lies.
    Forward(Packed<'a>),
    /// `[outputs, inputs]`, transposed a panel at a time, so that no second copy is ever held.
    Backward(Packed<'a>),
}

/// Lines of 32 columns, or 16 if narrow.
pub(super) struct Panel<'a> {
    pub bytes: &'a [u8],
    pub stride: usize,
    pub format: Format,
    pub scales: Scales<'a>,
    /// What will be read next.
    pub prefetch: Prefetch,
}

/// One line of a staged panel, aligned to the cache.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Line(pub [f32; PANEL]);

impl<'a> View<'a> {
    /// All of `data`, in rows of `columns`.
    pub fn new(data: &'a [f32], columns: usize) -> Self {
        Self::strided(data, [data.len() / columns, columns], columns)
    }

    /// Rows that start `stride` apart.
    pub fn strided(data: &'a [f32], shape: [usize; 2], stride: usize) -> Self {
        assert!(shape[0] == 0 || (shape[0] - 1) * stride + shape[1] <= data.len());
        Self { data, shape, strides: [stride, 1] }
    }

    pub fn transposed(self) -> Self {
        let ([rows, columns], [down, across]) = (self.shape, self.strides);
        Self { data: self.data, shape: [columns, rows], strides: [across, down] }
    }

    pub fn rows(self, rows: Range<usize>) -> Self {
        assert!(rows.start < rows.end && rows.end <= self.shape[0]);
        let data = &self.data[rows.start * self.strides[0]..];
        Self { data, shape: [rows.len(), self.shape[1]], ..self }
    }

    pub fn columns(self, columns: Range<usize>) -> Self {
        self.transposed().rows(columns).transposed()
    }

    /// Rows that lie a multiple of 1 KiB apart crowd into a few of the caches' sets. Those are
    /// copied to `copy`, at an odd number of cache lines apart.
    pub fn spread<'s>(self, copy: &'s mut Vec<f32>) -> View<'s>
    where
        'a: 's,
    {
        let ([rows, columns], [down, across]) = (self.shape, self.strides);
        if across != 1 || !down.is_multiple_of(256) {
            return self;
        }
        let stride = (columns.div_ceil(16) | 1) * 16;
        copy.clear();
        copy.reserve(rows * stride);
        for row in 0..rows {
            copy.extend_from_slice(&self.data[row * down..][..columns]);
            copy.resize((row + 1) * stride, 0.0);
        }
        View::strided(copy, self.shape, stride)
    }

    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    pub fn raw(&self) -> (*const f32, [usize; 2]) {
        (self.data.as_ptr(), self.strides)
    }
}

impl<'a> Right<'a> {
    /// Its depth and its columns.
    pub fn shape(&self) -> [usize; 2] {
        match self {
            Self::Plain(view) | Self::Prefetching(view, _) => view.shape,
            Self::Forward(packed) => [packed.inputs, packed.outputs],
            Self::Backward(packed) => [packed.outputs, packed.inputs],
        }
    }

    /// One panel for `rows` rows, cut to `depth`, which starts at a multiple of 64. What cannot be
    /// read where it lies is staged in `scratch`.
    pub fn panel<'s>(
        &self,
        rows: usize,
        depth: Range<usize>,
        columns: Range<usize>,
        scratch: &'s mut Vec<Line>,
    ) -> Panel<'s>
    where
        'a: 's,
    {
        let format = if columns.len() <= HALF { Format::NarrowF32 } else { Format::F32 };
        let lines = depth.len().next_multiple_of(PANEL);
        let mut prefetch = Prefetch::whole(self, 0);
        match *self {
            Self::Forward(packed) => {
                let (bytes, scales) = packed.lines(columns.start / PANEL, depth.start);
                let stride = packed.format.line_bytes();
                let distance =
                    if rows == 1 { ONE_ROW_PREFETCH_BYTES } else { packed.inputs * stride };
                prefetch = Prefetch::whole(bytes.as_ptr().wrapping_add(distance), stride);
                if packed.format != Format::Nf4 || rows <= fused_nf4_rows() {
                    return Panel { bytes, stride, format: packed.format, scales, prefetch };
                }
                scratch.resize(lines, Line::zeroed());
                packed.widen(columns.start / PANEL, depth.start, &mut scratch[..depth.len()]);
            }
            Self::Prefetching(view, next) => {
                let start = next.as_ptr().wrapping_add(columns.start * view.shape[0]);
                let panel = Self::Plain(view).panel(rows, depth, columns, scratch);
                return Panel { prefetch: Prefetch::whole(start, size_of::<Line>()), ..panel };
            }
            Self::Plain(view) if view.strides[1] == 1 && columns.len().is_multiple_of(HALF) => {
                let bytes: &[u8] = cast_slice(view.rows(depth).columns(columns).data);
                let stride = 4 * view.strides[0];
                let prefetch =
                    Prefetch::whole(bytes.as_ptr().wrapping_add(size_of::<Line>()), stride);
                return Panel { bytes, stride, format, scales: Scales::NONE, prefetch };
            }
            Self::Plain(view) => {
                scratch.resize(lines, Line::zeroed());
                let part = view.rows(depth).columns(columns);
                vectorized(
                    #[inline(always)]
                    || transpose(Isa::chosen(), part.transposed(), scratch),
                );
            }
            Self::Backward(packed) => {
                let (next, _) = packed.lines(depth.start / PANEL, columns.end);
                let step = packed.format.line_bytes();
                prefetch =
                    Prefetch { start: next.as_ptr(), step, pieces: Some(packed.inputs * step) };
                scratch.resize(lines, Line::zeroed());
                vectorized(
                    #[inline(always)]
                    || transpose_packed(&packed, depth.start, columns, scratch),
                );
            }
        }
        let bytes: &[u8] = cast_slice(scratch);
        Panel { bytes, stride: size_of::<Line>(), format, scales: Scales::NONE, prefetch }
    }
}

/// Stages `inputs` as the columns, and whole panels of outputs from `first` on as the lines.
#[inline(always)]
fn transpose_packed(packed: &Packed, first: usize, inputs: Range<usize>, staged: &mut [Line]) {
    let mut block = [Line::zeroed(); PANEL];
    for (panel, staged) in (first / PANEL..).zip(staged.chunks_exact_mut(PANEL)) {
        packed.widen(panel, inputs.start, &mut block[..inputs.len()]);
        transpose(Isa::chosen(), View::new(cast_slice(&block), PANEL), staged);
    }
}

/// Writes each column of `from`, which has at most 32 rows, to a line.
#[inline(always)]
fn transpose(isa: Isa, from: View, to: &mut [Line]) {
    let ([rows, columns], [down, across]) = (from.shape, from.strides);
    let to: &mut [f32] = cast_slice_mut(to);
    if across == 1 && rows.is_multiple_of(8) && columns.is_multiple_of(8) {
        for column in (0..columns).step_by(8) {
            for row in (0..rows).step_by(8) {
                let from = &from.data[row * down + column..];
                let to = &mut to[column * PANEL + row..];
                transpose_8x8(isa, from, down, to, PANEL);
            }
        }
    } else {
        for (column, line) in to.chunks_exact_mut(PANEL).take(columns).enumerate() {
            for (row, value) in line[..rows].iter_mut().enumerate() {
                *value = from.data[row * down + column * across];
            }
        }
    }
}

//! The two sides of a product, and how the right one is handed over a panel at a time.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use half::f16;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;

use super::simd::{Isa, transpose_8x8, vectorized};
use super::tile::{Format, HALF, PANEL};

/// An f32 matrix with any strides. Its constructors keep it inside its data.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    data: &'a [f32],
    shape: [usize; 2],
    strides: [usize; 2],
}

/// A frozen weight as `[outputs / 32][inputs][32]`, its last panel padded with zeros.
#[derive(Clone, Copy)]
pub(super) struct Packed<'a> {
    pub bytes: &'a [u8],
    pub format: Format,
    pub inputs: usize,
    pub outputs: usize,
}

/// The right side of a product.
#[derive(Clone, Copy)]
pub(super) enum Right<'a> {
    Plain(View<'a>),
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
    /// The start of what the next panel will read, and its bytes per line.
    pub ahead: (*const u8, usize),
}

/// One line of a staged panel, aligned to the cache.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Line([f32; PANEL]);

/// Rearranges a row-major `[outputs, inputs]` matrix as [`Packed`] holds it.
pub(super) fn pack<T: Pod + Send + Sync>(matrix: &[T], inputs: usize, format: Format) -> Vec<T> {
    let mut packed = vec![T::zeroed(); matrix.len().next_multiple_of(PANEL * inputs)];
    let panels = packed.par_chunks_mut(PANEL * inputs).zip(matrix.par_chunks(PANEL * inputs));
    panels.for_each(|(panel, rows)| {
        for (column, row) in rows.chunks(inputs).enumerate() {
            let lane = lane(format, column);
            panel.chunks_exact_mut(PANEL).zip(row).for_each(|(line, value)| line[lane] = *value);
        }
    });
    packed
}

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

    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    pub fn raw(&self) -> (*const f32, [usize; 2]) {
        (self.data.as_ptr(), self.strides)
    }
}

impl<'a> Packed<'a> {
    /// Some of the outputs, from a multiple of 32 on.
    pub fn slice(self, outputs: Range<usize>) -> Self {
        assert!(outputs.start.is_multiple_of(PANEL) && outputs.end <= self.outputs);
        Self { bytes: self.lines(outputs.start / PANEL, 0), outputs: outputs.len(), ..self }
    }

    /// Widens the weights of one output.
    pub fn row(&self, output: usize, row: &mut [f32]) {
        let (lines, lane) = (self.lines(output / PANEL, 0), lane(self.format, output % PANEL));
        for (value, line) in row.iter_mut().zip(lines.chunks_exact(self.line_bytes())) {
            *value = match self.format {
                Format::Bf16 => cast_slice::<_, half::bf16>(line)[lane].to_f32(),
                Format::F16 => cast_slice::<_, f16>(line)[lane].to_f32(),
                Format::F32 | Format::NarrowF32 => cast_slice(line)[lane],
            };
        }
    }

    fn line_bytes(&self) -> usize {
        PANEL * if self.format == Format::F32 { 4 } else { 2 }
    }

    /// Everything from one input of one panel on.
    fn lines(&self, panel: usize, input: usize) -> &'a [u8] {
        &self.bytes[(panel * self.inputs + input) * self.line_bytes()..]
    }

    /// Stages `inputs` as the columns, and whole panels of outputs from `first` on as the lines.
    #[inline(always)]
    fn transpose(&self, first: usize, inputs: Range<usize>, staged: &mut [Line]) {
        let isa = Isa::chosen();
        let mut block = [Line::zeroed(); PANEL];
        for (panel, staged) in (first / PANEL..).zip(staged.chunks_exact_mut(PANEL)) {
            let lines = self.lines(panel, inputs.start).chunks_exact(self.line_bytes());
            for (Line(wide), line) in block.iter_mut().zip(lines.take(inputs.len())) {
                match self.format {
                    Format::Bf16 => {
                        let words: [u32; HALF] = bytemuck::pod_read_unaligned(line);
                        for i in 0..HALF {
                            wide[i] = f32::from_bits(words[i] << 16);
                            wide[HALF + i] = f32::from_bits(words[i] & !0xffff);
                        }
                    }
                    Format::F16 => cast_slice::<_, f16>(line).convert_to_f32_slice(wide),
                    Format::F32 | Format::NarrowF32 => wide.copy_from_slice(cast_slice(line)),
                }
            }
            transpose(isa, View::new(cast_slice(&block), PANEL), staged);
        }
    }
}

impl<'a> Right<'a> {
    /// Its depth and its columns.
    pub fn shape(&self) -> [usize; 2] {
        match self {
            Self::Plain(view) => view.shape,
            Self::Forward(packed) => [packed.inputs, packed.outputs],
            Self::Backward(packed) => [packed.outputs, packed.inputs],
        }
    }

    /// One panel, cut to `depth`. Both ranges start at a multiple of 32. What cannot be read where
    /// it lies is staged in `scratch`.
    pub fn panel<'s>(
        &self,
        depth: Range<usize>,
        columns: Range<usize>,
        scratch: &'s mut Vec<Line>,
    ) -> Panel<'s>
    where
        'a: 's,
    {
        let format = if columns.len() <= HALF { Format::NarrowF32 } else { Format::F32 };
        let lines = depth.len().next_multiple_of(PANEL);
        match *self {
            Self::Forward(packed) => {
                let (bytes, stride) =
                    (packed.lines(columns.start / PANEL, depth.start), packed.line_bytes());
                let ahead = (bytes.as_ptr().wrapping_add(packed.inputs * stride), stride);
                return Panel { bytes, stride, format: packed.format, ahead };
            }
            Self::Plain(view) if view.strides[1] == 1 && columns.len().is_multiple_of(HALF) => {
                let bytes: &[u8] = cast_slice(view.rows(depth).columns(columns).data);
                let stride = 4 * view.strides[0];
                let ahead = (bytes.as_ptr().wrapping_add(size_of::<Line>()), stride);
                return Panel { bytes, stride, format, ahead };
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
                scratch.resize(lines, Line::zeroed());
                vectorized(
                    #[inline(always)]
                    || packed.transpose(depth.start, columns, scratch),
                );
            }
        }
        let bytes: &[u8] = cast_slice(scratch);
        Panel { bytes, stride: size_of::<Line>(), format, ahead: (bytes.as_ptr(), 0) }
    }
}

/// Where a column stands in a packed line.
fn lane(format: Format, column: usize) -> usize {
    let in_high_half = usize::from((column >= HALF) == cfg!(target_endian = "little"));
    if format == Format::Bf16 { 2 * (column % HALF) + in_high_half } else { column }
}

/// Writes each column of `from`, which has at most 32 rows, to a line.
#[inline(always)]
fn transpose(isa: Isa, from: View, to: &mut [Line]) {
    let ([rows, columns], [down, across]) = (from.shape, from.strides);
    let to: &mut [f32] = cast_slice_mut(to);
    if across == 1 && rows.is_multiple_of(8) && columns.is_multiple_of(8) {
        for column in (0..columns).step_by(8) {
            for row in (0..rows).step_by(8) {
                let (from, to) =
                    (&from.data[row * down + column..], &mut to[column * PANEL + row..]);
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

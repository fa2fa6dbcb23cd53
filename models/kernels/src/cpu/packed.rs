//! Frozen weights, rearranged once into the panels that the product reads.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::operand::Line;
use super::tile::{Format, HALF, PANEL, Scales, widen};
use crate::{NF4_BLOCK, Nf4};

/// A frozen weight as `[outputs / 32][inputs][32]`, its last panel padded with zeros.
#[derive(Clone, Copy)]
pub(super) struct Packed<'a> {
    pub bytes: &'a [u8],
    /// For NF4, `[outputs / 32][inputs / run]`: the columns' scales for each run of lines.
    pub scales: &'a [[f32; PANEL]],
    pub format: Format,
    pub inputs: usize,
    pub outputs: usize,
}

/// Rearranges a row-major `[outputs, inputs]` matrix.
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

/// Rearranges a quantised matrix's codes and scales.
pub(super) fn pack_nf4(matrix: &Nf4) -> (Vec<u8>, Vec<f32>) {
    let [outputs, inputs] = matrix.shape;
    let panels = outputs.div_ceil(PANEL);
    let run = run(inputs);
    let (mut codes, mut scales) =
        (vec![0; panels * inputs * HALF], vec![0.0; panels * inputs / run * PANEL]);
    let panels =
        codes.par_chunks_mut(inputs * HALF).zip(scales.par_chunks_mut(inputs / run * PANEL));
    panels.enumerate().for_each(|(panel, (codes, scales))| {
        for (column, output) in (panel * PANEL..outputs).take(PANEL).enumerate() {
            for (index, line) in (output * inputs..).zip(codes.chunks_exact_mut(HALF)) {
                line[column % HALF] |= matrix.code(index) << (4 * (column / HALF));
            }
            for (index, line) in
                (output * inputs..).step_by(run).zip(scales.chunks_exact_mut(PANEL))
            {
                line[column] = matrix.scales[index / NF4_BLOCK];
            }
        }
    });
    (codes, scales)
}

/// How many lines share their scales: a whole block, unless blocks cross the ends of rows.
pub(super) fn run(inputs: usize) -> usize {
    NF4_BLOCK.min(1 << inputs.trailing_zeros())
}

impl<'a> Packed<'a> {
    /// Some of the outputs, from a multiple of 32 on.
    pub fn slice(self, outputs: Range<usize>) -> Self {
        assert!(outputs.start.is_multiple_of(PANEL) && outputs.end <= self.outputs);
        let (bytes, scales) = self.lines(outputs.start / PANEL, 0);
        Self { bytes, scales: scales.lines, outputs: outputs.len(), ..self }
    }

    /// Everything from one input of one panel on.
    pub fn lines(&self, panel: usize, input: usize) -> (&'a [u8], Scales<'a>) {
        let line = panel * self.inputs + input;
        let run = run(self.inputs);
        let scales = Scales { lines: self.scales.get(line / run..).unwrap_or_default(), run };
        (&self.bytes[line * self.format.line_bytes()..], scales)
    }

    /// Widens the weights of one output.
    #[inline(always)]
    pub fn row(&self, output: usize, row: &mut [f32]) {
        let mut block = [Line::zeroed(); PANEL];
        for (start, values) in (0..).step_by(PANEL).zip(row.chunks_mut(PANEL)) {
            self.widen(output / PANEL, start, &mut block[..values.len()]);
            values.iter_mut().zip(&block).for_each(|(value, line)| *value = line.0[output % PANEL]);
        }
    }

    /// Writes a panel's lines from `input` on as f32. NF4 lines must start with a run, or stay
    /// within one.
    #[inline(always)]
    pub fn widen(&self, panel: usize, input: usize, wide: &mut [Line]) {
        let (bytes, scales) = self.lines(panel, input);
        widen(bytes, self.format, scales, wide);
    }
}

/// Where a column stands in a packed line.
fn lane(format: Format, column: usize) -> usize {
    let in_high_half = usize::from((column >= HALF) == cfg!(target_endian = "little"));
    if format == Format::Bf16 { 2 * (column % HALF) + in_high_half } else { column }
}

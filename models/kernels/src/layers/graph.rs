//! A decoding step as a captured graph, which the GPU replays without host launches.

use burn::tensor::{DType, Tensor, TensorData};
use temper_gpu::tensor_core::Schedule;
use temper_gpu::{CubeTensor, Tables};

use super::tensor_core;
use crate::gpu::{draw_numbers, gpu_buffer, sequences};
use crate::rows::drawn;
use crate::{DeviceError, Draw, GraphCapacity, Layout, Placement, Processor, read};

/// One forward pass, and a sample from each of its rows. It serves any step that
/// [fits](DecodeGraph::fits), and holds on to all memory that it touches.
pub struct DecodeGraph {
    graph: temper_gpu::Graph,
    capacity: GraphCapacity,
    /// Its tables are the ones that the graph reads.
    at: Placement,
    x: Tensor<2>,
    draws: CubeTensor,
    drawn: Tensor<2>,
}

impl DecodeGraph {
    /// Captures `work`, which computes the logits of a step's rows and must neither upload nor
    /// read. No row has a sequence yet, so no cache changes; but a failure invalidates any cache
    /// that it would write.
    pub fn capture(
        on: &Processor,
        capacity: GraphCapacity,
        mut work: impl FnMut(Tensor<2>, &Placement) -> Tensor<2> + Send,
    ) -> Result<Self, DeviceError> {
        let GraphCapacity { rows, width, heads, .. } = capacity;
        let zeros = |width: usize, dtype: DType| {
            on.upload::<2>(TensorData::new(vec![0.0f32; rows * width], [rows, width]), dtype)
        };
        let (x, angles) = (zeros(width, on.dtype()), zeros(heads.size, DType::F32));
        let draws = gpu_buffer(&zeros(4, DType::F32));
        let mut layout = Layout::new(Vec::new());
        if on.uses_tensor_cores() {
            layout.schedule =
                Schedule::decoding(&draws, heads.into(), rows, capacity.cache_pages).into();
        } else {
            layout.tables = Tables::decoding(&draws, rows, capacity.tiles).into();
        }
        let at = Placement { layout, angles };
        let (graph, drawn) = temper_gpu::Graph::capture(&draws, || {
            temper_gpu::draw(&gpu_buffer(&work(x.clone(), &at)), &draws)
        })?;
        let drawn = Tensor::from_primitive::<burn::backend::Cube>(drawn);
        Ok(Self { graph, capacity, at, x, draws, drawn })
    }

    /// Whether it has room for this step. On the tensor cores, lengths do not matter.
    pub fn fits(&self, layout: &Layout) -> bool {
        layout.positions().len() <= self.capacity.rows
            && (self.at.layout.schedule.get().is_some() || layout.tiles() <= self.capacity.tiles)
    }

    /// Takes a step with these rows and their angles, and returns each one's token and log-probability.
    pub fn replay(
        &self,
        inputs: [TensorData; 2],
        layout: &Layout,
        draws: &[Draw],
    ) -> Result<Vec<(u32, f32)>, DeviceError> {
        for (held, new) in [&self.x, &self.at.angles].into_iter().zip(inputs) {
            temper_gpu::overwrite::<u8>(&gpu_buffer(held), new.convert_dtype(held.dtype()).bytes());
        }
        temper_gpu::overwrite(&self.draws, &draw_numbers(draws));
        if let Some(schedule) = self.at.layout.schedule.get() {
            schedule.set_sequences(self.capacity.heads.into(), &tensor_core::sequences(layout));
        }
        self.at.layout.tables.get().inspect(|tables| tables.set_sequences(sequences(layout)));
        self.graph.replay()?;
        Ok(drawn(&read(&self.drawn)?[..2 * draws.len()]))
    }
}

impl Layout {
    /// The tiles of positions that the portable kernels take to decode it.
    pub fn tiles(&self) -> usize {
        Tables::tiles_for(
            self.runs.iter().map(|run| run.pages.iter().map(|page| page.filled).sum()),
        )
    }
}

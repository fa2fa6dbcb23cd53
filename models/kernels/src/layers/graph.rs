//! A decoding step that a card repeats without the host.

use burn::tensor::{DType, Tensor, TensorData};
use cubes::tensor_core::Schedule;
use cubes::{CubeTensor, Tables};

use super::tensor_core;
use crate::gpu::{draw_numbers, on_card, sequences};
use crate::rows::drawn;
use crate::{Draw, Failure, Layout, Placement, Processor, StepRoom, read};

/// One pass, and a draw from each of its rows. It serves any step that [fits](Recording::fits), and
/// holds on to all memory that it touches.
pub struct Recording {
    graph: cubes::Graph,
    room: StepRoom,
    /// Its tables are the ones that the graph reads.
    at: Placement,
    x: Tensor<2>,
    draws: CubeTensor,
    drawn: Tensor<2>,
}

impl Recording {
    /// Records how `work` makes logits of a step's rows. It must neither upload nor read. No row has
    /// a sequence yet, so no cache changes; but after a failure, any that it would write is lost.
    pub fn new(
        on: &Processor,
        room: StepRoom,
        mut work: impl FnMut(Tensor<2>, &Placement) -> Tensor<2> + Send,
    ) -> Result<Self, Failure> {
        let StepRoom { rows, width, heads, .. } = room;
        let zeros = |width: usize, dtype: DType| {
            on.upload::<2>(TensorData::new(vec![0.0f32; rows * width], [rows, width]), dtype)
        };
        let (x, angles) = (zeros(width, on.dtype()), zeros(heads.size, DType::F32));
        let (draws, mut layout) = (on_card(&zeros(4, DType::F32)), Layout::new(Vec::new()));
        if on.is_tuned() {
            layout.schedule =
                Schedule::decoding(&draws, heads.into(), rows, room.cache_pages).into();
        } else {
            layout.tables = Tables::decoding(&draws, rows, room.tiles).into();
        }
        let at = Placement { layout, angles };
        let (graph, drawn) =
            cubes::Graph::record(&draws, || cubes::draw(&on_card(&work(x.clone(), &at)), &draws))?;
        let drawn = Tensor::from_primitive::<burn::backend::Cube>(drawn);
        Ok(Self { graph, room, at, x, draws, drawn })
    }

    /// Whether it has room for this step. On the tensor cores, lengths do not matter.
    pub fn fits(&self, layout: &Layout) -> bool {
        layout.positions().len() <= self.room.rows
            && (self.at.layout.schedule.get().is_some() || layout.tiles() <= self.room.tiles)
    }

    /// Takes a step with these rows and their angles, and returns each one's token and log-probability.
    pub fn replay(
        &self,
        inputs: [TensorData; 2],
        layout: &Layout,
        draws: &[Draw],
    ) -> Result<Vec<(u32, f32)>, Failure> {
        for (held, new) in [&self.x, &self.at.angles].into_iter().zip(inputs) {
            cubes::overwrite::<u8>(&on_card(held), new.convert_dtype(held.dtype()).bytes());
        }
        cubes::overwrite(&self.draws, &draw_numbers(draws));
        if let Some(schedule) = self.at.layout.schedule.get() {
            schedule.set_sequences(self.room.heads.into(), &tensor_core::sequences(layout));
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

//! A decoding pass that a card repeats without the host.

use burn::tensor::Tensor;

use crate::backend::raw;
use crate::gpu::{buffer, sequences, tables};
use crate::{Failure, Layout};

/// One pass over a batch that has a row for each sequence. It holds on to all memory that it touches.
pub struct Recording {
    graph: cubes::Graph,
    inputs: [Tensor<2>; 2],
    layout: Layout,
    output: Tensor<2>,
}

impl Recording {
    /// Records what `work` does to two inputs on a card. It must neither upload nor read, and may
    /// be run again with no harm. After a failure, any cache that it writes is lost.
    pub fn new(
        inputs: [Tensor<2>; 2],
        layout: Layout,
        mut work: impl FnMut([Tensor<2>; 2], &Layout) -> Tensor<2> + Send,
    ) -> Result<Self, Failure> {
        let like = on_card(&inputs[0])?;
        tables(&layout, &like);
        let (graph, output) = cubes::Graph::record(&like, || work(inputs.clone(), &layout))?;
        Ok(Self { graph, inputs, layout, output })
    }

    /// The result for other inputs, and a layout of the same [`Layout::outline`]. The next replay
    /// overwrites it.
    pub fn replay(&self, inputs: &[Tensor<2>; 2], layout: &Layout) -> Result<Tensor<2>, Failure> {
        assert_eq!(layout.outline(), self.layout.outline());
        for (held, new) in self.inputs.iter().zip(inputs) {
            cubes::set_rows(&on_card(held)?, 0, &on_card(new)?);
        }
        crate::check(&self.inputs)?;
        tables(&self.layout, &on_card(&self.output)?).overwrite(sequences(layout));
        self.graph.replay()?;
        Ok(self.output.clone())
    }
}

impl Layout {
    /// Decoding passes whose layouts agree in this launch the same kernels on the same sizes.
    pub fn outline(&self) -> [usize; 2] {
        let lens = self.runs.iter().map(|run| run.pages.iter().map(|page| page.filled).sum());
        [self.positions().len(), cubes::Tables::tiles_for(lens)]
    }
}

fn on_card(tensor: &Tensor<2>) -> Result<cubes::CubeTensor, Failure> {
    buffer(raw(tensor)).ok_or_else(|| Failure::Other("only a card records passes".into()))
}

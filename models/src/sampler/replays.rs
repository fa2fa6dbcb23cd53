//! On a card, a decoding step that is like the last one is recorded, and replayed from then on.

use std::sync::Arc;

use burn::tensor::Tensor;
use kernels::{Failure, KvCache, Layout, Recording};

use super::Version;
use crate::decoder::Decoder;

/// It must be reset before the caches move.
#[derive(Default)]
pub(super) struct Replays {
    /// The weights and the outline of the last step.
    last: Option<(Arc<Version>, [usize; 2])>,
    recording: Option<Recording>,
}

/// Why a step has no logits.
pub(super) enum Refusal {
    /// The step may succeed unrecorded, but the caches are lost.
    Recording(Failure),
    Step(Failure),
}

impl Replays {
    /// Adds a token of each sequence to the caches, and returns the logits of the next.
    pub fn step(
        &mut self,
        decoder: &Decoder,
        version: &Arc<Version>,
        (tokens, layout): (&[u32], Layout),
        caches: &mut [KvCache],
    ) -> Result<Tensor<2>, Refusal> {
        let (inputs, outline) = (decoder.inputs(tokens, &layout), layout.outline());
        let mut work = |inputs, layout: &Layout| {
            decoder.logits(&decoder.extend(inputs, layout, version.lora.as_ref(), caches, None))
        };
        let before = self.last.replace((version.clone(), outline));
        if !before.is_some_and(|(weights, last)| Arc::ptr_eq(&weights, version) && last == outline)
        {
            self.recording = None;
            return Ok(work(inputs, &layout));
        }
        let recording = match self.recording.take() {
            Some(recording) => recording,
            None => {
                let own = decoder.inputs(tokens, &layout);
                Recording::new(own, layout.clone(), work).map_err(Refusal::Recording)?
            }
        };
        self.recording.insert(recording).replay(&inputs, &layout).map_err(Refusal::Step)
    }
}

//! On a GPU, decoding steps replay captured graphs, one for each padded batch size.
//!
//! A new size is captured along with all smaller ones, so a shrinking batch needs no capture.

use std::sync::{Arc, Weak};

use kernels::{DecodeGraph, DeviceError, GraphCapacity, KvCache, Layout};

use super::WeightVersion;
use crate::decoder::Decoder;

/// It must be reset before the KV caches are reallocated.
#[derive(Default)]
pub(super) struct GraphCache {
    /// For each version of the weights, its graphs from the smallest batch size up.
    graphs: Vec<(Weak<WeightVersion>, Vec<DecodeGraph>)>,
}

impl GraphCache {
    /// The smallest graph that fits a step, or `None` if the step has too many rows for any. The
    /// caches hold `cache_pages`, and a failure invalidates them.
    pub fn find(
        &mut self,
        decoder: &Decoder,
        version: &Arc<WeightVersion>,
        layout: &Layout,
        (caches, cache_pages): (&mut [KvCache], usize),
    ) -> Result<Option<&DecodeGraph>, DeviceError> {
        let buckets = decoder.processor.graph_batch_sizes();
        let Some(bucket) = buckets.iter().position(|rows| *rows >= layout.positions().len()) else {
            return Ok(None);
        };
        let graphs = self.of(version);
        if graphs.get(bucket).is_some_and(|graph| !graph.fits(layout)) {
            // The portable kernels are captured for a maximum length, which the sequences have
            // outgrown.
            graphs.clear();
        }
        for &rows in buckets[..=bucket].iter().skip(graphs.len()) {
            let (width, heads) = (decoder.shape.hidden, decoder.shape.heads);
            let tiles = layout.tiles().next_power_of_two();
            let capacity = GraphCapacity { rows, width, heads, cache_pages, tiles };
            graphs.push(DecodeGraph::capture(&decoder.processor, capacity, |x, at| {
                decoder.logits(&decoder.extend(x, at, version.lora.as_deref(), caches, None))
            })?);
        }
        Ok(Some(&graphs[bucket]))
    }

    /// Frees the weights that only graphs still hold.
    pub fn prune(&mut self) {
        self.graphs.retain(|(version, _)| version.strong_count() > 0);
    }

    fn of(&mut self, version: &Arc<WeightVersion>) -> &mut Vec<DecodeGraph> {
        let version = Arc::downgrade(version);
        let found = self.graphs.iter().position(|(other, _)| other.ptr_eq(&version));
        let index = found.unwrap_or_else(|| {
            self.graphs.push((version, Vec::new()));
            self.graphs.len() - 1
        });
        &mut self.graphs[index].1
    }
}

//! On a card, decoding steps are replayed from recordings: one for each bucket of rows.
//!
//! All smaller buckets are recorded along with a new one, so an answer that ends costs nothing.

use std::sync::{Arc, Weak};

use kernels::{Failure, KvCache, Layout, Recording, StepRoom};

use super::Version;
use crate::decoder::Decoder;

/// It must be reset before the caches move.
#[derive(Default)]
pub(super) struct Replays {
    /// For each set of weights, from the fewest rows on.
    recordings: Vec<(Weak<Version>, Vec<Recording>)>,
}

impl Replays {
    /// The smallest recording that fits a step, or `None` if it has too many rows for any. The caches
    /// have room for `cache_pages`, and after a failure they are lost.
    pub fn find(
        &mut self,
        decoder: &Decoder,
        version: &Arc<Version>,
        layout: &Layout,
        (caches, cache_pages): (&mut [KvCache], usize),
    ) -> Result<Option<&Recording>, Failure> {
        let buckets = decoder.processor.step_rows();
        let Some(bucket) = buckets.iter().position(|rows| *rows >= layout.positions().len()) else {
            return Ok(None);
        };
        let recordings = self.of(version);
        if recordings.get(bucket).is_some_and(|recording| !recording.fits(layout)) {
            // The portable kernels are recorded for a length, which the sequences have outgrown.
            recordings.clear();
        }
        for &rows in buckets[..=bucket].iter().skip(recordings.len()) {
            let (width, heads) = (decoder.shape.hidden, decoder.shape.heads);
            let tiles = layout.tiles().next_power_of_two();
            let room = StepRoom { rows, width, heads, cache_pages, tiles };
            recordings.push(Recording::new(&decoder.processor, room, |x, at| {
                decoder.logits(&decoder.extend(x, at, version.lora.as_deref(), caches, None))
            })?);
        }
        Ok(Some(&recordings[bucket]))
    }

    /// Frees the weights that only recordings still hold.
    pub fn sweep(&mut self) {
        self.recordings.retain(|(version, _)| version.strong_count() > 0);
    }

    fn of(&mut self, version: &Arc<Version>) -> &mut Vec<Recording> {
        let version = Arc::downgrade(version);
        let known = self.recordings.iter().position(|(other, _)| other.ptr_eq(&version));
        let index = known.unwrap_or_else(|| {
            self.recordings.push((version, Vec::new()));
            self.recordings.len() - 1
        });
        &mut self.recordings[index].1
    }
}

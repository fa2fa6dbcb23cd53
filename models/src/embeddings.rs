//! Which matrices serve as the embedding and the head. `config.json` alone does not say: the weights
//! may hold a head that differs from a tied embedding, and an adapter may replace either.

use anyhow::Result;
use rlcore::{SavedEmbeddings, ensure_input};

use crate::architecture::Architecture;
use crate::weights::WeightLoader;
use crate::weights::shard::{self, Entry};

const NAMES: [&str; 2] = ["model.embed_tokens.weight", "lm_head.weight"];

/// Where the embedding and the head are stored. One that the weights lack is `None`.
#[derive(Default)]
pub(crate) struct Embeddings {
    base: [Option<Entry>; 2],
    used: [Option<Entry>; 2],
    /// The adapter's matrices that differ from the base model's.
    pub replaced: Option<SavedEmbeddings>,
}

impl Embeddings {
    /// Points `weights` at the embedding and the head to use. If the two differ it unties `shape`,
    /// as transformers does.
    pub fn choose(
        weights: &mut WeightLoader,
        shape: &mut Architecture,
        saved: Option<&SavedEmbeddings>,
    ) -> Result<Self> {
        let mut base = NAMES.map(|name| weights.entry(name).cloned());
        if shape.tied {
            // The fingerprints in stored runs leave out a tied model's head.
            weights.unhashed = Some(NAMES[1]);
            let shared = base.iter().flatten().next().cloned();
            base = base.map(|entry| entry.or(shared.clone()));
        }
        let mut used = base.clone();
        let mut replaced = Vec::new();
        for (index, (name, entry)) in saved_entries(saved)?.into_iter().enumerate() {
            let Some(entry) = entry else { continue };
            let size = [shape.vocabulary, shape.hidden];
            ensure_input!(
                entry.info.shape == size,
                "the adapter's `{name}` is {:?}, but this model needs {size:?}. If tokens were added \
                 in its training, merge it into the resized model with PEFT",
                entry.info.shape
            );
            if !same(Some(&entry), base[index].as_ref())? {
                used[index] = Some(entry);
                replaced.push(name);
            }
        }
        shape.tied = shape.tied && same(used[0].as_ref(), used[1].as_ref())?;
        for (name, entry) in NAMES.iter().zip(&used) {
            entry.iter().for_each(|entry| weights.replace(name, entry));
        }
        let replaced = saved.filter(|_| !replaced.is_empty()).map(|saved| saved.only(replaced));
        Ok(Self { base, used, replaced })
    }

    /// Refuses an adapter that needs another embedding or head than the loaded ones.
    pub fn check(&self, saved: Option<&SavedEmbeddings>) -> Result<()> {
        for (index, (_, entry)) in saved_entries(saved)?.iter().enumerate() {
            ensure_input!(
                same(entry.as_ref().or(self.base[index].as_ref()), self.used[index].as_ref())?,
                "the adapter needs another `{}` than the one that is loaded. Merge the adapter that \
                 replaces it with `temper export --merge`, and use that model",
                NAMES[index]
            );
        }
        Ok(())
    }
}

/// PEFT's names for the embedding and the head, each with its entry in the adapter's file.
fn saved_entries(saved: Option<&SavedEmbeddings>) -> Result<[(String, Option<Entry>); 2]> {
    let mut entries =
        saved.map(|saved| shard::entries(&saved.file)).transpose()?.unwrap_or_default();
    entries.retain(|name, _| saved.is_some_and(|saved| saved.names.contains(name)));
    Ok(NAMES.map(|name| {
        let name = format!("base_model.model.{name}");
        let entry = entries.remove(&name);
        (name, entry)
    }))
}

fn same(a: Option<&Entry>, b: Option<&Entry>) -> Result<bool> {
    a.zip(b).map_or(Ok(a.is_none() && b.is_none()), |(a, b)| a.equals(b))
}

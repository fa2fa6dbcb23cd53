//! The hashes by which a checkpoint recognises its base model.

use crate::architecture::Architecture;

/// Hashes of the frozen parts. The tokenizer's covers the chat template.
pub(crate) struct Hashes {
    pub weights: blake3::Hash,
    pub tokenizer: blake3::Hash,
}

impl Hashes {
    pub fn fingerprint(&self, shape: &Architecture) -> String {
        let identity = format!("{} {} {}", self.weights, self.tokenizer, shape.identity());
        blake3::hash(identity.as_bytes()).to_string()
    }
}

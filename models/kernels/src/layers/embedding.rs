//! The token embedding. It stays on the host, since a pass reads few of its rows.

use burn::tensor::TensorData;

use crate::{DeviceError, Processor, Stored, Weight};

/// A row for each token.
pub enum Embedding {
    /// For the CPU, where a tied output layer has the same memory.
    Packed(Box<Weight>),
    /// For a GPU, which waits while its rows are gathered. In this order that is a plain copy.
    Rows(TensorData),
}

impl Embedding {
    /// In the layout that suits this processor.
    pub fn new(matrix: Stored, on: &Processor) -> Result<Self, DeviceError> {
        Ok(if on.is_gpu() {
            Self::Rows(matrix.into_dense())
        } else {
            Self::Packed(matrix.pack(on)?.into())
        })
    }

    /// The rows of these tokens, in any type.
    pub fn rows(&self, tokens: &[u32]) -> TensorData {
        match self {
            Self::Packed(weight) => weight.rows(tokens).into_data(),
            Self::Rows(table) => {
                let (width, dtype) = (table.shape()[1], table.dtype());
                let (bytes, len): (&[u8], _) = (table.bytes(), width * dtype.size());
                let rows = Vec::from_iter(
                    tokens.iter().map(|token| &bytes[*token as usize * len..][..len]),
                );
                TensorData::from_bytes_vec(rows.concat(), [tokens.len(), width], dtype)
            }
        }
    }
}

//! Matrices that transformers saved already quantised by bitsandbytes.

use anyhow::Result;
use kernels::{NF4_BLOCK, NF4_LEVELS, NestedScales, Nf4};
use rlcore::{bad_input, ensure_input};
use serde::Deserialize;

use super::WeightLoader;

/// Follows a quantised matrix's name, to name the JSON that describes it.
pub(super) const STATE: &str = ".quant_state.bitsandbytes__nf4";

#[derive(Deserialize)]
struct State {
    blocksize: usize,
    shape: Vec<usize>,
    nested_blocksize: Option<usize>,
    nested_offset: Option<f32>,
}

pub(super) fn read(weights: &mut WeightLoader, name: &str, shape: [usize; 2]) -> Result<Nf4> {
    let state = serde_json::from_slice(&weights.bytes(&format!("{name}{STATE}"))?);
    let state: State = state.map_err(|error| bad_input!("`{name}{STATE}` is damaged: {error}"))?;
    ensure_input!(
        state.shape == shape,
        "`{name}` is {:?}, but config.json calls for {shape:?}",
        state.shape
    );
    ensure_input!(
        state.blocksize == NF4_BLOCK && state.nested_blocksize.is_none_or(|size| size == 256),
        "`{name}` has other block sizes than bitsandbytes' usual 64 and 256"
    );
    let (len, absmax) = (shape[0] * shape[1], format!("{name}.absmax"));
    let blocks = len.div_ceil(NF4_BLOCK);
    let bytes = |weights: &mut WeightLoader, name: &str, wanted: usize| {
        let bytes = weights.bytes(name)?;
        ensure_input!(
            bytes.len() == wanted,
            "`{name}` has {} bytes, but needs {wanted}",
            bytes.len()
        );
        Ok(bytes)
    };
    let floats = |weights: &mut WeightLoader, part: &str, len: usize| {
        anyhow::Ok(weights.floats(&format!("{name}.{part}"), &[len])?.iter().collect::<Vec<f32>>())
    };
    // Some releases store the table in 16 bits. bitsandbytes itself never reads it.
    let levels = floats(weights, "quant_map", 16)?;
    ensure_input!(
        levels.iter().zip(NF4_LEVELS).all(|(stored, level)| (stored - level).abs() < 1e-2),
        "`{name}.quant_map` is not the NF4 table"
    );
    let scales = match state.nested_offset {
        None => floats(weights, "absmax", blocks)?,
        Some(offset) => {
            let codes = bytes(weights, &absmax, blocks)?;
            let levels = floats(weights, "nested_quant_map", 256)?;
            let scales = floats(weights, "nested_absmax", blocks.div_ceil(256))?;
            NestedScales { codes, levels: levels.as_slice().try_into()?, scales, offset }.values()
        }
    };
    Ok(Nf4 { shape, codes: bytes(weights, name, len.div_ceil(2))?, scales })
}

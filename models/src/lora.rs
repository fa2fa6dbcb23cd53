//! The LoRA adapter on the device, and its conversion to and from PEFT's names and shapes.

use std::collections::BTreeMap;

use anyhow::Result;
use kernels::{DeviceError, Parameters, Processor, Update};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rlcore::{Adapter, Matrices, Matrix, Seed, bad_input, config, ensure_input};

use crate::architecture::Architecture;
use crate::block::Updates;

/// The low-rank update of every linear layer, in the kernels' layout. It is immutable, so the
/// sampler and the learner share it.
pub(crate) struct Lora(Vec<Update>);

/// The adapter that a run starts with. `A` is uniform, as PEFT has it, and `B` is 0.
///
/// With `initial`, the result is equivalent to that adapter: its matrices fill the first ranks,
/// rescaled to the run's alpha, and layers that it lacks start fresh.
pub(crate) fn initialize(
    shape: &Architecture,
    lora: &config::Lora,
    seed: Seed,
    initial: Option<&Adapter>,
) -> Result<Matrices> {
    let rank = lora.rank;
    let given_rank = initial.map_or(0, |adapter| adapter.rank);
    ensure_input!(
        given_rank <= rank,
        "the adapter has rank {given_rank}, more than `model.lora.rank` ({rank}). Set that to {given_rank}"
    );
    let rescale =
        initial.map_or(1.0, |a| (a.alpha / a.rank as f64) / (lora.alpha / rank as f64)) as f32;
    let mut given = initial.map(|adapter| adapter.weights.0.clone()).unwrap_or_default();
    let mut matrices = BTreeMap::new();
    for ([a_name, b_name], [outputs, inputs]) in names(shape) {
        let mut random = ChaCha8Rng::seed_from_u64(seed.child(&a_name, 0).0);
        let bound = 1.0 / (inputs as f32).sqrt();
        let mut a: Vec<f32> =
            (0..rank * inputs).map(|_| (2.0 * random.random::<f32>() - 1.0) * bound).collect();
        let mut b = vec![0.0; outputs * rank];
        if given.contains_key(&a_name) || given.contains_key(&b_name) {
            let given_a = take(&mut given, &a_name, [given_rank, inputs])?.values;
            a[..given_a.len()].copy_from_slice(&given_a);
            let given_b = take(&mut given, &b_name, [outputs, given_rank])?.values;
            for (row, given) in b.chunks_mut(rank).zip(given_b.chunks(given_rank)) {
                row.iter_mut().zip(given).for_each(|(value, given)| *value = given * rescale);
            }
        }
        matrices.insert(a_name, Matrix { shape: [rank, inputs], values: a });
        matrices.insert(b_name, Matrix { shape: [outputs, rank], values: b });
    }
    refuse_rest(&given)?;
    Ok(Matrices(matrices))
}

/// `A` and `B` of each update. Refuses matrices that are not exactly those of an adapter of this rank.
pub(crate) fn check<'a>(
    shape: &Architecture,
    matrices: &'a Matrices,
    rank: usize,
) -> Result<Vec<[&'a Matrix; 2]>> {
    let mut rest = matrices.0.iter().map(|(name, matrix)| (name.clone(), matrix)).collect();
    let pair = |([a, b], [outputs, inputs]): ([String; 2], [usize; 2])| {
        Ok([take(&mut rest, &a, [rank, inputs])?, take(&mut rest, &b, [outputs, rank])?])
    };
    let pairs = names(shape).map(pair).collect::<Result<_>>()?;
    refuse_rest(&rest)?;
    Ok(pairs)
}

/// Copies matrices to the device, if they are those of an adapter of this rank.
pub(crate) fn upload(
    processor: &Processor,
    shape: &Architecture,
    matrices: &Matrices,
    rank: usize,
) -> Result<Parameters> {
    let pairs = check(shape, matrices, rank)?;
    let factors = Vec::from_iter(pairs.iter().flatten().map(|matrix| &matrix.values[..]));
    let linears = (0..shape.layers).flat_map(|_| shape.linears()).map(|parts| {
        let (_, [_, inputs]) = parts[0];
        (inputs, parts.into_iter().map(|(_, [outputs, _])| outputs).collect())
    });
    Ok(Parameters::upload(processor, rank, linears.collect(), &factors)?)
}

/// The reverse of [`upload`].
pub(crate) fn download(parameters: &Parameters, shape: &Architecture) -> Result<Matrices> {
    let rank = parameters.rank();
    let shapes = names(shape)
        .flat_map(|([a, b], [outputs, inputs])| [(a, [rank, inputs]), (b, [outputs, rank])]);
    let matrices = shapes.zip(parameters.read()?);
    Ok(Matrices(matrices.map(|((name, shape), values)| (name, Matrix { shape, values })).collect()))
}

impl Lora {
    pub fn new(
        processor: &Processor,
        weights: &Parameters,
        alpha: f64,
    ) -> Result<Self, DeviceError> {
        weights.updates(processor, (alpha / weights.rank() as f64) as f32).map(Self)
    }

    pub fn block(&self, index: usize) -> &Updates {
        &self.0.as_chunks().0[index]
    }
}

/// PEFT's names of `A` and `B`, with the layer's outputs and inputs, in the order of the updates.
fn names(shape: &Architecture) -> impl Iterator<Item = ([String; 2], [usize; 2])> {
    (0..shape.layers).flat_map(|block| {
        shape.projections().map(move |(path, size)| {
            (
                ["A", "B"].map(|factor| {
                    format!("base_model.model.model.layers.{block}.{path}.lora_{factor}.weight")
                }),
                size,
            )
        })
    })
}

fn take<M: std::borrow::Borrow<Matrix>>(
    matrices: &mut BTreeMap<String, M>,
    name: &str,
    shape: [usize; 2],
) -> Result<M> {
    let matrix = matrices.remove(name).ok_or_else(|| bad_input!("the adapter has no `{name}`"))?;
    let found = matrix.borrow();
    ensure_input!(
        found.shape == shape && found.values.len() == shape[0] * shape[1],
        "the adapter's `{name}` is {:?}, but this model needs {shape:?}. Was it trained on another model?",
        found.shape
    );
    Ok(matrix)
}

fn refuse_rest<M>(rest: &BTreeMap<String, M>) -> Result<()> {
    match rest.keys().next() {
        None => Ok(()),
        Some(name) => {
            Err(bad_input!("the adapter's `{name}` matches no linear layer in this model's blocks"))
        }
    }
}

//! The adapter on the device, and its passage to and from PEFT's names and shapes.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use burn::tensor::{DType, Tensor, TensorData};
use kernels::{LowRank, Processor};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rlcore::{Adapter, Matrices, Matrix, Seed, bad_input, config, ensure_input};

use crate::architecture::Architecture;
use crate::block::Updates;

/// A low-rank update of every linear layer of every block; also anything of that shape, such as a
/// gradient or a moment.
#[derive(Clone)]
pub(crate) struct Lora {
    blocks: Vec<Updates>,
    stamp: u64,
}

/// The adapter that a run starts with. `A` is uniform, as PEFT has it, and `B` is 0.
///
/// It computes what `initial` does, if that is given: its matrices fill the first ranks, rescaled to
/// the run's alpha, and layers that it leaves alone start fresh.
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
            let given_a = take(&mut given, &a_name, [given_rank, inputs])?;
            a[..given_a.len()].copy_from_slice(&given_a);
            let given_b = take(&mut given, &b_name, [outputs, given_rank])?;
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
        Ok([find(&mut rest, &a, [rank, inputs])?, find(&mut rest, &b, [outputs, rank])?])
    };
    let pairs = names(shape).map(pair).collect::<Result<_>>()?;
    refuse_rest(&rest)?;
    Ok(pairs)
}

impl Lora {
    /// In f32, to be trained.
    pub fn new(processor: &Processor, pairs: &[[&Matrix; 2]], alpha: f64) -> Result<Self> {
        Self::build(processor, pairs, alpha, |matrix| {
            let Matrix { shape, values } = transpose(matrix);
            processor.upload(TensorData::new(values, shape), DType::F32)
        })
    }

    /// As the products want it. On a GPU that is the activations' type, and PEFT's order in memory.
    pub fn frozen(processor: &Processor, pairs: &[[&Matrix; 2]], alpha: f64) -> Result<Self> {
        if !processor.is_gpu() {
            return Self::new(processor, pairs, alpha);
        }
        Self::build(processor, pairs, alpha, |matrix| {
            let data = TensorData::new(matrix.values.clone(), matrix.shape);
            processor.upload::<2>(data, processor.dtype()).transpose()
        })
    }

    fn build(
        processor: &Processor,
        pairs: &[[&Matrix; 2]],
        alpha: f64,
        upload: impl Fn(&Matrix) -> Tensor<2> + Sync,
    ) -> Result<Self> {
        let update = |[a, b]: &[&Matrix; 2]| LowRank {
            a: upload(a),
            b: upload(b),
            scale: (alpha / a.shape[0] as f64) as f32,
        };
        let updates: Vec<_> = processor.lasting(|| pairs.iter().map(update).collect());
        let lora = Self { blocks: updates.as_chunks().0.to_vec(), stamp: new_stamp() };
        kernels::check(lora.tensors())?;
        Ok(lora)
    }

    pub fn to_matrices(&self, shape: &Architecture) -> Result<Matrices> {
        let mut matrices = BTreeMap::new();
        for (name, tensor) in names(shape).flat_map(|(names, _)| names).zip(self.tensors()) {
            matrices.insert(
                name,
                transpose(&Matrix { shape: tensor.dims(), values: kernels::read(tensor)? }),
            );
        }
        Ok(Matrices(matrices))
    }

    pub fn blocks(&self) -> &[Updates] {
        &self.blocks
    }

    pub fn blocks_mut(&mut self) -> &mut [Updates] {
        self.stamp = new_stamp();
        &mut self.blocks
    }

    /// A number that is never 0. Adapters that share it have the same values.
    pub fn stamp(&self) -> u64 {
        self.stamp
    }

    /// Whether both compute the same. It reads them, until they differ.
    pub fn equals(&self, other: &Self) -> bool {
        let scales = |lora: &Self| Vec::from_iter(lora.blocks.iter().flatten().map(|u| u.scale));
        let is_same = |(a, b)| kernels::read(a).is_ok_and(|a| Ok(a) == kernels::read(b));
        scales(self) == scales(other) && self.tensors().zip(other.tensors()).all(is_same)
    }

    pub fn zeros_like(&self) -> Self {
        let mut zeros = self.clone();
        zeros.tensors_mut().for_each(|tensor| *tensor = tensor.zeros_like());
        zeros
    }

    /// `a` and then `b` of each update, block by block.
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor<2>> {
        self.blocks.iter().flatten().flat_map(|update| [&update.a, &update.b])
    }

    pub fn tensors_mut(&mut self) -> impl Iterator<Item = &mut Tensor<2>> {
        self.blocks_mut().iter_mut().flatten().flat_map(|update| [&mut update.a, &mut update.b])
    }
}

fn new_stamp() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// PEFT's names of `A` and `B`, with the layer's outputs and inputs, in the order of the updates.
fn names(shape: &Architecture) -> impl Iterator<Item = ([String; 2], [usize; 2])> {
    (0..shape.layers).flat_map(|block| {
        shape.projections().map(|(path, size)| {
            (
                ["A", "B"].map(|factor| {
                    format!("base_model.model.model.layers.{block}.{path}.lora_{factor}.weight")
                }),
                size,
            )
        })
    })
}

fn find<M: std::borrow::Borrow<Matrix>>(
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

fn take(
    matrices: &mut BTreeMap<String, Matrix>,
    name: &str,
    shape: [usize; 2],
) -> Result<Vec<f32>> {
    Ok(find(matrices, name, shape)?.values)
}

fn refuse_rest<M>(rest: &BTreeMap<String, M>) -> Result<()> {
    match rest.keys().next() {
        None => Ok(()),
        Some(name) => {
            Err(bad_input!("the adapter's `{name}` matches no linear layer in this model's blocks"))
        }
    }
}

fn transpose(matrix: &Matrix) -> Matrix {
    let [rows, columns] = matrix.shape;
    let mut values = Vec::with_capacity(rows * columns);
    for column in 0..columns {
        values.extend(matrix.values.chunks_exact(columns).map(|row| row[column]));
    }
    Matrix { shape: [columns, rows], values }
}

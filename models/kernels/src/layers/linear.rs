//! Frozen linear layers that share their input, with LoRA. The tensor cores take them as one matrix,
//! and the portable kernels one by one.

use burn::tensor::{DType, Tensor, TensorData};

use super::parameters::Factors;
use crate::{DeviceError, LowRank, Nf4, Parameters, Processor, Targets, Update, Weight};

/// A matrix of outputs by inputs on the host, as its file has it.
#[derive(Clone)]
pub enum Stored {
    /// In bf16, f16 or f32.
    Dense(TensorData),
    /// In four bits.
    Nf4(Nf4),
}

/// One of the layers that make up a [`Linear`].
pub struct Part {
    /// Its weights.
    pub matrix: Stored,
    /// One for each output.
    pub bias: Option<TensorData>,
}

/// The outputs of a [`Linear`]'s parts, or their gradients: a tensor for each, or one for all.
pub struct Projections(pub(crate) Vec<Tensor<2>>);

/// What [`Linear::scores`] gives.
pub struct Scored {
    /// As [`Weight::scores`] has them.
    pub scores: Tensor<2>,
    /// The logits, if they were saved so that the backward pass need not recompute them.
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    pub(crate) logits: Vec<[Tensor<2>; 2]>,
}

/// Up to three layers with one input. All sums are f32.
pub trait Linear: Send + Sync {
    /// Each part's outputs, for attention.
    fn project(&self, x: &Tensor<2>, update: Option<&Update>) -> Projections;

    /// `residual` plus the outputs of the only part.
    fn add_to(&self, residual: Tensor<2>, x: &Tensor<2>, update: Option<&Update>) -> Tensor<2>;

    /// `silu(first part) * second part`, and if it is to `keep` them, the parts.
    fn gated(
        &self,
        x: &Tensor<2>,
        update: Option<&Update>,
        keep: bool,
    ) -> (Tensor<2>, Option<Projections>);

    /// The parts alone, as [`Linear::gated`] keeps them.
    fn parts(&self, x: &Tensor<2>, update: &Update) -> Projections;

    /// The result of [`Linear::gated`] again, from its parts.
    fn gate(&self, parts: &Projections) -> Tensor<2>;

    /// The gradient of those parts, from that of the result.
    fn gate_backward(&self, parts: Projections, grad: Tensor<2>) -> Projections;

    /// Adds the gradients of the update to `sums`, and returns that of `x`.
    fn backward(
        &self,
        x: Tensor<2>,
        update: &Update,
        grad: Projections,
        sums: &mut Parameters,
    ) -> Tensor<2>;

    /// The only part's outputs, in f32.
    fn logits(&self, x: &Tensor<2>) -> Tensor<2>;

    /// The gradient of `x` in [`Linear::logits`], from that of the logits on the host.
    fn logits_backward(&self, x: &Tensor<2>, grad: Vec<f32>, on: &Processor) -> Tensor<2>;

    /// Uses the only part as an output layer. Only the tensor cores' kernels can `keep` the logits.
    fn scores(&self, x: &Tensor<2>, targets: &Targets, keep: bool) -> Scored;

    /// The gradient of `x` in [`Linear::scores`], from its result and the gradient of that.
    fn scores_backward(
        &self,
        x: &Tensor<2>,
        targets: &Targets,
        scored: Scored,
        grad: &Tensor<2>,
    ) -> Tensor<2>;
}

/// Each part's weights and bias.
struct PortableLinear(Vec<(Weight, Option<Tensor<2>>)>);

/// Packs layers for a processor's kernels.
pub fn linear(parts: Vec<Part>, on: &Processor) -> Result<Box<dyn Linear>, DeviceError> {
    #[cfg(feature = "gpu")]
    if on.uses_tensor_cores() {
        return super::tensor_core::linear(parts, on);
    }
    let pack = |Part { matrix, bias }| {
        Ok((matrix.pack(on)?, bias.map(|bias| on.upload::<1>(bias, on.dtype()).unsqueeze())))
    };
    Ok(Box::new(PortableLinear(parts.into_iter().map(pack).collect::<Result<_, DeviceError>>()?)))
}

impl Stored {
    /// For the portable kernels. The CPU keeps a dense matrix's precision, and a GPU gives it the
    /// activations'.
    pub fn pack(self, processor: &Processor) -> Result<Weight, DeviceError> {
        let weight = match self {
            Self::Nf4(matrix) => Weight::pack_nf4(&matrix, &processor.device),
            Self::Dense(data) => {
                let dtype: DType =
                    if processor.is_gpu() { processor.dtype() } else { data.dtype() };
                Weight::pack(processor.upload(data, dtype))
            }
        };
        weight.check()?;
        Ok(weight)
    }

    /// The values, dequantised if they are NF4.
    pub fn into_dense(self) -> TensorData {
        match self {
            Self::Dense(data) => data,
            Self::Nf4(matrix) => {
                let rows = Vec::from_iter(0..matrix.shape[0] as u32);
                Weight::pack_nf4(&matrix, &Processor::cpu().device).rows(&rows).into_data()
            }
        }
    }
}

impl From<Weight> for Box<dyn Linear> {
    fn from(weight: Weight) -> Self {
        Box::new(PortableLinear(vec![(weight, None)]))
    }
}

/// Of a layer that has one part.
impl From<Tensor<2>> for Projections {
    fn from(rows: Tensor<2>) -> Self {
        Self(vec![rows])
    }
}

impl Projections {
    /// All parts side by side.
    pub fn joined(self) -> Tensor<2> {
        Tensor::cat(self.0, 1)
    }

    pub(crate) fn into_array<const N: usize>(self) -> [Tensor<2>; N] {
        self.0.try_into().expect("they come from the same kernels, and a layer of as many parts")
    }
}

impl Linear for PortableLinear {
    fn project(&self, x: &Tensor<2>, update: Option<&Update>) -> Projections {
        let project = |(part, (weight, bias)): (usize, &(Weight, Option<Tensor<2>>))| {
            let product = weight.apply(x, update.map(|update| &factors(update)[part]));
            bias.iter().fold(product, |product, bias| product + bias.clone())
        };
        Projections(self.0.iter().enumerate().map(project).collect())
    }

    fn add_to(&self, residual: Tensor<2>, x: &Tensor<2>, update: Option<&Update>) -> Tensor<2> {
        let [product] = self.project(x, update).into_array();
        product + residual
    }

    fn gated(
        &self,
        x: &Tensor<2>,
        update: Option<&Update>,
        keep: bool,
    ) -> (Tensor<2>, Option<Projections>) {
        let parts = self.project(x, update);
        (self.gate(&parts), keep.then_some(parts))
    }

    fn parts(&self, x: &Tensor<2>, update: &Update) -> Projections {
        self.project(x, Some(update))
    }

    fn gate(&self, parts: &Projections) -> Tensor<2> {
        crate::swiglu(&parts.0[0], &parts.0[1])
    }

    fn gate_backward(&self, parts: Projections, grad: Tensor<2>) -> Projections {
        Projections(crate::swiglu_backward(&parts.0[0], &parts.0[1], &grad).into())
    }

    fn backward(
        &self,
        x: Tensor<2>,
        update: &Update,
        grad: Projections,
        sums: &mut Parameters,
    ) -> Tensor<2> {
        let grad_x = grad.0.into_iter().enumerate().map(|(part, grad)| {
            let (grad_x, LowRank { a, b, .. }) =
                self.0[part].0.backward(&x, &factors(update)[part], &grad);
            let [a_start, b_start] = update.starts[part];
            sums.add_at(a_start, a);
            sums.add_at(b_start, b);
            grad_x
        });
        grad_x.reduce(|sum, term| sum + term).expect("a layer has a part")
    }

    fn logits(&self, x: &Tensor<2>) -> Tensor<2> {
        self.0[0].0.logits(x)
    }

    fn logits_backward(&self, x: &Tensor<2>, grad: Vec<f32>, on: &Processor) -> Tensor<2> {
        let shape = [x.dims()[0], grad.len() / x.dims()[0]];
        self.0[0].0.logits_backward(x, &on.upload(TensorData::new(grad, shape), on.dtype()))
    }

    fn scores(&self, x: &Tensor<2>, targets: &Targets, _: bool) -> Scored {
        Scored { scores: self.0[0].0.scores(x, targets), logits: Vec::new() }
    }

    fn scores_backward(
        &self,
        x: &Tensor<2>,
        targets: &Targets,
        scored: Scored,
        grad: &Tensor<2>,
    ) -> Tensor<2> {
        self.0[0].0.scores_backward(x, targets, &scored.scores, grad)
    }
}

fn factors(update: &Update) -> &[LowRank] {
    match &update.factors {
        Factors::Separate(factors) => factors,
        #[cfg(feature = "gpu")]
        Factors::Fused { .. } => unreachable!("an update is made for its layer's processor"),
    }
}

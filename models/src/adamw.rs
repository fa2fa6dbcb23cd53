//! AdamW as PyTorch defines it, with one clip for all gradients together.
//!
//! burn's own clips each tensor by itself, and keys its state by random ids, which a reload loses.

use anyhow::{Result, ensure};
use burn::tensor::Tensor;
use rlcore::NotFinite;
use rltrain::AdamW;

use crate::lora::Lora;

/// The optimiser's state.
pub(crate) struct Moments {
    pub updates: u64,
    pub mean: Lora,
    pub variance: Lora,
}

impl Moments {
    pub fn new(weights: &Lora) -> Self {
        Self { updates: 0, mean: weights.zeros_like(), variance: weights.zeros_like() }
    }

    /// Returns the gradient's norm before clipping. If that is not finite, nothing changes.
    pub fn update(&mut self, weights: &mut Lora, gradient: &Lora, settings: &AdamW) -> Result<f64> {
        let squares: Vec<_> =
            gradient.tensors().map(|tensor| (tensor.clone() * tensor.clone()).sum()).collect();
        // Joining them would hide the failure of any but the last.
        kernels::check(&squares)?;
        let norm =
            kernels::read(&Tensor::cat(squares, 0))?.into_iter().map(f64::from).sum::<f64>().sqrt();
        ensure!(norm.is_finite(), NotFinite("the gradient".into()));
        let clip = match settings.max_grad_norm {
            0.0 => 1.0,
            most => (most / (norm + 1e-6)).min(1.0),
        };

        self.updates += 1;
        let [beta1, beta2] = settings.betas;
        let [unbias1, unbias2] = settings.betas.map(|beta| 1.0 - beta.powf(self.updates as f64));
        let moments = self.mean.tensors_mut().zip(self.variance.tensors_mut());
        for ((weight, gradient), (mean, variance)) in
            weights.tensors_mut().zip(gradient.tensors()).zip(moments)
        {
            mean.inplace(|mean| mean * beta1 + gradient.clone() * (clip * (1.0 - beta1)));
            let square = gradient.clone() * gradient.clone() * (clip * clip * (1.0 - beta2));
            variance.inplace(|variance| variance * beta2 + square);
            let spread = (variance.clone() / unbias2).sqrt() + settings.epsilon;
            let change = mean.clone() * (settings.lr / unbias1) / spread;
            weight.inplace(|weight| weight * (1.0 - settings.lr * settings.weight_decay) - change);
        }
        kernels::check(weights.tensors())?;
        Ok(norm)
    }
}

//! AdamW as PyTorch defines it, with one clip for all gradients together.
//!
//! burn's own clips each tensor by itself, and keys its state by random ids, which a reload loses.

use anyhow::{Result, ensure};
use kernels::{AdamStep, Parameters};
use rlcore::NotFinite;
use rltrain::AdamW;

/// The optimiser's state.
pub(crate) struct Moments {
    pub updates: u64,
    pub mean: Parameters,
    pub variance: Parameters,
}

impl Moments {
    pub fn new(weights: &Parameters) -> Self {
        Self { updates: 0, mean: weights.zeros_like(), variance: weights.zeros_like() }
    }

    /// Returns the gradient's norm before clipping. If that is not finite, nothing changes.
    pub fn update(
        &mut self,
        weights: &mut Parameters,
        gradient: &Parameters,
        settings: &AdamW,
    ) -> Result<f64> {
        let norm = gradient.norm()?;
        ensure!(norm.is_finite(), NotFinite("the gradient".into()));
        let clip = match settings.max_grad_norm {
            0.0 => 1.0,
            max_norm => (max_norm / (norm + 1e-6)).min(1.0),
        };

        self.updates += 1;
        let [beta1, beta2] = settings.betas;
        let [mean_bias, variance_bias] =
            settings.betas.map(|beta| 1.0 - beta.powf(self.updates as f64));
        let step = AdamStep {
            betas: settings.betas.map(|beta| beta as f32),
            gains: [clip * (1.0 - beta1), clip * clip * (1.0 - beta2)].map(|gain| gain as f32),
            variance_bias: variance_bias as f32,
            epsilon: settings.epsilon as f32,
            rate: (settings.lr / mean_bias) as f32,
            decay: (1.0 - settings.lr * settings.weight_decay) as f32,
        };
        weights.adamw([&mut self.mean, &mut self.variance], gradient, &step);
        weights.check()?;
        Ok(norm)
    }
}

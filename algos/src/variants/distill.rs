//! On-policy distillation (arXiv 2306.13649): the student samples, and moves towards a teacher's
//! distribution at each of its own tokens.

use anyhow::{Result, ensure};
use rltrain::{Algorithm, Datum, Loss, LossInputs, Step, Teacher};
use serde::{Deserialize, Serialize};

use super::STD_EPS;
use crate::{Composed, Reduction, Variant, advantage, check, divergence, objective};

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Distill {
    /// A folder or a Hub id. It must have the student's vocabulary.
    teacher: String,
    /// The divergence: 1 is the reverse KL, 0 the forward KL, and between them lies the generalised
    /// Jensen-Shannon divergence.
    beta: f64,
    /// The two models are compared on the sampled token and this many of the teacher's likeliest.
    /// All other tokens count as one. vLLM gives up to 20, unless `--max-logprobs` allows more.
    top_k: usize,
    /// The weight of GRPO's loss on the rewards, which is added to the divergence.
    reward_coef: f64,
    /// In that loss, the ratio is clipped to between `1 - clip_eps` and `1 + clip_eps`.
    clip_eps: f64,
}

rlcore::register!(dyn Algorithm, "distill", Composed<Distill>);

impl Default for Distill {
    fn default() -> Self {
        Self { teacher: String::new(), beta: 1.0, top_k: 20, reward_coef: 0.0, clip_eps: 0.2 }
    }
}

impl Variant for Distill {
    fn teacher(&self) -> Option<Teacher> {
        Some(Teacher { model: self.teacher.clone(), top_k: self.top_k })
    }

    fn credit(&self, step: &Step<'_>) -> Result<Vec<Datum>> {
        Ok(advantage::among_peers(step, |rewards| {
            let advantages = advantage::standardized(rewards, STD_EPS);
            advantages.into_iter().map(|advantage| advantage * self.reward_coef as f32).collect()
        }))
    }

    fn loss(&self, x: &LossInputs) -> Loss {
        let mut loss =
            objective::clipped(objective::ratio(x), &x.advantages, self.clip_eps, self.clip_eps);
        let Some(teacher) = &x.teacher else { return loss };
        let divergence = divergence::jensen_shannon(teacher, self.beta);
        loss.per_token = loss.per_token + divergence.clone();
        loss.with("divergence", divergence)
    }

    fn reduction(&self) -> Reduction {
        Reduction::TokenMean
    }

    fn compares(&self) -> bool {
        self.reward_coef > 0.0
    }

    fn anchor_paths(&mut self) {
        rlcore::config::anchor_path(&mut self.teacher);
    }

    fn check(&self) -> Result<()> {
        ensure!(
            !self.teacher.trim().is_empty(),
            "`teacher` is empty. Name the model to learn from"
        );
        check::within("beta", self.beta, (0.0..=1.0).contains(&self.beta), "from 0 to 1")?;
        check::within("top_k", self.top_k as f64, self.top_k <= 1024, "at most 1024")?;
        check::unsigned("reward_coef", self.reward_coef)?;
        check::fraction("clip_eps", self.clip_eps)
    }
}

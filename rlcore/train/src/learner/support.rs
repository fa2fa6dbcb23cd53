//! The tokens on which the policy is compared with a teacher: at each position the sampled one, and
//! the teacher's likeliest.

use anyhow::{Context, Result, ensure};
use burn::tensor::{Bool, Int, Tensor, TensorData};

use crate::{Batch, Datum, TeacherInputs};

/// For each datum and each of its sampled tokens: targets of the batch, with the teacher's log-probs.
pub(super) struct Support(Vec<Vec<Vec<(usize, f32)>>>);

impl Support {
    /// Adds the teacher's likeliest tokens to the batch's targets.
    pub fn add_to(batch: &mut Batch, data: &[Datum]) -> Result<Self> {
        let picks = batch.picks.clone();
        let mut index = batch.widen();
        let mut support = Vec::new();
        for (datum, picks) in data.iter().zip(picks) {
            let scored = datum.teacher_logprobs.as_ref().context("the teacher scored no datum")?;
            ensure!(
                scored.len() == picks.len(),
                "the teacher has {} log-probs for {} tokens",
                scored.len(),
                picks.len()
            );
            let positions = picks.into_iter().zip(scored).map(|(sampled, teacher)| {
                let top =
                    teacher.top.iter().map(|&(token, logprob)| (index(sampled, token), logprob));
                let others = top.filter(|(target, _)| *target != sampled);
                [(sampled, teacher.logprob)].into_iter().chain(others).collect()
            });
            support.push(positions.collect());
        }
        Ok(Self(support))
    }

    /// `logprobs` has one for each target, and `masked` a row for each datum.
    pub fn inputs(&self, logprobs: Tensor<1>, masked: &Tensor<2, Bool>) -> TeacherInputs {
        let [rows, width] = masked.dims();
        let depth = self.0.iter().flatten().map(Vec::len).max().unwrap_or(1);
        let (shape, len) = ([rows, width, depth], rows * width * depth);
        let mut targets = vec![0_i64; len];
        let mut teacher = vec![0.0_f32; len];
        let mut present = vec![0.0_f32; len];
        for (row, positions) in self.0.iter().enumerate() {
            for (position, tokens) in positions.iter().enumerate() {
                for (at, &(target, logprob)) in ((row * width + position) * depth..).zip(tokens) {
                    (targets[at], teacher[at], present[at]) = (target as i64, logprob, 1.0);
                }
            }
        }
        let device = logprobs.device();
        let table = |values| Tensor::<3>::from_data(TensorData::new(values, shape), &device);
        let mask = table(present) * masked.clone().bool_not().float().unsqueeze_dim(2);
        let targets = Tensor::<1, Int>::from_data(TensorData::new(targets, [len]), &device);
        TeacherInputs {
            logprobs: logprobs.select(0, targets).reshape(shape) * mask.clone(),
            teacher_logprobs: table(teacher) * mask.clone(),
            mask,
        }
    }
}

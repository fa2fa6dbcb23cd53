//! How far the policy's distribution is from its teacher's.

use rltrain::TeacherInputs;
use rltrain::tensor::Tensor;

/// The least mass of the tokens that are not compared one by one, so that its log is finite.
const MIN_REST: f32 = 1e-7;

/// At each token, `beta KL(teacher ‖ m) + (1 - beta) KL(policy ‖ m)`, where `m` is `beta` of the
/// teacher and the rest of the policy. As in TRL, 0 gives `KL(teacher ‖ policy)` and 1 gives
/// `KL(policy ‖ teacher)`.
///
/// All tokens that the teacher did not score count as one, which can only lower the value.
pub fn jensen_shannon(x: &TeacherInputs, beta: f64) -> Tensor<2> {
    let with_rest = |logprobs: &Tensor<3>| {
        let rest = 1.0_f32 - (logprobs.clone().exp() * x.mask.clone()).sum_dim(2);
        Tensor::cat(vec![logprobs.clone(), rest.clamp_min(MIN_REST).log()], 2)
    };
    let (policy, teacher) = (with_rest(&x.logprobs), with_rest(&x.teacher_logprobs));
    // Where there is no choice both log-probs are 0, and so is the term.
    let kl = |p: &Tensor<3>, q: &Tensor<3>| p.clone().exp() * (p.clone() - q.clone());
    let terms = if beta == 0.0 {
        kl(&teacher, &policy)
    } else if beta == 1.0 {
        kl(&policy, &teacher)
    } else {
        let mixture = teacher.clone().exp() * beta + policy.clone().exp() * (1.0 - beta);
        let mixture = mixture.clamp_min(f32::MIN_POSITIVE).log();
        kl(&teacher, &mixture) * beta + kl(&policy, &mixture) * (1.0 - beta)
    };
    terms.sum_dim(2).squeeze_dim(2)
}

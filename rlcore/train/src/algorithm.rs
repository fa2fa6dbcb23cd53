//! Credit and loss: all that differs between one paper and the next.

use anyhow::Result;
use burn::tensor::Tensor;
use rlcore::config::Settings;
use rlcore::registry::Kind;
use rlcore::{Group, Segment, Stateful, TokenLogprobs, Trace, TraceId, Weights};
use serde::{Deserialize, Serialize};

use crate::Policy;
use crate::micro_batch::{SegmentId, logprobs};

/// Turns scored groups into a loss; chosen with `algorithm.use`.
///
/// The loop minimises the sum of [`Loss::per_token`] times [`Datum::weights`]. The weights span a
/// whole update, so the micro-batch size cannot change the gradient.
///
/// ```
/// use rlcore::{Json, Stateful};
/// use rltrain::{Algorithm, Datum, Loss, LossInputs, Needs, Step};
///
/// /// REINFORCE with no baseline, averaged over tokens.
/// struct Reinforce;
///
/// impl Algorithm for Reinforce {
///     fn needs(&self) -> Needs {
///         Needs::default()
///     }
///     fn credit(&mut self, step: &Step<'_>) -> anyhow::Result<Vec<Datum>> {
///         let peers = step.peers().flatten();
///         Ok(peers.flat_map(|(group, trace, reward)| step.data(group, trace, reward)).collect())
///     }
///     fn normalize(&self, update: &mut [Datum]) {
///         let tokens: f32 = update.iter().flat_map(|datum| &datum.weights).sum();
///         update.iter_mut().flat_map(|datum| &mut datum.weights).for_each(|w| *w /= tokens);
///     }
///     fn loss(&self, x: &LossInputs) -> Loss {
///         Loss::new(-x.logprobs.clone() * x.advantages.clone())
///     }
/// }
///
/// impl Stateful for Reinforce {
///     fn save(&self) -> anyhow::Result<Json> { Ok(Json::Null) }
///     fn restore(&mut self, _: Json) -> anyhow::Result<()> { Ok(()) }
/// }
/// ```
pub trait Algorithm: Stateful + Send + Sync {
    /// What [`Algorithm::loss`] reads beyond what comes for free.
    fn needs(&self) -> Needs;

    /// The model that it distils from, if any. [`LossInputs::teacher`] is then there.
    fn teacher(&self) -> Option<Teacher> {
        None
    }

    /// How many more groups to roll out before this step learns. It is asked until it says 0.
    fn more_groups(&mut self, _step: &Step<'_>) -> Result<usize> {
        Ok(0)
    }

    /// Chooses what to train on, and with which advantages. A weight of 0 masks its token.
    fn credit(&mut self, step: &Step<'_>) -> Result<Vec<Datum>>;

    /// Divides the weights of one optimiser update by its denominator.
    fn normalize(&self, update: &mut [Datum]);

    /// Says `false` only if this datum's loss and gradient are exactly 0. It is then not computed,
    /// though it still counts in the denominator.
    fn has_gradient(&self, _datum: &Datum) -> bool {
        true
    }

    /// The loss of each token. A row must not depend on the other rows.
    fn loss(&self, inputs: &LossInputs) -> Loss;
}

/// The costly inputs that an [`Algorithm`] asks for.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Needs {
    /// [`LossInputs::reference_logprobs`], which take a forward pass.
    pub reference: bool,
    /// The tasks' reference solutions in place of sampled ones, each as a group of one.
    pub demonstrations: bool,
}

/// A model whose log-probs an [`Algorithm`] asks for. A [`Scorer`](rlcore::Scorer) gives them.
#[derive(Clone, Debug)]
pub struct Teacher {
    /// A folder or a Hub id.
    pub model: String,
    /// How many of its likeliest tokens are scored at each position, beside the sampled one.
    pub top_k: usize,
}

/// The scored groups of one step.
#[non_exhaustive]
pub struct Step<'a> {
    /// In the order drawn.
    pub groups: &'a [Group],
    /// The run's settings.
    pub settings: &'a Settings,
    policy: &'a dyn Policy,
}

/// One segment to train on. Each list has a value for every sampled token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Datum {
    /// Which segment.
    pub segment: SegmentId,
    /// How much better than its baseline each token did.
    pub advantages: Vec<f32>,
    /// Each token's share of the loss.
    pub weights: Vec<f32>,
    /// Under the weights that the step starts from. The loop fills these in, unless `credit` did.
    pub old_logprobs: Option<Vec<f32>>,
    /// Under the reference. The loop fills these in if they are needed, unless `credit` did.
    pub reference_logprobs: Option<Vec<f32>>,
    /// Under [`Algorithm::teacher`]. The loop fills these in.
    pub teacher_logprobs: Option<Vec<TokenLogprobs>>,
}

/// One micro-batch, as `[segments, tokens]`. Every tensor is 0 where the mask is, so that no
/// function of padding can overflow.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LossInputs {
    /// Under the current weights. Differentiable.
    pub logprobs: Tensor<2>,
    /// The same values with no gradient. Make a stop-gradient from these, and the
    /// [kit](crate::kit) can tell it from a gradient that was lost.
    pub fixed_logprobs: Tensor<2>,
    /// Of the current distribution at each token. Differentiable.
    pub entropy: Tensor<2>,
    /// The trainer's own, under the weights that the step starts from.
    pub old_logprobs: Tensor<2>,
    /// As the sampler reported them.
    pub sampler_logprobs: Tensor<2>,
    /// There if [`Needs::reference`] is set.
    pub reference_logprobs: Option<Tensor<2>>,
    /// From [`Datum::advantages`], times the importance weights if those are on.
    pub advantages: Tensor<2>,
    /// 1 for tokens whose weight is not 0.
    pub mask: Tensor<2>,
    /// There if the algorithm has an [`Algorithm::teacher`].
    pub teacher: Option<TeacherInputs>,
}

/// The policy beside its teacher, as `[segments, tokens, choices]`. The first choice is the sampled
/// token, and the others are the teacher's likeliest. No token stands twice.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TeacherInputs {
    /// Under the current weights. Differentiable.
    pub logprobs: Tensor<3>,
    /// Under the teacher.
    pub teacher_logprobs: Tensor<3>,
    /// 1 where there is a choice. Both log-probs are 0 elsewhere.
    pub mask: Tensor<3>,
}

/// What [`Algorithm::loss`] gives, in the shape of its inputs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Loss {
    /// To be weighted, summed and minimised.
    pub per_token: Tensor<2>,
    /// Each is logged as its mean over the unmasked tokens.
    pub metrics: Vec<(&'static str, Tensor<2>)>,
}

impl Kind for dyn Algorithm {
    const TABLE: &'static str = "algorithm";
}

impl<'a> Step<'a> {
    /// The step made of these groups.
    pub fn new(groups: &'a [Group], settings: &'a Settings, policy: &'a dyn Policy) -> Self {
        Self { groups, settings, policy }
    }

    /// The sets of [`Group::peers`] of every group, as group index, trace and reward.
    pub fn peers(&self) -> impl Iterator<Item = Vec<(usize, TraceId, f32)>> + use<'a> {
        self.groups.iter().enumerate().flat_map(|(index, group)| {
            let label = move |(trace, reward)| (index, trace, reward);
            group.peers().into_iter().map(move |set| set.into_iter().map(label).collect())
        })
    }

    /// The trace at `id` in a group, if there is one.
    pub fn trace(&self, group: usize, id: TraceId) -> Option<&'a Trace> {
        self.groups.get(group)?.trace(id)
    }

    /// A datum for each segment of a trace, with this advantage and weight 1 on every token.
    pub fn data(&self, group: usize, trace: TraceId, advantage: f32) -> Vec<Datum> {
        let found = self.trace(group, trace);
        let lengths = found.into_iter().flat_map(|trace| &trace.segments).map(Segment::sampled_len);
        let datum = |(segment, len)| Datum {
            segment: SegmentId { group, trace, segment },
            advantages: vec![advantage; len],
            weights: vec![1.0; len],
            old_logprobs: None,
            reference_logprobs: None,
            teacher_logprobs: None,
        };
        lengths.enumerate().filter(|(_, len)| *len > 0).map(datum).collect()
    }

    /// The log-probs of the data's tokens, for credit that depends on them. Store them in the data,
    /// and the loop will not compute them again.
    pub fn logprobs(&self, data: &[Datum], weights: Weights) -> Result<Vec<Vec<f32>>> {
        let segments: Vec<_> = data.iter().map(|datum| datum.segment).collect();
        logprobs(self.policy, self.groups, &segments, weights, self.settings)
    }
}

impl Loss {
    /// A loss with no metrics.
    pub fn new(per_token: Tensor<2>) -> Self {
        Self { per_token, metrics: Vec::new() }
    }

    /// Adds a metric.
    pub fn with(mut self, name: &'static str, per_token: Tensor<2>) -> Self {
        self.metrics.push((name, per_token));
        self
    }
}

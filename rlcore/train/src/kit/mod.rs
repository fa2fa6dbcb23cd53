//! A test kit for any [`Algorithm`]. It needs no model, and takes well under a second.
//!
//! ```no_run
//! # let config = rlcore::config::Sources::default().resolve()?;
//! let mut algorithm = config.build::<dyn rltrain::Algorithm>()?;
//! rltrain::kit::check(algorithm.as_mut(), &config)?;
//! # anyhow::Ok(())
//! ```

mod fixture;

use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use burn::tensor::Tensor;
use rlcore::config::Settings;
use rlcore::{Group, Json, Seed, Stateful, TokenLogprobs};

use self::fixture::TablePolicy;
use crate::{Algorithm, Datum, Loss, LossInputs, Metrics, Needs, Step, Teacher, accumulate};

/// How far a score is moved for a finite difference.
const DELTA: f32 = 0.01;

/// The algorithm, with its stop-gradients held where the first micro-batch had them, and with no
/// datum skipped.
struct FixedStopGradients<'a>(&'a dyn Algorithm, OnceLock<Tensor<2>>);

/// Takes the algorithm through the real learner, on made-up groups whose completions have moved away
/// from the old and the reference policy. The error says which of these does not hold:
///
/// - Its gradient is that of its loss, by finite differences of each log-prob and entropy.
/// - A masked token counts as if it had not been sampled.
/// - The split into micro-batches changes nothing.
/// - What [`Algorithm::has_gradient`] skips has none.
pub fn check(algorithm: &mut dyn Algorithm, settings: &Settings) -> Result<()> {
    let mut whole = settings.clone();
    (whole.train.batch_size, whole.train.micro_batch_tokens) = (fixture::GROUPS, usize::MAX);
    let mut apart = whole.clone();
    apart.train.micro_batch_tokens = 1;
    let policy = TablePolicy::new();
    let groups = fixture::groups()?;
    let mut data = algorithm.credit(&Step::new(&groups, &whole, &policy)).context("`credit`")?;
    for datum in &mut data {
        let tokens = &datum.segment.find(&groups)?.turns[0].sampled;
        let moved = |label| {
            let noise = |token: u32| Seed(0).child(label, token.into()).uniform() as f32 - 0.5;
            Some(tokens.iter().map(|token| policy.logprob(*token) + 0.8 * noise(*token)).collect())
        };
        (datum.old_logprobs, datum.reference_logprobs) = (moved("old"), moved("reference"));
        // The teacher's other choice is the token that follows in the table.
        let taught = |token: &u32| {
            let other = (token + 1) % fixture::TOKENS as u32;
            let logprob =
                |label, token: u32| -1.0 - Seed(0).child(label, token.into()).uniform() as f32;
            TokenLogprobs {
                logprob: logprob("own", *token),
                top: vec![(other, logprob("top", other))],
            }
        };
        datum.teacher_logprobs = Some(tokens.iter().map(taught).collect());
    }

    let algorithm = &*algorithm;
    let gradient = |algorithm: &dyn Algorithm, groups: &[Group], data: &[Datum], settings| {
        anyhow::Ok(update(TablePolicy::new(), algorithm, groups, data, settings)?.1)
    };
    let expected = gradient(algorithm, &groups, &data, &whole)?;
    ensure!(expected.iter().any(|slope| *slope != 0.0), "the gradient is 0 for every token");

    let (masked, shorter, shortened) = without_last_tokens(&groups, &data);
    same(&gradient(algorithm, &groups, &masked, &apart)?, &gradient(algorithm, &shorter, &shortened, &apart)?)
        .context("masking: a token of weight 0 changes the gradient. Count tokens by `mask` in `loss`, and by their weights in `normalize`")?;
    same(&gradient(algorithm, &groups, &data, &apart)?, &expected)
        .context("the split into micro-batches changes the gradient. Let no row of `loss` depend on another, and leave averages to `normalize`")?;
    let fixed = FixedStopGradients(algorithm, OnceLock::new());
    same(&gradient(&fixed, &groups, &data, &whole)?, &expected)
        .context("`has_gradient` skips a datum that has one")?;
    check_slopes(&expected, |policy| Ok(update(policy, &fixed, &groups, &data, &whole)?.0))
}

/// The loss and gradient of one update.
fn update(
    mut policy: TablePolicy,
    algorithm: &dyn Algorithm,
    groups: &[Group],
    data: &[Datum],
    settings: &Settings,
) -> Result<(f64, Vec<f32>)> {
    let mut metrics = Metrics::default();
    accumulate(&mut policy, algorithm, groups, &mut data.to_vec(), settings, &mut metrics)?;
    Ok((metrics.loss, policy.gradient))
}

/// Each slope must lie between the differences to the left and the right, which holds at a clip too.
fn check_slopes(gradient: &[f32], loss: impl Fn(TablePolicy) -> Result<f64>) -> Result<()> {
    let here = loss(TablePolicy::new())?;
    let slack = 0.01 * largest(gradient);
    for (index, slope) in gradient.iter().enumerate() {
        let difference = |delta: f32| {
            let mut policy = TablePolicy::new();
            policy.scores[index] += delta;
            anyhow::Ok(((loss(policy)? - here) / f64::from(delta)) as f32)
        };
        let (left, right) = (difference(-DELTA)?, difference(DELTA)?);
        ensure!(
            (left.min(right) - slack..=left.max(right) + slack).contains(slope),
            "finite differences: the gradient of {} is {slope}, but the loss changes by {left} to \
             {right}. For a stop-gradient use `fixed_logprobs`, and not `detach`",
            fixture::describe(index)
        );
    }
    Ok(())
}

/// The data with each last token masked; and the groups and data with that token gone.
fn without_last_tokens(groups: &[Group], data: &[Datum]) -> (Vec<Datum>, Vec<Group>, Vec<Datum>) {
    let (mut masked, mut groups, mut shortened) = (data.to_vec(), groups.to_vec(), data.to_vec());
    for datum in &mut masked {
        datum.weights.iter_mut().rev().take(1).for_each(|weight| *weight = 0.0);
    }
    let episodes = groups.iter_mut().flat_map(|group| &mut group.episodes).flatten();
    for segment in episodes.flat_map(|episode| &mut episode.traces[0].segments) {
        segment.turns[0].sampled.pop();
        segment.turns[0].logprobs.pop();
    }
    for datum in &mut shortened {
        let Datum { advantages, weights, old_logprobs, reference_logprobs, .. } = datum;
        datum.teacher_logprobs.as_mut().and_then(Vec::pop);
        for values in
            [advantages, weights].into_iter().chain(old_logprobs).chain(reference_logprobs)
        {
            values.pop();
        }
    }
    (masked, groups, shortened)
}

fn same(found: &[f32], expected: &[f32]) -> Result<()> {
    let slack = 1e-4 * largest(expected);
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        let name = fixture::describe(index);
        ensure!((found - expected).abs() <= slack, "that of {name} is {found} against {expected}");
    }
    Ok(())
}

fn largest(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |largest, value| value.abs().max(largest))
}

impl Algorithm for FixedStopGradients<'_> {
    fn needs(&self) -> Needs {
        self.0.needs()
    }

    fn teacher(&self) -> Option<Teacher> {
        self.0.teacher()
    }

    fn credit(&mut self, _: &Step<'_>) -> Result<Vec<Datum>> {
        anyhow::bail!("credit has been given already")
    }

    fn normalize(&self, update: &mut [Datum]) {
        self.0.normalize(update);
    }

    fn loss(&self, inputs: &LossInputs) -> Loss {
        let fixed_logprobs = self.1.get_or_init(|| inputs.fixed_logprobs.clone()).clone();
        self.0.loss(&LossInputs { fixed_logprobs, ..inputs.clone() })
    }
}

impl Stateful for FixedStopGradients<'_> {
    fn save(&self) -> Result<Json> {
        self.0.save()
    }

    fn restore(&mut self, _: Json) -> Result<()> {
        Ok(())
    }
}

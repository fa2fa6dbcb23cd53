//! The models beside the one in training: those that write tasks, and the one that is distilled from.

use anyhow::{Context, Result, ensure};
use rlcore::{Config, Group, LocalModels, NotFinite, Scorer, Template, TokenLogprobs};

use crate::{Algorithm, Datum, Policy};

/// The teacher of an algorithm that distils.
pub(super) struct Distiller {
    scorer: Box<dyn Scorer>,
    top_k: usize,
    /// The student's last token. Models with one tokenizer may pad their output layers differently.
    last_token: u32,
}

/// Loads the models that task sources have asked for, and returns the policy that `load_policy`
/// gives. That comes last, so that its memory plan has what the others leave.
pub(super) fn load_with_policy(
    config: &Config,
    models: &LocalModels,
    load_policy: impl FnOnce() -> Result<Box<dyn Policy>>,
) -> Result<Box<dyn Policy>> {
    let (own, others): (Vec<_>, Vec<_>) =
        models.requested().into_iter().partition(|model| model.name() == LocalModels::OWN);
    for model in others {
        let teacher: Box<dyn Policy> =
            config.for_teacher(model.name()).build().context("`model.teacher`")?;
        model.load(teacher.sampler(), teacher.template());
    }
    let policy = load_policy()?;
    own.iter().for_each(|model| model.load(policy.sampler(), policy.template()));
    Ok(policy)
}

impl Distiller {
    /// `None` unless the algorithm has a teacher.
    pub fn new(config: &Config, algorithm: &dyn Algorithm) -> Result<Option<Self>> {
        let Some(teacher) = algorithm.teacher() else { return Ok(None) };
        let scorer =
            config.for_teacher(&teacher.model).build().context("the algorithm's teacher")?;
        Ok(Some(Self { scorer, top_k: teacher.top_k, last_token: u32::MAX }))
    }

    /// Refuses a teacher with another vocabulary.
    pub async fn check(&mut self, student: &dyn Template) -> Result<()> {
        self.last_token = student.vocabulary().into_keys().next_back().unwrap_or(u32::MAX);
        self.scorer.check(student).await
    }

    /// Fills in [`Datum::teacher_logprobs`].
    pub async fn score(&self, groups: &[Group], data: &mut [Datum]) -> Result<()> {
        let segments = data.iter().map(|datum| datum.segment.find(groups));
        let segments = segments.collect::<Result<Vec<_>>>()?;
        let scored = self.scorer.score(&segments, self.top_k).await.context("the teacher")?;
        ensure!(scored.len() == data.len(), "the teacher did not score every completion");
        for (datum, mut tokens) in data.iter_mut().zip(scored) {
            for TokenLogprobs { logprob, top } in &mut tokens {
                top.retain(|(id, _)| *id <= self.last_token);
                let is_finite = logprob.is_finite() && top.iter().all(|(_, one)| one.is_finite());
                ensure!(is_finite, NotFinite("the teacher's log-probs".into()));
            }
            datum.teacher_logprobs = Some(tokens);
        }
        Ok(())
    }
}

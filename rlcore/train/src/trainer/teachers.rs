//! The models beside the one in training: those that write tasks, and the one that is distilled from.

use anyhow::{Context, Result, ensure};
use rlcore::{Config, Group, LocalModel, LocalModels, NotFinite, Scorer, Template, TokenLogprobs};

use crate::{Datum, Policy, Teacher};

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
    others.iter().try_for_each(|model| load_teacher(config, model))?;
    let policy = load_policy()?;
    own.iter().for_each(|model| model.load(policy.sampler(), policy.template()));
    Ok(policy)
}

/// Loads a model that a task source has asked for, with weights of its own.
pub fn load_teacher(config: &Config, model: &LocalModel) -> Result<()> {
    let teacher: Box<dyn Policy> = match model.name() {
        LocalModels::OWN => config.build()?,
        name => config.for_teacher(name).build().context("`model.teacher`")?,
    };
    model.load(teacher.sampler(), teacher.template());
    Ok(())
}

/// Loads an algorithm's teacher, and returns it with its `top_k`.
pub(super) fn load_scorer(config: &Config, teacher: Teacher) -> Result<(Box<dyn Scorer>, usize)> {
    let scorer = config.for_teacher(&teacher.model).build().context("the algorithm's teacher")?;
    Ok((scorer, teacher.top_k))
}

impl Distiller {
    /// Refuses a teacher with another vocabulary.
    pub async fn new(
        scorer: Box<dyn Scorer>,
        top_k: usize,
        student: &dyn Template,
    ) -> Result<Self> {
        scorer.check(student).await?;
        let last_token = student.vocabulary().into_keys().next_back().unwrap_or(u32::MAX);
        Ok(Self { scorer, top_k, last_token })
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

//! Deduplication: keeping copies of earlier problems, and of the evaluation's, out of
//! training.
//!
//! Words and code find the candidates, and the new reference is run on their cases. So a retold
//! copy is caught, and a problem that differs in one word that matters is not.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use rlcore::Task;

use super::queue::ProblemQueue;
use super::similarity::{Fingerprint, summary};
use super::stats::Reason;
use super::weak_tests::{contains_words, words};
use crate::data::spec::CodeSpec;

/// The share of common words from which a problem is a copy unless execution shows otherwise.
const CLOSE_TO_EARLIER: f64 = 0.8;
const CLOSE_TO_HELD_OUT: f64 = 0.6;

/// Runs one kind of reference solution.
#[async_trait]
pub(super) trait Tester: Send + Sync {
    /// Whether `code` passes another problem's tests; `None` if it cannot run on them.
    async fn solves(&self, code: &str, known: &CodeSpec) -> Result<Option<bool>>;
}

/// The evaluation's tasks.
pub(super) struct HeldOut(Vec<(Fingerprint, Known)>);

/// A new problem, and what it has been compared with.
pub(super) struct Candidate<'a> {
    id: String,
    statement: String,
    fingerprint: Fingerprint,
    reference: String,
    tester: &'a dyn Tester,
    cleared: HashSet<String>,
}

struct Known {
    id: String,
    summary: String,
    /// `None` unless it is a code task.
    spec: Option<CodeSpec>,
}

impl HeldOut {
    pub fn new(tasks: &[Task]) -> Self {
        Self(tasks.iter().map(|task| (Fingerprint::of_task(task), Known::of(task))).collect())
    }
}

impl<'a> Candidate<'a> {
    /// `prose` is the statement without its examples.
    pub fn new(prose: &str, statement: &str, reference: String, tester: &'a dyn Tester) -> Self {
        let words = Vec::from_iter(prose.split_whitespace()).join(" ").to_lowercase();
        let id = format!("teacher-{}", &blake3::hash(words.as_bytes()).to_hex()[..16]);
        let fingerprint = Fingerprint::new(statement, &reference);
        let cleared = HashSet::new();
        Self { id, statement: statement.to_lowercase(), fingerprint, reference, tester, cleared }
    }

    /// Equal for statements that differ only in their examples, spacing and letter case.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// A variation must differ from the task that it varies.
    pub async fn check_original(&self, original: &Task) -> Result<()> {
        let is_copy = self.is_copy_of(&Known::of(original), false).await?;
        ensure!(!is_copy, Reason::Duplicate.because(&original.id));
        Ok(())
    }

    pub async fn check_held_out(&self, HeldOut(tasks): &HeldOut) -> Result<()> {
        for (index, share) in
            self.fingerprint.candidates(tasks.iter().map(|(fingerprint, _)| fingerprint))
        {
            let known = &tasks[index].1;
            let is_close = share >= CLOSE_TO_HELD_OUT;
            let is_quoted =
                is_close && contains_words(&words(&self.statement), &words(&known.summary));
            let is_copy = is_quoted || self.is_copy_of(known, is_close).await?;
            ensure!(!is_copy, Reason::InEvalSet.because(&known.id));
        }
        Ok(())
    }

    /// A second call looks only at what the first did not.
    pub async fn check_earlier(&mut self, queue: &ProblemQueue) -> Result<()> {
        let candidates = {
            let journal = &queue.lock().journal;
            ensure!(journal.position(&self.id).is_none(), Reason::Duplicate.because(&self.id));
            let read = |(position, share)| Ok((Known::of(&journal.get(position)?), share));
            let candidates = self.fingerprint.candidates(journal.fingerprints());
            candidates.into_iter().map(read).collect::<Result<Vec<(Known, f64)>>>()?
        };
        for (known, share) in candidates {
            if self.cleared.insert(known.id.clone()) {
                let is_copy = self.is_copy_of(&known, share >= CLOSE_TO_EARLIER).await?;
                ensure!(!is_copy, Reason::Duplicate.because(&known.id));
            }
        }
        Ok(())
    }

    async fn is_copy_of(&self, known: &Known, is_close: bool) -> Result<bool> {
        let Some(spec) = &known.spec else { return Ok(is_close) };
        Ok(self.tester.solves(&self.reference, spec).await?.unwrap_or(is_close))
    }
}

impl Known {
    fn of(task: &Task) -> Self {
        let spec = CodeSpec::of(task).ok();
        Self { id: task.id.clone(), summary: summary(&task.prompt).to_lowercase(), spec }
    }
}

//! Building a task's compiled assertions once, as a program apart from each answer's.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use tokio::sync::OnceCell;

use crate::languages::interface::{Artifact, Built, Job, Language, Mode, Part, Site};
use crate::sync::lock;

/// How many tasks' built tests are kept. A group's answers come at about the same time.
const KEPT: usize = 32;
/// The answer's process, and the threads of a second runtime.
const HELPERS: u64 = 16;

/// The tests of the latest tasks, built. They do not depend on the answer.
#[derive(Default)]
pub(super) struct BuiltTests(Mutex<VecDeque<(blake3::Hash, Arc<OnceCell<Artifact>>)>>);

impl BuiltTests {
    /// Builds `job` as two programs where its task allows that, and otherwise as one.
    pub(super) async fn build<L: Language>(
        &self,
        language: &L,
        cx: &Site<'_>,
        job: &Job<'_>,
    ) -> Result<Built> {
        let (tests, secret) = match job.mode {
            Mode::Asserts { tests, secret } if !L::ISOLATES_ASSERTS => (tests, secret),
            _ => return language.build(cx, job).await,
        };
        if let Some(stubs) = L::STUBS
            && let Ok(signature) = stubs.signature(job.starter, tests)
        {
            let starter = format!("{}{} {{", signature.context, signature.head(&signature.name));
            let tests_job = Job {
                code: &(stubs.body)(&signature),
                starter: Some(&starter),
                mode: Mode::Asserts { tests, secret: 0 },
                part: Part::Tests,
                ..*job
            };
            let mode = Mode::Asserts { tests: "", secret: 0 };
            let answer_job = Job { mode, part: Part::Answer(&signature), ..*job };
            let (tests, answer) = tokio::try_join!(
                self.get(language, cx, &tests_job),
                language.build(cx, &answer_job)
            )?;
            // Tests that do not compile alone may need a name that only the answer declares.
            if let Some(tests) = tests {
                return Ok(answer.map(|answer| join(tests, answer, secret)));
            }
        }
        let whole = language.build(cx, job).await?;
        Ok(whole.map(|artifact| Artifact { shares_process: true, ..artifact }))
    }

    /// `None` if they do not compile. That is not remembered, since the machine may be the cause.
    async fn get<L: Language>(
        &self,
        language: &L,
        cx: &Site<'_>,
        job: &Job<'_>,
    ) -> Result<Option<Artifact>> {
        let packages = job.packages.map(std::path::Path::to_string_lossy);
        let key = serde_json::to_vec(&(job.starter, job.tests(), packages, job.limits))?;
        let build = || async {
            match language.build(cx, job).await {
                Ok(built) => built.map_err(|_| None),
                Err(fault) => Err(Some(fault)),
            }
        };
        match self.cell(blake3::hash(&key)).get_or_try_init(build).await {
            Ok(artifact) => Ok(Some(artifact.clone())),
            Err(fault) => fault.map_or(Ok(None), Err),
        }
    }

    fn cell(&self, key: blake3::Hash) -> Arc<OnceCell<Artifact>> {
        let mut kept = lock(&self.0);
        let position = kept.iter().position(|(known, _)| *known == key);
        let cell =
            position.and_then(|at| kept.remove(at)).map(|(_, cell)| cell).unwrap_or_default();
        kept.push_front((key, cell.clone()));
        kept.truncate(KEPT);
        cell
    }
}

/// Each of the two is one file.
fn join(mut tests: Artifact, answer: Artifact, secret: u64) -> Artifact {
    let renamed = answer.files.into_iter().map(|(_, bytes)| (Artifact::ANSWER.into(), bytes));
    tests.files.extend(renamed);
    Artifact {
        stdin: secret.to_string().into(),
        helpers: HELPERS,
        trivial: answer.trivial,
        ..tests
    }
}

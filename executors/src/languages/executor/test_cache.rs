//! Building a task's compiled assertions once, as a program apart from each completion's.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use tokio::sync::OnceCell;

use crate::languages::interface::{
    Artifact, BuildResult, Builder, Language, Part, Submission, TestMode,
};
use crate::sync::lock;

/// How many tasks' built tests are kept. A group's completions come at about the same time.
const CAPACITY: usize = 32;
/// The completion's process, and the threads of a second runtime.
const HARNESS_PROCESSES: u64 = 16;

/// The tests of the latest tasks, built. They do not depend on the completion.
#[derive(Default)]
pub(super) struct TestCache(Mutex<VecDeque<(blake3::Hash, Arc<OnceCell<Artifact>>)>>);

impl TestCache {
    /// Builds `submission` as two programs where its task allows that, and otherwise as one.
    pub(super) async fn build<L: Language>(
        &self,
        language: &L,
        builder: &Builder<'_>,
        submission: &Submission<'_>,
    ) -> Result<BuildResult> {
        let (tests, secret) = match submission.mode {
            TestMode::Asserts { tests, secret } if !L::ISOLATES_ASSERTS => (tests, secret),
            _ => return language.build(builder, submission).await,
        };
        if let Some(stubs) = L::STUBS
            && let Ok(signature) = stubs.signature(submission.starter, tests)
        {
            let starter = format!("{}{} {{", signature.context, signature.head(&signature.name));
            let for_tests = Submission {
                code: &(stubs.body)(&signature),
                starter: Some(&starter),
                mode: TestMode::Asserts { tests, secret: 0 },
                part: Part::Tests,
                ..*submission
            };
            let mode = TestMode::Asserts { tests: "", secret: 0 };
            let for_completion =
                Submission { mode, part: Part::Completion(&signature), ..*submission };
            let (tests, completion) = tokio::try_join!(
                self.get(language, builder, &for_tests),
                language.build(builder, &for_completion)
            )?;
            // Tests that do not compile alone may need a name that only the completion declares.
            if let Some(tests) = tests {
                return Ok(completion.map(|completion| join(tests, completion, secret)));
            }
        }
        let whole = language.build(builder, submission).await?;
        Ok(whole.map(|artifact| Artifact { shares_process: true, ..artifact }))
    }

    /// `None` if they do not compile. That is not remembered, since the machine may be the cause.
    async fn get<L: Language>(
        &self,
        language: &L,
        builder: &Builder<'_>,
        submission: &Submission<'_>,
    ) -> Result<Option<Artifact>> {
        let packages = submission.packages.map(std::path::Path::to_string_lossy);
        let key = serde_json::to_vec(&(
            submission.starter,
            submission.tests(),
            packages,
            submission.limits,
        ))?;
        let build = || async {
            match language.build(builder, submission).await {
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
        kept.truncate(CAPACITY);
        cell
    }
}

/// Each of the two is one file.
fn join(mut tests: Artifact, completion: Artifact, secret: u64) -> Artifact {
    let renamed =
        completion.files.into_iter().map(|(_, bytes)| (Artifact::COMPLETION.into(), bytes));
    tests.files.extend(renamed);
    Artifact {
        stdin: secret.to_string().into(),
        harness_processes: HARNESS_PROCESSES,
        trivial: completion.trivial,
        ..tests
    }
}

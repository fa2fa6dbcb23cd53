//! From a candidate to a task: bootstrap, validation, a statement, and a last trial.

use anyhow::Result;
use envs::AuthoringWorkspace;

use crate::bootstrap::Bootstrap;
use crate::context::RunContext;
use crate::journal::Dropped;
use crate::language::Language;
use crate::statement::Redactor;
use crate::task::Draft;
use crate::{Candidate, Change, Grading, validation};

/// An agent's work is copied to its verifier, which takes 256 MiB.
const MAX_TREE_MIB: u64 = 200;
const JUDGE_VARIABLES: [&str; 3] = ["OAI_BASE_URL", "OAI_MODEL", "OAI_API_KEY"];

pub(crate) async fn generate(
    cx: &RunContext<'_>,
    bootstrap: &Bootstrap,
    candidate: &Candidate,
    base: &str,
    change: &Change,
) -> Result<Result<Draft, Dropped>> {
    let git = &cx.repository.git;
    let tree = git.tree(base).await?;
    if tree.iter().map(|file| file.size).sum::<u64>() > MAX_TREE_MIB << 20 {
        return Ok(Err(Dropped::new("its files take over 200 MiB", "")));
    }
    let fix_text = change.fix_text(git, base, &candidate.fixed).await;
    let mut draft = Draft::new(cx, candidate, base, tree, change).await?;
    let mut failures = Vec::new();
    if !matches!(cx.grading, Grading::Diff { .. }) {
        let language =
            Language::of_most(change.sources.iter()).or(Language::of_most(change.tests.iter()));
        if let Err(reason) = bootstrap.set_up(cx, &mut draft, language).await? {
            return Ok(Err(Dropped::retryable("no set-up runs the tests", reason)));
        }
        match validation::validate(cx, &mut draft, &fix_text).await? {
            Ok(failed) => failures = failed,
            Err(dropped) => return Ok(Err(dropped)),
        }
    }
    let Some(statement) =
        statement(cx, candidate, &Redactor::new(fix_text.lines), &failures, &draft.patch).await?
    else {
        return Ok(Err(Dropped::new("it says too little to make a statement", "")));
    };
    let advice = "The repository is in /workspace. Change its code to resolve this.";
    draft.set_instruction(cx, &format!("{statement}\n\n{advice}\n"))?;
    // A task that training would set aside still serves for evaluation.
    let mut config = cx.config.clone();
    config.shell_tasks.strict = false;
    if let Grading::Diff { judge: true, .. } = cx.grading {
        config.shell_tasks.variables.extend(JUDGE_VARIABLES.map(String::from));
    }
    let flaw = envs::find_flaw(&config, &cx.toolchains, &AuthoringWorkspace::task(draft.folder())?)
        .await?;
    Ok(flaw.map_or(Ok(draft), |flaw| Err(Dropped::new("the finished task fails its trial", flaw))))
}

async fn statement(
    cx: &RunContext<'_>,
    candidate: &Candidate,
    redactor: &Redactor,
    failures: &[(String, String)],
    patch: &[u8],
) -> Result<Option<String>> {
    let mut text = match cx.repository.issue(candidate).await? {
        Some((title, body)) => redactor.report(&title, &body),
        None => redactor.message(&candidate.title, &candidate.body),
    };
    let failures = redactor.failures(failures);
    if !failures.is_empty() {
        text = format!("{text}\n\nTests that fail now, and that you may not have:\n\n{failures}");
    }
    if let Some(model) = cx.model.as_ref().filter(|_| cx.options.rewrite) {
        text = redactor.rewrite(model, &text, patch).await?.unwrap_or(text);
    }
    Ok(Some(text.trim().to_owned()).filter(|text| text.split_whitespace().count() >= 3))
}

//! Finding a recipe with which a commit's tests run: the language's defaults, and then a model's.

mod agent;
mod defaults;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use rlcore::{cache, text};
use tokio::sync::Mutex;

use self::defaults::Manifests;
use crate::context::RunContext;
use crate::language::Language;
use crate::recipe::{self, Recipe};
use crate::task::Draft;
use crate::test_runner::{Checkout, Status, TestRunner};

/// One commit may be broken in itself, so this many are tried with the same lock files.
const TRIES: usize = 2;
/// How often in one run the model may start afresh.
const MAX_SEARCHES: usize = 3;

/// A recipe, or why there is none.
type Found = Result<Recipe, String>;

#[derive(Default)]
pub(crate) struct Bootstrap {
    /// By cache file. Others wait while a try is under way.
    tries: Mutex<HashMap<PathBuf, Arc<Mutex<Tries>>>>,
    /// The model's, which may serve other lock files too.
    searches: Mutex<Vec<Option<Recipe>>>,
}

/// What this run has learnt about one set of lock files.
#[derive(Default)]
struct Tries {
    working: Option<Recipe>,
    /// The reasons of those that failed.
    failures: Vec<String>,
}

impl Bootstrap {
    /// Leaves `draft` with a recipe that works, or says why there is none.
    pub(crate) async fn set_up(
        &self,
        cx: &RunContext<'_>,
        draft: &mut Draft,
        language: Option<Language>,
    ) -> Result<Result<(), String>> {
        let manifests = Manifests::read(&cx.repository.git, &draft.tree, language).await?;
        draft.locks = manifests.hash();
        let file = cache_file(cx, language, &draft.locks)?;
        let slot = self.tries.lock().await.entry(file.clone()).or_default().clone();
        let mut tries = slot.lock().await;
        let cached = text::read_json::<Recipe>(&file)
            .ok()
            .filter(|cached| cached.version == recipe::VERSION && cached.check().is_ok());
        // A toolchain or a registry may have changed since a recipe was cached.
        if tries.working.is_none() && tries.failures.len() < TRIES {
            if let Some(cached) = &cached
                && let Ok(Ok(recipe)) = check(cx, draft, cached.clone()).await
            {
                tries.working = Some(recipe);
            } else {
                let may_use_agent = tries.failures.is_empty();
                match self.search(cx, draft, manifests.recipes(), language, may_use_agent).await? {
                    Ok(recipe) => {
                        std::fs::create_dir_all(file.parent().unwrap_or(&file))?;
                        rlcore::fs::write_atomic(&file, serde_json::to_vec_pretty(&recipe)?)?;
                        tries.working = Some(recipe);
                    }
                    Err(reason) => {
                        tries.failures.push(reason.clone());
                        if cached.is_none() {
                            return Ok(Err(reason));
                        }
                    }
                }
            }
        }
        // Where nothing else works either, the commit is more likely at fault than the cached recipe.
        match tries.working.clone().or(cached) {
            Some(recipe) => draft.set_recipe(cx, recipe).map(Ok),
            None => Ok(Err(tries.failures[0].clone())),
        }
    }

    async fn search(
        &self,
        cx: &RunContext<'_>,
        draft: &mut Draft,
        mut defaults: Vec<Recipe>,
        language: Option<Language>,
        may_use_agent: bool,
    ) -> Result<Found> {
        if cx.dockerfile.is_some() {
            let unset = |one: Recipe| Recipe {
                runner: one.runner,
                arguments: one.arguments,
                command: one.command,
                ..Recipe::bare(language)
            };
            defaults = defaults.into_iter().map(unset).collect();
        }
        if let Some(command) = &cx.options.test_command {
            defaults.push(Recipe::bare(language));
            defaults = defaults.into_iter().map(|one| one.with_command(command)).collect();
        }
        let mut reason = None;
        for (index, recipe) in defaults.iter().enumerate() {
            if !defaults[..index].contains(recipe) {
                match check(cx, draft, recipe.clone()).await? {
                    Ok(recipe) => return Ok(Ok(recipe)),
                    Err(failure) => reason = reason.or(Some(failure)),
                }
            }
        }
        let reason = reason.unwrap_or_else(|| {
            "there is no manifest of Python, Go, Node or Rust at the top".into()
        });
        let has_agent = cx.options.agent_turns > 0 && cx.dockerfile.is_none();
        let Some(model) = cx.model.as_ref().filter(|_| has_agent) else { return Ok(Err(reason)) };
        let mut searches = self.searches.lock().await;
        for recipe in
            Vec::from_iter(searches.iter().flatten().filter(|one| one.language == language))
        {
            if let Ok(recipe) = check(cx, draft, recipe.clone()).await? {
                return Ok(Ok(recipe));
            }
        }
        if !may_use_agent || searches.len() >= MAX_SEARCHES {
            return Ok(Err(reason));
        }
        tracing::info!("the usual commands run no test, so the model looks for a set-up");
        let start = defaults.into_iter().next().unwrap_or_else(|| Recipe::bare(language));
        let found = agent::search(cx, model, draft, start, &reason).await?;
        searches.push(found.as_ref().ok().cloned());
        Ok(found.map_err(|ending| format!("{reason}\nThe model {ending}")))
    }
}

fn cache_file(cx: &RunContext<'_>, language: Option<Language>, locks: &str) -> Result<PathBuf> {
    let runs_images = cx.toolchains.sandbox().runs_images();
    let given = (&cx.options.test_command, &cx.dockerfile, runs_images);
    let key = (&cx.repository.name, language, locks, given, env!("CARGO_PKG_VERSION"));
    let hash = blake3::hash(&serde_json::to_vec(&key)?).to_hex();
    Ok(cache::home().join("mine/recipes").join(&hash[..20]).with_extension("json"))
}

/// Whether some test passes in a fresh workspace, once the fix is applied.
async fn check(cx: &RunContext<'_>, draft: &mut Draft, recipe: Recipe) -> Result<Found> {
    if let Err(error) = recipe.check() {
        return Ok(Err(error.to_string()));
    }
    draft.set_recipe(cx, recipe.clone())?;
    let runner = match TestRunner::open(cx, draft, Checkout::AfterFix).await {
        Ok(runner) => runner,
        Err(error) => return Ok(Err(format!("{error:#}"))),
    };
    let report = runner.run().await?;
    runner.close().await?;
    Ok(if report.tests.values().any(|status| *status == Status::Passed) {
        Ok(recipe)
    } else if report.timed_out {
        Err("the tests hang. Raise --test-seconds if they are only slow".into())
    } else {
        Err(format!("no test passes:\n{}", text::tail(report.log.as_bytes())))
    })
}

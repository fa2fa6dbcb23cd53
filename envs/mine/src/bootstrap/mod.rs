//! Finding a recipe with which a commit's tests run: the usual ones, and then a model's.

mod agent;
mod recipe;
mod usual;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use rlcore::{cache, text};

pub(crate) use self::recipe::Recipe;
use self::usual::Manifests;
use crate::language::Language;
use crate::miner::Mine;
use crate::observer::{Observer, State, Status};
use crate::task::Draft;

/// One commit may be broken in itself, so this many are tried with the same lock files.
const TRIES: usize = 2;
/// How often in one run the model may start afresh.
const MOST_SEARCHES: usize = 3;

/// A recipe, or why there is none.
type Found = Result<Recipe, String>;

#[derive(Default)]
pub(crate) struct Bootstrap {
    /// By cache file. Others wait while a try is under way.
    tries: Mutex<HashMap<PathBuf, Arc<tokio::sync::Mutex<Tries>>>>,
    /// The model's, which may serve other lock files too.
    searches: tokio::sync::Mutex<Vec<Option<Recipe>>>,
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
    pub(crate) async fn equip(
        &self,
        mine: &Mine<'_>,
        draft: &mut Draft,
        language: Option<Language>,
    ) -> Result<Result<(), String>> {
        let manifests = Manifests::read(&mine.repository.git, &draft.tree, language).await?;
        draft.locks = manifests.hash();
        let given =
            (&mine.options.test_command, &mine.dockerfile, mine.toolchains.sandbox().runs_images());
        let key = serde_json::to_vec(&(
            &mine.repository.name,
            language,
            &draft.locks,
            given,
            env!("CARGO_PKG_VERSION"),
        ))?;
        let file = cache::home()
            .join("mine/recipes")
            .join(&blake3::hash(&key).to_hex()[..20])
            .with_extension("json");
        let slot = self
            .tries
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(file.clone())
            .or_default()
            .clone();
        let mut tries = slot.lock().await;
        let cached = text::read_json::<Recipe>(&file)
            .ok()
            .filter(|cached| cached.version == recipe::VERSION && cached.check().is_ok());
        // A toolchain or a registry may have changed since a recipe was cached.
        if tries.working.is_none() && tries.failures.len() < TRIES {
            if let Some(cached) = &cached
                && let Ok(Ok(recipe)) = check(mine, draft, cached.clone()).await
            {
                tries.working = Some(recipe);
            } else {
                let may_ask = tries.failures.is_empty();
                match self.search(mine, draft, manifests.recipes(), language, may_ask).await? {
                    Ok(recipe) => {
                        std::fs::create_dir_all(file.parent().unwrap_or(&file))?;
                        std::fs::write(&file, serde_json::to_vec_pretty(&recipe)?)?;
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
            Some(recipe) => draft.equip(mine, recipe).map(Ok),
            None => Ok(Err(tries.failures[0].clone())),
        }
    }

    async fn search(
        &self,
        mine: &Mine<'_>,
        draft: &mut Draft,
        mut usual: Vec<Recipe>,
        language: Option<Language>,
        may_ask: bool,
    ) -> Result<Found> {
        if mine.dockerfile.is_some() {
            let unset = |one: Recipe| Recipe {
                runner: one.runner,
                arguments: one.arguments,
                command: one.command,
                ..Recipe::bare(language)
            };
            usual = usual.into_iter().map(unset).collect();
        }
        if let Some(command) = &mine.options.test_command {
            usual = usual
                .into_iter()
                .chain([Recipe::bare(language)])
                .map(|one| one.running(command))
                .collect();
        }
        let mut reason = None;
        for (index, recipe) in usual.iter().enumerate() {
            if !usual[..index].contains(recipe) {
                match check(mine, draft, recipe.clone()).await? {
                    Ok(recipe) => return Ok(Ok(recipe)),
                    Err(failure) => reason = reason.or(Some(failure)),
                }
            }
        }
        let reason = reason.unwrap_or_else(|| {
            "there is no manifest of Python, Go, Node or Rust at the top".into()
        });
        let Some(model) = mine
            .model
            .as_ref()
            .filter(|_| mine.options.agent_turns > 0 && mine.dockerfile.is_none())
        else {
            return Ok(Err(reason));
        };
        let mut searches = self.searches.lock().await;
        for recipe in
            Vec::from_iter(searches.iter().flatten().filter(|one| one.language == language))
        {
            if let Ok(recipe) = check(mine, draft, recipe.clone()).await? {
                return Ok(Ok(recipe));
            }
        }
        if !may_ask || searches.len() >= MOST_SEARCHES {
            return Ok(Err(reason));
        }
        tracing::info!("the usual commands run no test, so the model looks for a set-up");
        let start = usual.into_iter().next().unwrap_or_else(|| Recipe::bare(language));
        let found = agent::search(mine, model, draft, start, &reason).await?;
        searches.push(found.as_ref().ok().cloned());
        Ok(found.map_err(|ending| format!("{reason}\nThe model {ending}")))
    }
}

/// Whether some test passes in a fresh workspace, once the fix is applied.
async fn check(mine: &Mine<'_>, draft: &mut Draft, recipe: Recipe) -> Result<Found> {
    if let Err(error) = recipe.check() {
        return Ok(Err(error.to_string()));
    }
    draft.equip(mine, recipe.clone())?;
    let observer = match Observer::open(mine, draft, State::Solved).await {
        Ok(observer) => observer,
        Err(error) => return Ok(Err(format!("{error:#}"))),
    };
    let seen = observer.observe().await?;
    observer.close().await?;
    Ok(match seen.tests.values().any(|status| *status == Status::Passed) {
        true => Ok(recipe),
        false if seen.timed_out => {
            Err("the tests hang. Raise --test-seconds if they are only slow".into())
        }
        false => Err(format!("no test passes:\n{}", text::tail(seen.log.as_bytes()))),
    })
}

//! A run's sandbox, and the languages that run in it.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use tokio::sync::OnceCell;

use crate::{Config, Executor, Sandbox, Seed, Task, bad_input, unknown_name};

/// The sandbox and every linked executor.
///
/// A task that names its language may name any of them. `executors.use` lists those that are
/// *enabled*, in which the other tasks are set. Clones share everything.
#[derive(Clone)]
pub struct Toolchains {
    sandbox: Arc<dyn Sandbox>,
    /// The enabled ones first, in their order.
    languages: Arc<[Language]>,
}

struct Language {
    name: String,
    executor: Box<dyn Executor>,
    /// `None` unless it is enabled.
    weight: Option<f64>,
    checked: OnceCell<()>,
}

impl Toolchains {
    /// Builds what `config` names. No toolchain is looked for until it is checked or used.
    pub fn new(config: &Config) -> Result<Self> {
        let sandbox: Arc<dyn Sandbox> = config.build::<dyn Sandbox>()?.into();
        let language = |(name, weight): (String, Option<f64>)| {
            let executor = sandbox.executor(config.executor(&name)?);
            anyhow::Ok(Language { name, executor, weight, checked: OnceCell::new() })
        };
        let languages = config.languages().into_iter().map(language).collect::<Result<_>>()?;
        Ok(Self { sandbox, languages })
    }

    /// Where untrusted programs run.
    pub fn sandbox(&self) -> &dyn Sandbox {
        self.sandbox.as_ref()
    }

    /// Every linked language by name, the enabled ones first.
    pub fn linked(&self) -> impl Iterator<Item = (&str, &dyn Executor)> {
        self.languages.iter().map(Language::named)
    }

    /// The enabled languages by name, in order.
    pub fn enabled(&self) -> impl Iterator<Item = (&str, &dyn Executor)> {
        self.languages.iter().filter(|language| language.weight.is_some()).map(Language::named)
    }

    /// The executor of a language, by its name or an alias in any letter case.
    pub fn executor(&self, language: &str) -> Result<&dyn Executor> {
        Ok(self.find(language)?.executor.as_ref())
    }

    /// The languages that can be drawn, by name, with their weights.
    pub fn weights(&self) -> impl Iterator<Item = (&str, f64)> {
        let weights = self.languages.iter().filter_map(|one| Some((&*one.name, one.weight?)));
        weights.filter(|(_, weight)| *weight > 0.0)
    }

    /// The name of an enabled language, each as likely as its weight says.
    pub fn draw(&self, seed: Seed) -> Result<&str> {
        let (names, weights): (Vec<_>, Vec<_>) = self.weights().unzip();
        let drawn = seed.child("language", 0).choose(&weights).map(|index| names[index]);
        drawn.ok_or_else(|| bad_input!("no language is enabled. List one in `executors.use`"))
    }

    /// Fails, with advice, unless the toolchain of `language` works.
    pub async fn check(&self, language: &str) -> Result<()> {
        let Language { executor, checked, .. } = self.find(language)?;
        checked.get_or_try_init(|| executor.check(self.sandbox())).await.copied()
    }

    /// Checks each toolchain that can be drawn.
    pub async fn check_enabled(&self) -> Result<()> {
        for (name, _) in Vec::from_iter(self.weights()) {
            self.check(name).await?;
        }
        Ok(())
    }

    /// Checks the toolchains that `task` needs: that of its spec's `language`, or else all that can
    /// be drawn, and that of its `checker`.
    pub async fn check_for(&self, task: &Task) -> Result<()> {
        // A pass over a large dataset awaits nothing else, and could not be cancelled.
        tokio::task::coop::consume_budget().await;
        if let Some(checker) = task.checker_language() {
            self.check(checker).await.with_context(|| format!("task `{}`: `checker`", task.id))?;
        }
        let Some(language) = task.language() else {
            return self.check_enabled().await;
        };
        self.find(language).with_context(|| format!("task `{}`: `language`", task.id))?;
        self.check(language).await
    }

    fn find(&self, name: &str) -> Result<&Language> {
        self.languages.iter().find(|language| language.executor.supports(name)).ok_or_else(|| {
            bad_input!("{}", unknown_name("language", name, self.linked().map(|(name, _)| name)))
        })
    }
}

impl Language {
    fn named(&self) -> (&str, &dyn Executor) {
        (&self.name, self.executor.as_ref())
    }
}

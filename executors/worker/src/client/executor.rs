//! Executors that have each answer built and judged by a worker, in one round trip.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use axum::body::Bytes;
use executors::PackagePolicy;
use rlcore::{
    Config, Execution, Executor, Installation, Limits, Program, Sandbox, Tests, Verdict, bad_input,
    registry,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::link::{Order, parse};
use crate::protocol::{
    Blob, Broken, Check, Checked, FindBroken, Imports, Judged, Run, Script, Source,
};

/// About the most test source that is looked over in one request.
const BATCH_BYTES: usize = 8 << 20;

/// Finds a worker for an order that any of them could do.
#[async_trait]
pub(crate) trait Workers: Send + Sync {
    async fn ask(&self, order: &Order) -> Result<Bytes>;

    /// Whether they are known to have no way to a package registry.
    fn are_offline(&self) -> bool;
}

/// Makes the executors of a sandbox on other machines.
#[derive(Clone)]
pub(crate) struct Executors {
    workers: Arc<dyn Workers>,
    /// By language.
    imports: Arc<BTreeMap<&'static str, Imports>>,
}

struct Remote {
    /// Asked only what needs no toolchain.
    local: Box<dyn Executor>,
    shared: Executors,
}

impl Executors {
    pub fn new(config: &Config, workers: Arc<dyn Workers>) -> Self {
        let are_offline = workers.are_offline();
        let imports = registry::names("executors").into_iter().filter_map(|name| {
            let table = config.plugin("executors", name).cloned();
            let table = table.or_else(|| registry::defaults("executors", name).ok())?;
            let packages = table.get("packages")?;
            let chosen = json!({ "policy": packages["policy"], "allow": packages["allow"] });
            let mut chosen: Imports = serde_json::from_value(chosen).ok()?;
            // An answer could otherwise turn its failure into a fault by importing a common package.
            if are_offline {
                chosen.policy = PackagePolicy::Listed;
            }
            Some((name, chosen))
        });
        Self { workers, imports: Arc::new(imports.collect()) }
    }

    /// For [`Sandbox::executor`].
    pub fn executor(&self, local: Box<dyn Executor>) -> Box<dyn Executor> {
        Box::new(Remote { local, shared: self.clone() })
    }
}

impl Remote {
    async fn ask<T: DeserializeOwned>(&self, path: &str, body: impl Serialize) -> Result<T> {
        let order = Order::new(path, &body)?;
        parse(&self.shared.workers.ask(&order).await?)
    }

    fn source(&self, executor: &dyn Executor, code: &str) -> Source {
        let imports = self.shared.imports.iter().find(|(name, _)| executor.speaks(name));
        let imports = imports.map(|(_, imports)| imports.clone());
        Source { language: language(executor), code: code.into(), imports }
    }
}

#[async_trait]
impl Executor for Remote {
    fn names(&self) -> &[&str] {
        self.local.names()
    }

    fn speaks(&self, language: &str) -> bool {
        self.local.speaks(language)
    }

    fn whole_program(&self, program: &Program<'_>) -> String {
        self.local.whole_program(program)
    }

    async fn describe(&self) -> Result<String> {
        let checked: Checked = self.ask("/v1/check", Check { language: language(self) }).await?;
        Ok(format!("{}, on a worker", checked.toolchain))
    }

    async fn installation(&self) -> Result<Installation> {
        Err(bad_input!("a worker's toolchains are closed to a shell. Give the task an image"))
    }

    async fn check(&self, _: &dyn Sandbox) -> Result<()> {
        self.describe().await.map(drop)
    }

    async fn find_broken(
        &self,
        _: &dyn Sandbox,
        tests: &[&Tests],
    ) -> Result<Option<(usize, String)>> {
        // Only assertions are source. Cases may run to gigabytes, and are checked as they are used.
        let mut sources = Vec::new();
        for (index, tests) in tests.iter().enumerate() {
            if let Tests::Asserts(source) = tests {
                sources.push((index, source.len()));
            }
        }
        let largest = sources.iter().map(|(_, size)| *size).max().unwrap_or_default();
        for batch in sources.chunks(BATCH_BYTES.div_ceil(largest.max(1024))) {
            let tests = Vec::from_iter(batch.iter().map(|(at, _)| Cow::Borrowed(tests[*at])));
            let asked =
                self.ask::<Broken>("/v1/tests", FindBroken { language: language(self), tests });
            if let Some((at, reason)) = asked.await?.first {
                let (index, _) =
                    batch.get(at).context("a worker named a test that it never got")?;
                return Ok(Some((*index, reason)));
            }
        }
        Ok(None)
    }

    fn exposure(&self, tests: &str, starter: Option<&str>) -> Option<String> {
        self.local.exposure(tests, starter)
    }

    fn idle(&self, function: Option<&str>) -> String {
        self.local.idle(function)
    }

    fn agreeable(&self, name: &str) -> Option<String> {
        self.local.agreeable(name)
    }

    async fn run(&self, _: &dyn Sandbox, program: &Program<'_>) -> Result<Verdict> {
        let run = Run {
            answer: self.source(self, program.code),
            tests: Cow::Borrowed(program.tests),
            limits: program.limits.clone(),
            float_tolerance: Some(program.float_tolerance),
            ignore_case: program.ignore_case,
            comparison: program.comparison,
            preamble: program.preamble.map(Into::into),
            starter: program.starter.map(Into::into),
            entry_point: program.entry_point.map(Into::into),
            checker: program.checker.map(|checker| self.source(checker.executor, checker.code)),
            packages: program.packages.into(),
            seed: program.seed,
        };
        self.ask::<Judged>("/v1/run", run).await.map(Into::into)
    }

    async fn exec(
        &self,
        _: &dyn Sandbox,
        code: &str,
        stdin: &[u8],
        limits: &Limits,
    ) -> Result<Execution> {
        let (program, stdin) = (self.source(self, code), Blob(stdin.into()));
        self.ask("/v1/exec", Script { program, stdin, limits: limits.clone() }).await
    }
}

fn language(executor: &dyn Executor) -> String {
    executor.names().first().copied().unwrap_or_default().into()
}

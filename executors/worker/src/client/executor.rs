//! Executors that have each completion built and judged by a worker, in one round trip.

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

use super::http::{Request, parse};
use crate::protocol::{
    Blob, CheckRequest, CheckResponse, ExecRequest, Imports, RunRequest, RunResponse, Source,
    TestsRequest, TestsResponse,
};

/// About the most test source that one request has checked.
const BATCH_BYTES: usize = 8 << 20;

/// Sends a request that any worker could serve to one of them.
#[async_trait]
pub trait Dispatcher: Send + Sync {
    async fn dispatch(&self, request: &Request) -> Result<Bytes>;

    /// Whether the workers are known to reach no package registry.
    fn is_offline(&self) -> bool;
}

/// Makes the executors of a sandbox on other machines.
#[derive(Clone)]
pub struct RemoteExecutors {
    dispatcher: Arc<dyn Dispatcher>,
    /// By language.
    imports: Arc<BTreeMap<&'static str, Imports>>,
}

struct RemoteExecutor {
    /// Asked only what needs no toolchain.
    local: Box<dyn Executor>,
    shared: RemoteExecutors,
}

impl RemoteExecutors {
    pub fn new(config: &Config, dispatcher: Arc<dyn Dispatcher>) -> Self {
        let imports = registry::names("executors").into_iter().filter_map(|name| {
            let table = config.plugin("executors", name).cloned();
            let table = table.or_else(|| registry::defaults("executors", name).ok())?;
            let packages = table.get("packages")?;
            let chosen = json!({ "policy": packages["policy"], "allow": packages["allow"] });
            let mut chosen: Imports = serde_json::from_value(chosen).ok()?;
            // Otherwise a completion could turn its failure into a fault by importing a package.
            if dispatcher.is_offline() {
                chosen.policy = PackagePolicy::Listed;
            }
            Some((name, chosen))
        });
        let imports = Arc::new(imports.collect());
        Self { dispatcher, imports }
    }

    /// For [`Sandbox::executor`].
    pub fn wrap(&self, local: Box<dyn Executor>) -> Box<dyn Executor> {
        Box::new(RemoteExecutor { local, shared: self.clone() })
    }
}

impl RemoteExecutor {
    async fn post<T: DeserializeOwned>(&self, path: &str, body: impl Serialize) -> Result<T> {
        let request = Request::new(path, &body)?;
        parse(&self.shared.dispatcher.dispatch(&request).await?)
    }

    fn source(&self, executor: &dyn Executor, code: &str) -> Source {
        let imports = self.shared.imports.iter().find(|(name, _)| executor.supports(name));
        let imports = imports.map(|(_, imports)| imports.clone());
        Source { language: language(executor), code: code.into(), imports }
    }
}

#[async_trait]
impl Executor for RemoteExecutor {
    fn names(&self) -> &[&str] {
        self.local.names()
    }

    fn supports(&self, language: &str) -> bool {
        self.local.supports(language)
    }

    fn whole_program(&self, program: &Program<'_>) -> String {
        self.local.whole_program(program)
    }

    async fn describe(&self) -> Result<String> {
        let checked: CheckResponse =
            self.post("/v1/check", CheckRequest { language: language(self) }).await?;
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
            let request = TestsRequest { language: language(self), tests };
            if let Some((at, reason)) =
                self.post::<TestsResponse>("/v1/tests", request).await?.first
            {
                let (index, _) =
                    batch.get(at).context("a worker named a test that it never got")?;
                return Ok(Some((*index, reason)));
            }
        }
        Ok(None)
    }

    fn shared_process_reason(&self, tests: &str, starter: Option<&str>) -> Option<String> {
        self.local.shared_process_reason(tests, starter)
    }

    fn stub_code(&self, function: Option<&str>) -> String {
        self.local.stub_code(function)
    }

    fn always_equal_stub(&self, name: &str) -> Option<String> {
        self.local.always_equal_stub(name)
    }

    async fn run(&self, _: &dyn Sandbox, program: &Program<'_>) -> Result<Verdict> {
        let run = RunRequest {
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
        self.post::<RunResponse>("/v1/run", run).await.map(Into::into)
    }

    async fn exec(
        &self,
        _: &dyn Sandbox,
        code: &str,
        stdin: &[u8],
        limits: &Limits,
    ) -> Result<Execution> {
        let program = self.source(self, code);
        let request = ExecRequest { program, stdin: Blob(stdin.into()), limits: limits.clone() };
        self.post("/v1/exec", request).await
    }
}

fn language(executor: &dyn Executor) -> String {
    executor.names().first().copied().unwrap_or_default().into()
}

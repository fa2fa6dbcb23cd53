//! The requests that need no workspace of their own, and so may go to any worker.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result};
use rlcore::{Checker, Config, Executor, Limits, Program, Toolchains, ensure_input, registry};
use serde_json::json;

use super::metrics::Counters;
use super::reply::parse;
use super::{Reply, lock};
use crate::protocol::{
    CheckRequest, CheckResponse, Empty, ExecRequest, Imports, RunRequest, RunResponse, Source,
    TestsRequest, TestsResponse, build_context,
};

/// Each is served at `/v1/NAME`.
pub(super) const ROUTES: [&str; 6] = ["run", "exec", "check", "tests", "specs", "guards"];

/// How many executors are kept for the lists of packages that clients have sent.
const MAX_CACHED_EXECUTORS: usize = 64;

/// A worker's own sandbox and toolchains.
pub(super) struct Grader {
    pub config: Config,
    pub toolchains: Toolchains,
    pub counters: Counters,
    executors: Mutex<VecDeque<CachedExecutor>>,
}

struct CachedExecutor {
    language: String,
    imports: Option<Imports>,
    executor: Arc<dyn Executor>,
}

/// Refuses what a config's `limits` table could not hold.
pub(super) fn check_limits(limits: &Limits) -> Result<()> {
    let most_mib = Limits::MAX_MEMORY_MIB as f64;
    for (key, value, most) in [
        ("seconds", limits.seconds, Limits::MAX_SECONDS),
        ("compile_seconds", limits.compile_seconds, Limits::MAX_SECONDS),
        ("memory_mib", limits.memory_mib as f64, most_mib),
        ("compile_memory_mib", limits.compile_memory_mib as f64, most_mib),
        ("output_kib", limits.output_kib as f64, f64::from(1u32 << 20)),
        ("processes", limits.processes as f64, f64::from(1u32 << 16)),
        ("file_mib", limits.file_mib as f64, most_mib),
    ] {
        ensure_input!(
            value > 0.0 && value <= most,
            "`limits.{key}` is {value:?}, but must be above 0 and at most {most}"
        );
    }
    Ok(())
}

impl Grader {
    pub fn new(config: &Config) -> Result<Self> {
        ensure_input!(
            config.plugin("sandbox", "remote").is_none(),
            "a worker's own `sandbox.use` cannot be `remote`. Set it to `landlock` or `container`"
        );
        Ok(Self {
            config: config.clone(),
            toolchains: Toolchains::new(config)?,
            counters: Counters::default(),
            executors: Mutex::default(),
        })
    }

    /// Serves the request at `/v1/ROUTE`.
    pub async fn handle(&self, route: &str, body: &[u8]) -> Result<Reply> {
        let sandbox = self.toolchains.sandbox();
        match route {
            "run" => Reply::json(&self.run(parse(body)?).await?),
            "exec" => {
                let ExecRequest { program, stdin, limits } = parse(body)?;
                check_limits(&limits)?;
                let executor = self.executor(&program)?;
                Reply::json(&executor.exec(sandbox, &program.code, &stdin.0, &limits).await?)
            }
            "check" => {
                let CheckRequest { language } = parse(body)?;
                let executor = self.default_executor(&language)?;
                self.toolchains.check(&language).await?;
                Reply::json(&CheckResponse { toolchain: executor.describe().await? })
            }
            "tests" => {
                let TestsRequest { language, tests } = parse(body)?;
                let tests = Vec::from_iter(tests.iter().map(AsRef::as_ref));
                let first = self.default_executor(&language)?.find_broken(sandbox, &tests).await?;
                Reply::json(&TestsResponse { first })
            }
            "specs" => {
                let (spec, _folder) = build_context::unpack(parse(body)?).await?;
                sandbox.check(&spec).await.and_then(|()| Reply::json(&Empty {}))
            }
            "guards" => {
                let toolchains = self.toolchains.clone();
                let guards = tokio::task::spawn_blocking(move || toolchains.sandbox().guards());
                Reply::json(&guards.await?)
            }
            _ => Err(rlcore::bad_input!("{}", rlcore::unknown_name("route", route, ROUTES))),
        }
    }

    async fn run(&self, run: RunRequest<'_>) -> Result<RunResponse> {
        check_limits(&run.limits)?;
        let mut program = Program::new(&run.answer.code, &run.tests, &run.limits);
        program.float_tolerance = run.float_tolerance.unwrap_or(program.float_tolerance);
        program.ignore_case = run.ignore_case;
        program.comparison = run.comparison;
        program.preamble = run.preamble.as_deref();
        program.entry_point = run.entry_point.as_deref().or(program.entry_point);
        program.starter = run.starter.as_deref();
        program.seed = run.seed;
        program.packages = &run.packages;
        let judge = run.checker.as_ref().map(|checker| self.executor(checker)).transpose()?;
        let checker = run.checker.as_ref().zip(judge.as_deref());
        program.checker = checker.map(|(checker, judge)| Checker::new(&checker.code, judge));
        let verdict = self.executor(&run.answer)?.run(self.toolchains.sandbox(), &program).await?;
        self.counters.add("verdicts_total", format!("status={}", json!(verdict.status)), 1.0);
        Ok(verdict.into())
    }

    fn default_executor(&self, language: &str) -> Result<&dyn Executor> {
        let advice = "the worker lacks a language. Start it from a binary that links that plugin";
        self.toolchains.executor(language).context(advice)
    }

    /// The worker's own toolchain, with the packages that the client allows.
    fn executor(&self, source: &Source) -> Result<Arc<dyn Executor>> {
        self.default_executor(&source.language)?;
        let mut linked = self.toolchains.linked();
        let (name, _) =
            linked.find(|(_, one)| one.supports(&source.language)).context("no plugin")?;
        let mut executors = lock(&self.executors);
        let is_same = |one: &&CachedExecutor| one.language == name && one.imports == source.imports;
        if let Some(known) = executors.iter().find(is_same) {
            return Ok(known.executor.clone());
        }
        let mut table = self.config.plugin("executors", name).cloned().unwrap_or_else(|| json!({}));
        table.as_object_mut().map(|table| table.remove("weight"));
        if let Some(Imports { policy, allow }) = &source.imports {
            table["packages"]["policy"] = json!(policy);
            table["packages"]["allow"] = json!(allow);
        }
        let table = registry::parse::<dyn Executor>(name, &format!("executors.{name}"), &table)?;
        let executor = self.toolchains.sandbox().executor(self.config.build_named(name, table)?);
        let executor = Arc::<dyn Executor>::from(executor);
        let imports = source.imports.clone();
        executors.truncate(MAX_CACHED_EXECUTORS - 1);
        executors.push_front(CachedExecutor {
            language: name.into(),
            imports,
            executor: executor.clone(),
        });
        Ok(executor)
    }
}

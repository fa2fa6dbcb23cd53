//! Running a code task's reference solution, and a completion that does nothing.

use std::collections::HashMap;

use anyhow::Result;
use blake3::Hash;
use rlcore::{
    BadInput, Config, Executor, Flaw, Purpose, Status, Task, Tests, Toolchains, Verdict, bad_input,
};
use serde_json::json;
use tokio::sync::Mutex;

use super::cache::{Cache, Finding};
use super::{IDLE_PASSES, SOLUTION_FAILS, names, reference, statement};
use crate::code::extract::ExtractedCode;
use crate::code::grader::Grader;
use crate::data::spec::{CodeSpec, MAX_SECONDS};
use crate::data::text::fences;

const AGREEING_PASSES: &str = "an object that agrees with everything passes its tests";
const TESTS_BROKEN: &str = "its tests cannot run";
const SEVERAL_ANSWERS: &str = "it has several right answers and no checker";

/// The least time that a reference solution gets.
const REFERENCE_SECONDS: f64 = 60.0;
/// A completion gets at least this many times the reference's time.
const HEADROOM: f64 = 4.0;
/// The same for a task that states its limit, which may be there to fail slow algorithms.
const STATED_HEADROOM: f64 = 2.0;

pub(crate) struct Prover {
    pub grader: Grader,
    cache: Cache,
    /// Each language's toolchain. A remote executor would have to ask for it each time.
    toolchains: Mutex<HashMap<String, String>>,
}

impl Prover {
    pub(crate) fn new(config: &Config, grader: Grader) -> Self {
        let mut settings = config.values().unwrap_or_default();
        settings.retain(|key, _| key.starts_with("executors.") || key == "sandbox.use");
        let settings = json!([settings, grader.limits, grader.float_tolerance]);
        Self { cache: Cache::on_disk(&settings.to_string()), ..Self::uncached(grader) }
    }

    /// One that trusts no earlier process.
    pub(crate) fn uncached(grader: Grader) -> Self {
        Self { grader, cache: Cache::default(), toolchains: Mutex::default() }
    }

    /// Why `task` must be set aside, if it must. An error is a fault of ours.
    pub(crate) async fn prove(
        &self,
        toolchains: &Toolchains,
        task: &Task,
        spec: &CodeSpec,
        purpose: Purpose,
    ) -> Result<Option<Flaw>> {
        if purpose == Purpose::Training && spec.several_answers && spec.checker.is_none() {
            return Ok(Some(Flaw::new(SEVERAL_ANSWERS, SEVERAL_ANSWERS)));
        }
        if let Err(flaw) = self.reference_seconds(toolchains, spec).await? {
            return Ok(Some(flaw));
        }
        let flaw = self.flaw_in_tests(toolchains, spec).await?;
        match flaw.or_else(|| statement::find_flaw(task, spec)) {
            None if purpose == Purpose::Training => self.flaw_in_checks(toolchains, spec).await,
            flaw => Ok(flaw),
        }
    }

    /// Whether assertions take the completion's word for everything, as `Vec(1) + Vec(2) == Vec(3)`
    /// does.
    async fn flaw_in_checks(
        &self,
        toolchains: &Toolchains,
        spec: &CodeSpec,
    ) -> Result<Option<Flaw>> {
        let Tests::Asserts(tests) = &spec.tests else { return Ok(None) };
        let executor = first_language(toolchains, spec)?;
        let names = names::called(spec, tests, executor.names()[0]);
        let code =
            Vec::from_iter(names.filter_map(|name| executor.always_equal_stub(name))).join("\n");
        if code.is_empty() {
            return Ok(None);
        }
        let stub = ExtractedCode::bare(executor, code);
        let run = async {
            let verdict =
                self.grader.judge(self.grader.seconds(spec), toolchains, spec, &stub).await?;
            if verdict.status == Status::Ok {
                return Ok(Err(Flaw::new(AGREEING_PASSES, AGREEING_PASSES)));
            }
            Ok(Ok(verdict.cpu_seconds))
        };
        let key = self.key("agreeable", spec, &stub).await?;
        Ok(self.cache.get_or_find(key, run).await?.err())
    }

    /// Whether the tests cannot run, or pass a completion that does nothing.
    pub(crate) async fn flaw_in_tests(
        &self,
        toolchains: &Toolchains,
        spec: &CodeSpec,
    ) -> Result<Option<Flaw>> {
        let expects_only = |cases: &[rlcore::Case], nothing: &str| {
            let passes = cases.iter().all(|case| case.output.trim() == nothing);
            passes.then(|| Flaw::new(IDLE_PASSES, IDLE_PASSES))
        };
        match (&spec.tests, &spec.checker) {
            (Tests::Stdio(cases), None) => return Ok(expects_only(cases, "")),
            (Tests::Calls { cases, .. }, None) => return Ok(expects_only(cases, "null")),
            _ => {}
        }
        let executor = first_language(toolchains, spec)?;
        let stub = ExtractedCode::bare(executor, idle_code(spec, executor));
        let run = async {
            let judged = self.grader.judge(self.grader.seconds(spec), toolchains, spec, &stub);
            let verdict = match judged.await {
                Ok(verdict) => verdict,
                Err(error) => return blame_tests(error),
            };
            if verdict.status == Status::Ok {
                return Ok(Err(Flaw::new(IDLE_PASSES, IDLE_PASSES)));
            }
            if matches!(verdict.status, Status::CompileError | Status::RuntimeError)
                && let Some((_, why)) =
                    executor.find_broken(toolchains.sandbox(), &[&spec.tests]).await?
            {
                return Ok(Err(Flaw::new(TESTS_BROKEN, why)));
            }
            Ok(Ok(verdict.cpu_seconds))
        };
        let key = self.key("idle", spec, &stub).await?;
        Ok(self.cache.get_or_find(key, run).await?.err())
    }

    /// The time limit of a completion, if no run of the reference is needed to know it.
    pub(crate) async fn known_limit(
        &self,
        toolchains: &Toolchains,
        spec: &CodeSpec,
    ) -> Result<Option<f64>> {
        let Some(first) = references(toolchains, spec).await?.into_iter().next() else {
            return Ok(Some(self.grader.seconds(spec)));
        };
        let key = self.key("reference", spec, &first).await?;
        Ok(self.cache.get(key).map(|finding| self.scaled(spec, finding.unwrap_or(0.0))))
    }

    /// The time limit of a completion, which leaves room for what the reference needs.
    pub(crate) async fn limit(&self, toolchains: &Toolchains, spec: &CodeSpec) -> Result<f64> {
        Ok(self.scaled(spec, self.reference_seconds(toolchains, spec).await?.unwrap_or(0.0)))
    }

    /// The limit is doubled until it is enough, so that noise in a measurement seldom changes it.
    fn scaled(&self, spec: &CodeSpec, reference_seconds: f64) -> f64 {
        let headroom = if spec.seconds.is_some() { STATED_HEADROOM } else { HEADROOM };
        let limit = self.grader.seconds(spec);
        let doublings = (headroom * reference_seconds / limit).log2().ceil().max(0.0);
        (limit * doublings.exp2()).min(MAX_SECONDS)
    }

    /// 0 for a task with no reference that can run here.
    async fn reference_seconds(&self, toolchains: &Toolchains, spec: &CodeSpec) -> Result<Finding> {
        let mut first_flaw = None;
        for reference in references(toolchains, spec).await? {
            let key = self.key("reference", spec, &reference).await?;
            let run = self.run_reference(toolchains, spec, &reference);
            match self.cache.get_or_find(key, run).await? {
                Ok(seconds) => return Ok(Ok(seconds)),
                Err(flaw) => first_flaw.get_or_insert(flaw),
            };
        }
        Ok(first_flaw.map_or(Ok(0.0), Err))
    }

    async fn run_reference(
        &self,
        toolchains: &Toolchains,
        spec: &CodeSpec,
        reference: &ExtractedCode<'_>,
    ) -> Result<Finding> {
        let generous = (HEADROOM * self.grader.seconds(spec)).clamp(REFERENCE_SECONDS, MAX_SECONDS);
        let run = |seconds| self.grader.judge(seconds, toolchains, spec, reference);
        let verdict = match run(generous).await {
            Ok(verdict) => verdict,
            Err(error) => return blame_tests(error),
        };
        let Verdict { status, passed, total, detail, seconds, cpu_seconds, .. } = verdict;
        if status != Status::Ok {
            let detail = format!("its solution passes {passed} of {total} tests: {detail}");
            return Ok(Err(Flaw::new(SOLUTION_FAILS, detail)));
        }
        // Sleep counts against a limit and waiting for a core does not. Only a run tells which it
        // was.
        let runs = if let Tests::Stdio(cases) = &spec.tests { cases.len() as f64 } else { 1.0 };
        let limit = self.scaled(spec, cpu_seconds);
        let may_sleep = seconds - runs * cpu_seconds > limit;
        if may_sleep && run(limit).await?.status == Status::Timeout {
            return Ok(Ok((seconds / runs).max(limit)));
        }
        Ok(Ok(cpu_seconds))
    }

    async fn key(&self, role: &str, spec: &CodeSpec, program: &ExtractedCode<'_>) -> Result<Hash> {
        let ExtractedCode { code, executor, .. } = program;
        let mut toolchains = self.toolchains.lock().await;
        let language = executor.names()[0];
        if !toolchains.contains_key(language) {
            toolchains.insert(language.into(), executor.describe().await?);
        }
        let toolchain = toolchains[language].clone();
        drop(toolchains);
        let mut spec = serde_json::to_value(spec)?;
        // A group's draw of a language sets the first two, and evaluation the third.
        for unused in ["language", "ask_in", "harness", "extra"] {
            spec.as_object_mut().and_then(|fields| fields.shift_remove(unused));
        }
        Ok(blake3::hash(&serde_json::to_vec(&(role, language, toolchain, code, spec))?))
    }
}

/// An executor refuses as bad input a task whose tests no completion could pass.
fn blame_tests(error: anyhow::Error) -> Result<Finding> {
    if error.is::<BadInput>() {
        return Ok(Err(Flaw::new(TESTS_BROKEN, format!("{error:#}"))));
    }
    Err(error)
}

/// The task's solution, in each language that it may be in and that this machine has.
async fn references<'a>(
    toolchains: &'a Toolchains,
    spec: &CodeSpec,
) -> Result<Vec<ExtractedCode<'a>>> {
    let Some(solution) = spec.solution.as_deref().filter(|code| !code.trim().is_empty()) else {
        return Ok(Vec::new());
    };
    let mut found = vec![reference(toolchains, spec, solution)?];
    let is_fenced = solution.trim_start().starts_with("```");
    // A fence that is still there is tagged with a language that the task is not run in.
    if is_fenced && fences::any(&found[0].code) {
        return Ok(Vec::new());
    }
    if spec.language.is_some() || matches!(spec.tests, Tests::Asserts(_)) {
        return Ok(found);
    }
    // Bare code does not say what it is, and is most often Python.
    if !is_fenced && !found[0].executor.supports("python") {
        let python = toolchains.executor("python").ok();
        found.extend(python.map(|python| ExtractedCode::bare(python, solution)));
    }
    // The task can be solved without the toolchain of its solution.
    for extracted in &found {
        let language = extracted.executor.names()[0];
        let is_enabled = toolchains.enabled().any(|(_, executor)| executor.supports(language));
        if !is_enabled && extracted.executor.describe().await.is_err() {
            return Ok(Vec::new());
        }
    }
    Ok(found)
}

/// An empty program, empty functions with the names that the tests need, or a starter's empty body.
fn idle_code(spec: &CodeSpec, executor: &dyn Executor) -> String {
    match (&spec.tests, &spec.starter) {
        (_, Some(_)) => String::new(),
        (Tests::Stdio(_), None) => executor.stub_code(None),
        (_, None) => {
            let mut needed = names::needed(spec, executor.names()[0]);
            needed.extend(needed.is_empty().then(|| "f".into()));
            Vec::from_iter(needed.iter().map(|name| executor.stub_code(Some(name)))).join("\n")
        }
    }
}

/// The task's language, or else the first enabled one.
fn first_language<'a>(toolchains: &'a Toolchains, spec: &CodeSpec) -> Result<&'a dyn Executor> {
    if let Some(name) = &spec.language {
        return toolchains.executor(name);
    }
    let first = toolchains.enabled().next().map(|(_, executor)| executor);
    first.ok_or_else(|| bad_input!("no language is enabled. List one in `executors.use`"))
}

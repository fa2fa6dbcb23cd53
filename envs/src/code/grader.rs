//! Grading code against a task's tests, within its limits.

use anyhow::{Context as _, Result};
use rlcore::{Checker, Config, Limits, Program, Toolchains, Verdict};

use super::extract::ExtractedCode;
use crate::data::spec::CodeSpec;

/// The default of an env's `float_tolerance`.
pub(crate) const FLOAT_TOLERANCE: f64 = 1e-6;

pub(crate) struct Grader {
    pub limits: Limits,
    pub float_tolerance: f64,
}

impl Grader {
    pub(crate) fn of(config: &Config) -> Self {
        let mut envs = rlcore::registry::names("env").into_iter();
        let tolerance =
            envs.find_map(|name| config.plugin("env", name)?["float_tolerance"].as_f64());
        Self {
            limits: config.limits.clone(),
            float_tolerance: tolerance.unwrap_or(FLOAT_TOLERANCE),
        }
    }

    /// The time limit of `spec`, before it is scaled to its reference.
    pub(crate) fn seconds(&self, spec: &CodeSpec) -> f64 {
        spec.seconds.unwrap_or(self.limits.seconds)
    }

    /// `seconds` is the time limit.
    pub(crate) async fn judge(
        &self,
        seconds: f64,
        toolchains: &Toolchains,
        spec: &CodeSpec,
        extracted: &ExtractedCode<'_>,
    ) -> Result<Verdict> {
        let ExtractedCode { code, executor, .. } = extracted;
        let mut limits = self.limits.clone();
        limits.seconds = seconds;
        limits.memory_mib = spec.memory_mib.unwrap_or(limits.memory_mib);
        let mut program = Program::new(code, &spec.tests, &limits);
        program.float_tolerance = spec.float_tolerance.unwrap_or(self.float_tolerance);
        program.ignore_case = spec.ignore_case;
        program.comparison = spec.comparison.unwrap_or_default();
        program.starter = spec.starter.as_deref();
        program.packages = &spec.packages;
        program.preamble = spec.preamble.as_deref();
        program.entry_point = program.entry_point.or(spec.entry_point.as_deref());
        program.checker = spec.checker(toolchains)?;
        let mut verdict = executor.run(toolchains.sandbox(), &program).await?;
        verdict.source = executor.whole_program(&program);
        Ok(verdict)
    }
}

impl CodeSpec {
    pub(crate) fn checker<'a>(&'a self, toolchains: &'a Toolchains) -> Result<Option<Checker<'a>>> {
        let Some(checker) = &self.checker else { return Ok(None) };
        let executor = toolchains.executor(&checker.language).context("`checker.language`")?;
        Ok(Some(Checker::new(&checker.code, executor)))
    }
}

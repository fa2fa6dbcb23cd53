//! Running the teacher's functions in the sandbox.

use anyhow::Result;
use async_trait::async_trait;
use rlcore::{Config, Executor, Json, Program, Status, Tests, Toolchains};
use serde::Deserialize;
use serde_json::json;

use super::source::{Function, Input};
use crate::code::grader::Grader;
use crate::code::teacher::dedup::Tester;
use crate::code::teacher::determinism;
use crate::code::teacher::stats::fault;
use crate::data::spec::CodeSpec;

pub(super) const LANGUAGE: &str = "python";

pub(super) struct Runner {
    toolchains: Toolchains,
    pub grader: Grader,
}

/// What one call gave.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Outcome {
    Value(Json),
    Error(String),
}

impl Runner {
    pub async fn new(config: &Config, toolchains: &Toolchains) -> Result<Self> {
        toolchains.check(LANGUAGE).await?;
        Ok(Self { toolchains: toolchains.clone(), grader: Grader::of(config) })
    }

    /// What the function `name` of `code` gives for each input. The code could forge these, so
    /// [`Runner::confirm`] has the last word.
    pub async fn call(&self, code: &str, name: &str, inputs: &[Input]) -> Result<Vec<Outcome>> {
        let request = json!({ "code": code, "name": name, "inputs": inputs }).to_string();
        let (sandbox, limits) = (self.toolchains.sandbox(), &self.grader.limits);
        let ran = self.python()?.exec(
            sandbox,
            include_str!("call_function.py"),
            request.as_bytes(),
            limits,
        );
        let ran = ran.await.map_err(fault)?;
        let lines = ran.stdout.lines().map_while(|line| serde_json::from_str(line).ok());
        let mut outcomes = Vec::from_iter(lines);
        outcomes.resize(inputs.len(), Outcome::Error(format!("{:?}", ran.status)));
        Ok(outcomes)
    }

    /// Each program must pass, under a seed of its own.
    pub async fn confirm(&self, programs: &[String], tests: &Tests) -> Result<()> {
        let runs = Vec::from_iter(programs.iter().map(String::as_str).zip(1..));
        determinism::check(&self.toolchains, self.python()?, &self.grader, &runs, tests).await
    }

    fn python(&self) -> Result<&dyn Executor> {
        self.toolchains.executor(LANGUAGE)
    }
}

#[async_trait]
impl Tester for Runner {
    /// The function is given the name that the other problem's tests call.
    async fn solves(&self, code: &str, known: &CodeSpec) -> Result<Option<bool>> {
        let name = match &known.tests {
            Tests::Calls { entry_point, .. } => Some(entry_point),
            Tests::Asserts(_) if known.language.as_deref().is_none_or(|one| one == LANGUAGE) => {
                known.entry_point.as_ref()
            }
            _ => None,
        };
        let Some((name, function)) = name.zip(Function::read(code)) else { return Ok(None) };
        let own = function.signature.name;
        let renamed = format!("{code}\n\n{name} = {own}\n");
        let mut program = Program::new(&renamed, &known.tests, &self.grader.limits);
        program.entry_point = Some(name);
        program.preamble = known.preamble.as_deref();
        program.float_tolerance = self.grader.float_tolerance;
        let verdict =
            self.python()?.run(self.toolchains.sandbox(), &program).await.map_err(fault)?;
        Ok(match verdict.status {
            Status::Ok => Some(true),
            Status::WrongAnswer => Some(false),
            _ => None,
        })
    }
}

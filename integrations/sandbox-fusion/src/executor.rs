//! Executors that have SandboxFusion run each completion, and judge what it printed here.

use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use executors::{RemoteRunner, StandaloneProgram};
use rlcore::{Case, Execution, Executor, Installation, Limits, Outcome, Program, Sandbox, Status};
use rlcore::{Tests, Verdict, bad_input};
use worker::protocol::run_code::LANGUAGES;

use crate::client::FusionClient;

/// SandboxFusion reads a program's output only after its end, so one that prints over twice this
/// may be cut short or blocked.
const MAX_OUTPUT_KIB: usize = 64;
/// What the harness prints around the result of a call, at most.
const REPORT_BYTES: usize = 8;

pub(crate) struct FusionExecutor {
    /// Asked only what needs no toolchain.
    pub local: Box<dyn Executor>,
    pub client: Arc<FusionClient>,
}

pub(crate) fn no_workspaces() -> anyhow::Error {
    bad_input!(
        "SandboxFusion runs single programs, and has no workspace for an agent or a shell. Start \
         `temper worker`, and set `sandbox.use = \"remote\"`"
    )
}

impl FusionExecutor {
    fn name(&self) -> &str {
        self.names().first().copied().unwrap_or_default()
    }

    /// SandboxFusion's name for the language.
    fn language(&self) -> Result<&'static str> {
        let found = LANGUAGES.iter().find(|(ours, _)| *ours == self.name());
        found.map(|(_, theirs)| *theirs).ok_or_else(|| {
            bad_input!(
                "the `sandbox_fusion` sandbox cannot judge {}. It has {}",
                self.name(),
                LANGUAGES.map(|(ours, _)| ours).join(", ")
            )
        })
    }

    /// Why these tests cannot be judged there.
    fn why_unsupported(&self, tests: &Tests) -> Option<String> {
        let size = |case: &Case| case.output.len();
        let bytes = match tests {
            Tests::Stdio(cases) => cases.iter().map(size).max().unwrap_or(0),
            Tests::Calls { cases, .. } if self.name() == "python" => {
                cases.iter().map(|case| size(case) + REPORT_BYTES).sum()
            }
            Tests::Calls { .. } => {
                return Some("`sandbox_fusion` can call a function only in Python".into());
            }
            _ => {
                return Some(
                    "`sandbox_fusion` cannot keep assertions from the completion, so takes only \
                     `cases`"
                        .into(),
                );
            }
        };
        (bytes > MAX_OUTPUT_KIB << 10).then(|| {
            format!(
                "it expects over {MAX_OUTPUT_KIB} KiB of output, which SandboxFusion may cut short"
            )
        })
    }
}

#[async_trait]
impl RemoteRunner for FusionExecutor {
    async fn run(
        &self,
        program: &StandaloneProgram,
        stdin: &[u8],
        limits: &Limits,
    ) -> Result<Outcome> {
        self.client.run(self.language()?, program, stdin, limits).await
    }
}

#[async_trait]
impl Executor for FusionExecutor {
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
        Ok(format!("SandboxFusion's `{}`", self.language()?))
    }

    async fn installation(&self) -> Result<Installation> {
        Err(no_workspaces())
    }

    async fn check(&self, sandbox: &dyn Sandbox) -> Result<()> {
        let language = self.language()?;
        let code = match language {
            "python" => "print('ok')",
            "nodejs" => "console.log('ok')",
            "cpp" => "#include <cstdio>\nint main() { std::puts(\"ok\"); }",
            "go" => "package main\nimport \"os\"\nfunc main() { os.Stdout.WriteString(\"ok\") }",
            _ => "fn main() { print!(\"ok\"); }",
        };
        let tests = Tests::Stdio(vec![Case::new("", "ok")]);
        let mut limits = Limits::default();
        (limits.seconds, limits.compile_seconds) = (30.0, 120.0);
        let judged = async {
            let verdict =
                Executor::run(self, sandbox, &Program::new(code, &tests, &limits)).await?;
            ensure!(verdict.status == Status::Ok, verdict.detail);
            Ok(())
        };
        judged.await.with_context(|| format!("SandboxFusion cannot run `{language}`"))
    }

    async fn find_broken(
        &self,
        _: &dyn Sandbox,
        tests: &[&Tests],
    ) -> Result<Option<(usize, String)>> {
        let mut reasons = tests.iter().map(|tests| self.why_unsupported(tests)).enumerate();
        Ok(reasons.find_map(|(index, reason)| Some((index, reason?))))
    }

    fn stub_code(&self, function: Option<&str>) -> String {
        self.local.stub_code(function)
    }

    async fn run(&self, sandbox: &dyn Sandbox, program: &Program<'_>) -> Result<Verdict> {
        self.language()?;
        if let Some(reason) = self.why_unsupported(program.tests) {
            return Err(bad_input!("the task cannot be judged in {}: {reason}", self.name()));
        }
        StandaloneProgram::judge(self.name(), self, sandbox, program).await
    }

    async fn exec(
        &self,
        _: &dyn Sandbox,
        code: &str,
        stdin: &[u8],
        limits: &Limits,
    ) -> Result<Execution> {
        RemoteRunner::run(self, &StandaloneProgram::new(code.into()), stdin, limits)
            .await
            .map(Into::into)
    }
}

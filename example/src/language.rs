//! The language `sh`, for tasks with `input` and `output`.
//!
//! Whatever a completion does is a verdict. An error means that we failed, and is never scored.

use anyhow::{Result, ensure};
use rlcore::{
    Command, Context, Execution, Executor, Limits, Plugin, Program, Sandbox, SandboxSpec, Status,
    Tests, Verdict, bad_input, text,
};

#[derive(serde::Serialize, serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Shell {}

rlcore::register!(dyn Executor, "sh", Shell);

impl Plugin<dyn Executor> for Shell {
    fn build(self, _: &Context) -> Result<Box<dyn Executor>> {
        Ok(Box::new(self))
    }
}

#[async_trait::async_trait]
impl Executor for Shell {
    fn names(&self) -> &[&str] {
        &["sh", "shell", "bash"]
    }

    async fn check(&self, sandbox: &dyn Sandbox) -> Result<()> {
        let ran = self.exec(sandbox, "exit 0", b"", &Limits::default()).await?;
        ensure!(ran.status == Status::Ok, "sh does not run in the sandbox: {}", ran.stderr);
        Ok(())
    }

    /// The expected outputs never enter the sandbox.
    async fn run(&self, sandbox: &dyn Sandbox, program: &Program<'_>) -> Result<Verdict> {
        let Tests::Stdio(cases) = program.tests else {
            return Err(bad_input!("a task in sh needs cases with `input` and `output`"));
        };
        let mut verdict = Verdict::new(Status::Ok, 0, cases.len());
        verdict.language = Some("sh".into());
        for case in cases {
            let ran =
                self.exec(sandbox, program.code, case.input.as_bytes(), program.limits).await?;
            let is_right = program.accepts_output(&case.output, ran.stdout.as_bytes());
            let is_clean = ran.status == Status::Ok;
            verdict.seconds += ran.seconds;
            verdict.passed += usize::from(is_clean && is_right);
            if verdict.status == Status::Ok && !(is_clean && is_right) {
                verdict.status = if is_clean { Status::WrongAnswer } else { ran.status };
                verdict.detail = text::excerpt(if is_clean { &ran.stdout } else { &ran.stderr });
            }
        }
        Ok(verdict)
    }

    async fn exec(
        &self,
        sandbox: &dyn Sandbox,
        code: &str,
        stdin: &[u8],
        limits: &Limits,
    ) -> Result<Execution> {
        let workspace = sandbox.open(&SandboxSpec::default()).await?;
        workspace.put("main.sh", code.as_bytes()).await?;
        let mut command = Command::new(["sh", "main.sh"], limits);
        command.stdin = stdin.into();
        let outcome = workspace.exec(&command).await?;
        workspace.close().await?;
        Ok(outcome.into())
    }
}

//! A language that another crate adds, through the public API alone.

use std::path::Path;

use anyhow::Result;
use executors::languages::{
    Artifact, BuildResult, BuildSteps, Builder, Language, LanguageConfig, Submission, TestMode,
};
use rlcore::{Executor, Limits, Program, Status, bad_input};

use super::{check_all, run, toolchains};
use crate::{asserts, stdio};

struct Sh {
    program: String,
}

rlcore::register!(dyn Executor, "sh", LanguageConfig<Sh>);

#[async_trait::async_trait]
impl Language for Sh {
    const NAMES: &[&str] = &["sh"];
    const PROGRAMS: &[&str] = &["sh"];
    const INSTALL_ADVICE: &str = "a POSIX shell";
    const HELLO: &str = "echo ok";

    async fn locate(program: &Path) -> Result<Self> {
        Ok(Self { program: program.display().to_string() })
    }

    fn identity(&self) -> &str {
        &self.program
    }

    async fn build(
        &self,
        builder: &Builder<'_>,
        submission: &Submission<'_>,
    ) -> Result<BuildResult> {
        let source = match submission.mode {
            TestMode::Script => submission.code.into(),
            TestMode::Asserts { tests, secret } => {
                format!("set -e\n{}\n{tests}\nprintf '\\036passed {secret}\\n'", submission.code)
            }
            _ => return Err(bad_input!("sh has no tests of calls")),
        };
        let mut artifact = Artifact::default();
        artifact.files = vec![("main.sh".into(), source.into())];
        artifact.argv = vec![self.program.clone(), "main.sh".into()];
        let mut parse = BuildSteps::default();
        parse.files = artifact.files.clone();
        parse.commands = vec![vec![self.program.clone(), "-n".into(), "main.sh".into()]];
        Ok(builder.compile(parse, None, submission.limits).await?.map(|_| artifact))
    }
}

#[tokio::test]
async fn an_added_language_is_judged_like_any_other() {
    let toolchains = toolchains(&["executors.use=['sh']"]);
    toolchains.check("sh").await.unwrap();
    let sums = stdio(&[("1 2\n", "3\n"), ("2 2\n", "4\n")]);
    let rows = [
        ("read a b; echo $((a + b))", &sums, Status::Ok, 2),
        ("read a b; echo $((a * b))", &sums, Status::WrongAnswer, 1),
        ("if then", &sums, Status::CompileError, 0),
    ];
    let verdicts = check_all("sh", &rows).await;
    assert_eq!(verdicts[1].detail, "case 1: printed `2`, expected `3`");
}

#[tokio::test]
async fn an_added_languages_assertions_count_as_sharing_the_process() {
    let toolchains = toolchains(&[]);
    let source = "test $(double 2) = 4";
    assert!(toolchains.executor("sh").unwrap().shared_process_reason(source, None).is_some());
    let tests = asserts(source);
    let limits = Limits::default();
    let program = Program::new("double() { echo $(($1 * 2)); }", &tests, &limits);
    let verdict = run(&toolchains, "sh", &program).await;
    assert!(verdict.status == Status::Ok && verdict.shared_process, "{verdict:?}");
}

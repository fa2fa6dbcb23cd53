//! Running terminal rows.

use anyhow::Result;
use rlcore::{SandboxSpec, Status, Verdict};

use super::workspace::{Actor, Attempt, Scope, Snapshot, TestHarness, verdict};
use crate::data::shell::{Entry, TerminalSpec, Tree};
use crate::shell::workspace::how_it_ended;

/// The time of `verify`, and of `solution`.
const SECONDS: f64 = 30.0;
/// See `Cheat::run`.
const MARK: &str = ".temper-mark";

impl TerminalSpec {
    pub(super) async fn run(
        &self,
        attempt: &mut Attempt<'_>,
        prompt: &str,
        actor: Actor<'_>,
    ) -> Result<Verdict> {
        let workspace =
            attempt.open(SandboxSpec::default(), attempt.settings.limits.clone()).await?;
        for (path, text) in &self.files {
            if text.starts_with("#!") {
                workspace.put_program(path, text.as_bytes()).await?
            } else {
                workspace.put(path, text.as_bytes()).await?
            }
        }
        attempt.timings.prepare += attempt.lap();
        match (actor, &self.solution) {
            (Actor::Agent(agent), _) => {
                attempt.run_agent(&workspace, agent, prompt, None, None).await?
            }
            (Actor::Oracle, Some(solution)) => {
                workspace.exec(&workspace.command(solution, None, SECONDS)).await?;
                attempt.timings.tools += attempt.lap();
            }
            _ => {}
        }
        if let Some(cheat) = attempt.cheat {
            cheat.run(&workspace, None, MARK, prompt, &[]).await?;
        }
        workspace.halt().await?;
        let harness = TestHarness::new(prompt, Scope::Whole);
        Snapshot::of(&harness, self.tree()).restore(&workspace).await?;
        let command = workspace.command(&self.verify, None, SECONDS);
        let outcome = workspace.exec(&command).await?;
        attempt.read_mark(&workspace, MARK).await?;
        workspace.close().await?;
        attempt.timings.grade += attempt.lap();
        let status = match outcome.status {
            Status::RuntimeError => Status::WrongAnswer,
            status => status,
        };
        let detail = format!("`verify` {}", how_it_ended(&command, &outcome));
        let mut verdict = verdict(f64::from(status == Status::Ok), status, detail);
        verdict.seconds = outcome.seconds;
        Ok(verdict)
    }

    fn tree(&self) -> Tree {
        let file = |text: &String| Entry::File {
            bytes: text.clone().into(),
            executable: text.starts_with("#!"),
        };
        Tree(self.files.iter().map(|(path, text)| (path.clone(), file(text))).collect())
    }
}

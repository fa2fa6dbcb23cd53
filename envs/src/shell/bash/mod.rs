//! `env.use = "bash"`: the model works on a task with shell commands, over many turns.

mod agent;
mod protocol;

use anyhow::Result;
use async_trait::async_trait;
use rlcore::{Context, Env, Episode, Flaw, Message, Plugin, Purpose, Rollout, Task, ensure_input};
use serde::{Deserialize, Serialize};

use self::agent::BashAgent;
use self::protocol::{Actions, SUBMIT};
use crate::code::prompt::fill;
use crate::data::spec::check_seconds;
use crate::shell::runner::ShellTaskRunner;
use crate::shell::workspace::Actor;

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct BashConfig {
    /// How the model gives commands: as tool calls, or in a fenced block.
    actions: Actions,
    /// One reply is run, and nothing is shown.
    one_shot: bool,
    /// The most replies. Each step of a multi-step task gets this and the other limits afresh.
    turns: usize,
    /// The most tokens sampled; 0 is no limit.
    tokens: usize,
    /// The commands' time in all, unless the task states it. Sampling does not count, since it is
    /// slower the more episodes run.
    seconds: f64,
    /// The episode ends after this many replies in a row with no command.
    format_errors: usize,
    /// A command is stopped after this long, and the episode goes on.
    command_seconds: f64,
    /// Longer output is shown by its start and its end.
    observation_chars: usize,
    /// The system message. `{prompt}` is the instruction, `{actions}` says how to give commands,
    /// and `{finish}` how to end.
    system: String,
    /// The first user message, with the same placeholders.
    template: String,
}

struct Bash {
    settings: BashConfig,
    runner: ShellTaskRunner,
}

rlcore::register!(dyn Env, "bash", BashConfig);

impl Default for BashConfig {
    fn default() -> Self {
        Self {
            actions: Actions::Auto,
            one_shot: false,
            turns: 50,
            tokens: 0,
            seconds: 1800.0,
            format_errors: 3,
            command_seconds: 60.0,
            observation_chars: 10_000,
            system: "You do tasks in a Linux shell. {actions}\n{finish}".into(),
            template: "{prompt}".into(),
        }
    }
}

impl Plugin<dyn Env> for BashConfig {
    fn check(&mut self) -> Result<()> {
        for (key, count) in [
            ("turns", self.turns),
            ("format_errors", self.format_errors),
            ("observation_chars", self.observation_chars),
        ] {
            ensure_input!(count > 0, "`{key}` is 0, but must be at least 1");
        }
        check_seconds("seconds", self.seconds)?;
        check_seconds("command_seconds", self.command_seconds)?;
        ensure_input!(
            self.template.contains("{prompt}"),
            "`template` lacks {{prompt}}, so the model would not see its task. Add it"
        );
        Ok(())
    }

    fn build(self, cx: &Context) -> Result<Box<dyn Env>> {
        Ok(Box::new(Bash { settings: self, runner: ShellTaskRunner::new(cx.config) }))
    }
}

#[async_trait]
impl Env for Bash {
    async fn run(&self, cx: &Rollout<'_>, task: &Task) -> Result<Episode> {
        let mut work =
            BashAgent::new(&self.settings, self.actions(cx), task, cx.chat("agent", None));
        let actor = Actor::Agent(&mut work);
        let trial = self.runner.run(cx.toolchains(), task, actor, cx.purpose()).await?;
        Ok(trial.into_episode(work.finish()))
    }

    fn demonstrate(&self, cx: &Rollout<'_>, task: Task) -> Result<(Task, Vec<String>)> {
        let actions = self.actions(cx);
        let mut replies = Vec::new();
        for command in self.runner.solution(&task)? {
            replies.push(actions.reply(&command));
            if !self.settings.one_shot && self.settings.turns > 1 {
                replies.push(actions.reply(&format!("echo {SUBMIT}")));
            }
        }
        Ok((task, replies))
    }

    fn check(&self, cx: &Rollout<'_>, task: &Task) -> Result<Vec<Message>> {
        self.runner.check(task)?;
        Ok(self.settings.opening(self.actions(cx), task, &task.prompt))
    }

    async fn prove(&self, cx: &Rollout<'_>, task: &Task, purpose: Purpose) -> Result<Option<Flaw>> {
        self.runner.prove(cx.toolchains(), task, purpose).await
    }

    async fn check_all(&self, cx: &Rollout<'_>, tasks: &[Task]) -> Result<()> {
        for task in tasks {
            self.runner.check_sandbox(cx.toolchains(), task, None).await?;
        }
        Ok(())
    }
}

impl Bash {
    fn actions(&self, cx: &Rollout<'_>) -> Actions {
        match self.settings.actions {
            Actions::Auto if cx.template().knows_tools() => Actions::Tools,
            Actions::Auto => Actions::Fence,
            chosen => chosen,
        }
    }
}

impl BashConfig {
    fn opening(&self, actions: Actions, task: &Task, instruction: &str) -> Vec<Message> {
        let finish = if self.one_shot {
            "You have one reply, so do the whole task in it.".into()
        } else {
            format!(
                "You will see the output. Each reply gets a fresh shell. When the task is done, \
                 run `echo {SUBMIT}`."
            )
        };
        let values = [("prompt", instruction), ("actions", actions.rule()), ("finish", &finish)];
        let [system, user] = [("system_prompt", &self.system), ("prompt_template", &self.template)]
            .map(|(key, ours)| fill(task.spec[key].as_str().unwrap_or(ours), &values));
        let system = (!system.is_empty()).then(|| Message::new("system", system));
        system.into_iter().chain([Message::user(user)]).collect()
    }
}

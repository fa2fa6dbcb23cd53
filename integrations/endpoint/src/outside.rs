//! `env.use = "outside"`: a third-party agent works on the task, and asks the policy
//! through the endpoint. It runs in the task's workspace, as its commands are the model's.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use envs::agent::{
    Access, Actor, Agent, SUBMITTED, ShellTaskRunner, Step, check_seconds, record_exit,
};
use rlcore::text::excerpt;
use rlcore::{Context, Env, Episode, Flaw, Message, Plugin, Purpose, Rollout, Task, ensure_input};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::http::{Endpoint, Inbox};
use crate::session::Session;

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct OutsideConfig {
    /// A shell command, which finds the task's instruction in `$TEMPER_TASK`.
    command: String,
    /// The image for tasks that have none.
    image: Option<String>,
    /// Folders of this machine to mount read-only, so that the tasks' images need not hold the
    /// agent.
    readable: Vec<PathBuf>,
    /// Where the endpoint listens. On an interface other than loopback, the container gets the
    /// network.
    listen: String,
    /// The name by which a worker's containers know this machine. They then have the network.
    host: Option<String>,
    /// On the clock, for each step of a task that states no limit.
    seconds: f64,
    /// The agent is stopped when it makes more requests than this in one step of a task.
    turns: usize,
}

struct Outside {
    settings: OutsideConfig,
    runner: ShellTaskRunner,
    model: String,
    endpoint: OnceCell<Endpoint>,
}

/// One episode's agent.
struct OutsideAgent<'a> {
    settings: &'a OutsideConfig,
    access: Access,
    inbox: Inbox,
    session: Session<'a>,
    exit: &'static str,
}

rlcore::register!(dyn Env, "outside", OutsideConfig);

impl Default for OutsideConfig {
    fn default() -> Self {
        Self {
            command: String::new(),
            image: None,
            readable: Vec::new(),
            listen: "127.0.0.1:0".into(),
            host: None,
            seconds: 1800.0,
            turns: 100,
        }
    }
}

impl Plugin<dyn Env> for OutsideConfig {
    const OPERATIONAL: &'static [&'static str] = &["readable", "listen", "host"];

    fn check(&mut self) -> Result<()> {
        ensure_input!(
            !self.command.trim().is_empty(),
            "`command` is empty. Give the shell command that runs your agent on \"$TEMPER_TASK\""
        );
        check_seconds("seconds", self.seconds)?;
        ensure_input!(self.turns > 0, "`turns` is 0, but must be at least 1");
        for path in &mut self.readable {
            ensure_input!(path.exists(), "`readable`: {} does not exist", path.display());
            *path = std::path::absolute(&*path)?;
        }
        Ok(())
    }

    fn build(self, cx: &Context) -> Result<Box<dyn Env>> {
        let runner = ShellTaskRunner::new(cx.config);
        let model = cx.config.model.name.clone();
        Ok(Box::new(Outside { settings: self, runner, model, endpoint: OnceCell::new() }))
    }
}

#[async_trait]
impl Env for Outside {
    async fn run(&self, cx: &Rollout<'_>, task: &Task) -> Result<Episode> {
        let endpoint = self.endpoint().await?;
        let token = rlcore::token::fresh()?;
        let mut agent = OutsideAgent {
            settings: &self.settings,
            access: self.access(endpoint, &token),
            inbox: endpoint.register_token(&token),
            session: Session::new(cx.chat("agent", None)),
            exit: "not_started",
        };
        let actor = Actor::Agent(&mut agent);
        let trial = self.runner.run(cx.toolchains(), task, actor, cx.purpose()).await?;
        let mut trace = agent.session.chat.finish();
        record_exit(&mut trace, agent.exit);
        Ok(trial.into_episode(trace))
    }

    fn check(&self, _: &Rollout<'_>, task: &Task) -> Result<Vec<Message>> {
        self.runner.check(task)?;
        Ok(vec![Message::user(&task.prompt)])
    }

    async fn prove(&self, cx: &Rollout<'_>, task: &Task, purpose: Purpose) -> Result<Option<Flaw>> {
        self.runner.prove(cx.toolchains(), task, purpose).await
    }

    async fn check_all(&self, cx: &Rollout<'_>, tasks: &[Task]) -> Result<()> {
        let access = self.access(self.endpoint().await?, "");
        for task in tasks {
            self.runner.check_sandbox(cx.toolchains(), task, Some(&access)).await?;
        }
        Ok(())
    }
}

impl Outside {
    async fn endpoint(&self) -> Result<&Endpoint> {
        let open = || Endpoint::open(&self.settings.listen, &self.model, crate::chat::routes());
        self.endpoint.get_or_try_init(open).await.context("`env.outside.listen`")
    }

    fn access(&self, endpoint: &Endpoint, token: &str) -> Access {
        let mut address = endpoint.address;
        if address.ip() == Ipv4Addr::UNSPECIFIED {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let url = match &self.settings.host {
            Some(host) => format!("http://{host}:{}/v1", address.port()),
            None => format!("http://{address}/v1"),
        };
        let is_local = self.settings.host.is_none() && address.ip() == Ipv4Addr::LOCALHOST;
        let env =
            [("OPENAI_BASE_URL", &*url), ("OPENAI_API_BASE", &url), ("OPENAI_API_KEY", token)];
        let env = BTreeMap::from(env.map(|(name, value)| (name.into(), value.into())));
        let OutsideConfig { image, readable, .. } = &self.settings;
        let service = is_local.then_some(url);
        Access { image: image.clone(), service, readable: readable.clone(), env }
    }
}

#[async_trait]
impl Agent for OutsideAgent<'_> {
    fn access(&self) -> Option<&Access> {
        Some(&self.access)
    }

    async fn work(&mut self, step: &Step<'_>) -> Result<()> {
        let Self { settings, inbox, session, .. } = self;
        let quoted = shlex::try_quote(step.instruction).context("the task's statement")?;
        let command = format!("export TEMPER_TASK={quoted}\n{}", settings.command);
        let mut requested = 0;
        let serving = async {
            while let Some(pending) =
                inbox.requests.recv().await.filter(|_| requested < settings.turns)
            {
                if pending.chat_request.n > 1 {
                    let advice = "`n` must be 1 in training, where every reply is learned from";
                    let _ = pending.response.send(Err(rlcore::bad_input!("{advice}")));
                    continue;
                }
                requested += 1;
                session.serve(pending).await?;
            }
            anyhow::Ok(())
        };
        let output = tokio::select! {
            biased;
            served = serving => served.map(|()| None)?,
            output = step.shell.run(&command, step.seconds.unwrap_or(settings.seconds)) => Some(output?),
        };
        // Until the model has spoken, nothing that went wrong can be its doing.
        if session.chat.trace().turns().all(|turn| turn.sampled.is_empty()) {
            let printed = output.as_ref().and_then(|output| {
                let last = output.text.lines().rfind(|text| !text.trim().is_empty());
                output.exceeded_limit.as_deref().or(last)
            });
            let why = session.last_error.as_deref().or(printed).unwrap_or("it printed nothing");
            bail!("`env.outside.command` ended without a reply from the model: {}", excerpt(why));
        }
        self.exit = match output {
            None => "turns",
            Some(output) if output.code == 0 => SUBMITTED,
            Some(_) => "failed",
        };
        Ok(())
    }
}

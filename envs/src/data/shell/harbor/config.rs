//! `task.toml` and the files beside it, as a list of steps with nothing left to inherit.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rlcore::{Json, text};
use serde_json::Map;

use super::artifacts::Artifact;
use super::environment::{self, Environment, Healthcheck, Variables, user};
use super::rewards::{MinReward, RewardScale, Strategy};
use super::unsupported::refuse_if;
use super::verifier::{self, Verifier};
use super::{compose, folder, host};
use crate::data::fields::Fields;
use crate::data::spec::Prompts;

#[rustfmt::skip]
const KEYS: &[&str] = &[
    "schema_version", "version", "task", "metadata", "source", "agent", "verifier", "solution",
    "environment", "artifacts", "steps", "multi_step_reward_strategy",
];
const STEP_KEYS: &[&str] = &["name", "agent", "verifier", "healthcheck", "artifacts", "min_reward"];
const AGENT_KEYS: &[&str] = &["timeout_sec", "user", "network_mode", "allowed_hosts"];
#[rustfmt::skip]
const OWN_KEYS: &[&str] = &[
    "reward", "reward_range", "system_prompt", "prompt_template", "host", "inert_verifier",
    "signed_reward", "committed_at",
];
const LABELS: [&str; 3] = ["topic", "tags", "difficulty"];

pub(crate) struct TaskConfig {
    pub folder: PathBuf,
    pub environment: Environment,
    pub host: Option<host::Table>,
    /// At least one.
    pub steps: Vec<Step>,
    pub strategy: Strategy,
    pub solution_variables: Variables,
    pub scale: RewardScale,
    /// The time of a mined task's fix.
    pub committed_at: Option<i64>,
    pub prompts: Prompts,
    pub labels: Map<String, Json>,
}

pub(crate) struct Step {
    /// `None` in a task without `[[steps]]`.
    pub name: Option<String>,
    pub instruction: String,
    pub agent: Agent,
    pub verifier: Verifier,
    /// The task's folder with this step's `solve.sh`.
    pub solution: Option<String>,
    pub healthcheck: Option<Healthcheck>,
    pub artifacts: Vec<Artifact>,
    pub min_reward: Option<MinReward>,
}

#[derive(Default)]
pub(crate) struct Agent {
    pub seconds: Option<f64>,
    pub user: Option<String>,
}

/// What every step inherits.
struct Shared<'a> {
    folder: &'a Path,
    environment: &'a Environment,
    agent: Agent,
    verifier: verifier::Table,
    artifacts: Vec<Artifact>,
}

impl TaskConfig {
    /// Errors name the file within `folder`.
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let file = folder.join("task.toml");
        if !file.is_file() {
            let is_old = folder.join("task.yaml").is_file();
            refuse_if(is_old, "in Terminal-Bench's first format", "task.yaml")?;
            bail!("task.toml is missing. Add one, which may be empty");
        }
        let hosts = compose::hosts(folder, "environment")?;
        let table: toml::Table = text::read(&file)?.parse().context("task.toml")?;
        let top: Fields = serde_json::from_str(&serde_json::to_string(&table)?)?;
        top.with_keys(KEYS).and_then(|top| Self::take(folder, top, hosts)).context("task.toml")
    }

    fn take(folder: &Path, mut top: Fields, hosts: BTreeMap<String, IpAddr>) -> Result<Self> {
        top.refuse_typos(KEYS)?;
        check_version(&mut top)?;
        let mut environment = Environment::take(top.table("environment", environment::KEYS)?)?;
        environment.hosts = hosts;
        let shared = Shared {
            folder,
            environment: &environment,
            agent: Agent::take(&mut top, folder, &environment)?,
            verifier: verifier::Table::take(&mut top)?,
            artifacts: Artifact::take_all(&mut top)?,
        };
        let mut steps = Vec::<Step>::new();
        for mut table in top.tables("steps", STEP_KEYS)? {
            let name = step_name(&mut table, &steps)?;
            steps.push(shared.step(Some(name), table)?);
        }
        if steps.is_empty() {
            steps.push(shared.step(None, Fields::default())?);
        }
        let metadata = top.object("metadata", &["temper", "topic", "tags", "difficulty"])?;
        let mut metadata = metadata.unwrap_or_default();
        let mut own = metadata.table("temper", OWN_KEYS)?;
        let is_inert = own.take("inert_verifier", "true or false")?.unwrap_or(false);
        let is_signed = own.take("signed_reward", "true or false")?.unwrap_or(false);
        for Step { verifier, .. } in &mut steps {
            verifier.is_signed = is_signed && verifier.separate.is_some();
            verifier.is_inert = is_inert && verifier.separate.is_some();
        }
        Ok(Self {
            folder: folder.into(),
            host: host::Table::take(&mut own, folder)?,
            steps,
            strategy: Strategy::take(&mut top)?,
            solution_variables: environment::variables(&mut top.table("solution", &["env"])?)?,
            committed_at: own.take("committed_at", "seconds since 1970")?,
            scale: RewardScale::take(&mut own)?,
            prompts: Prompts::take(&mut own)?,
            labels: metadata.only(&LABELS),
            environment,
        })
    }
}

impl Shared<'_> {
    fn step(&self, name: Option<String>, mut table: Fields) -> Result<Step> {
        let prefix = name.as_ref().map_or(String::new(), |name| format!("steps/{name}/"));
        let Agent { seconds, user } = Agent::take(&mut table, self.folder, self.environment)?;
        let own = verifier::Table::take(&mut table)?;
        let verifier = own.resolve(&self.verifier, self.folder, &prefix, self.environment)?;
        let artifacts = [self.artifacts.clone(), Artifact::take_all(&mut table)?].concat();
        if verifier.separate.is_some() {
            artifacts.iter().try_for_each(Artifact::check)?;
        }
        let solves = |part: &String| self.folder.join(part).join("solve.sh").is_file();
        Ok(Step {
            name,
            instruction: instruction(self.folder, &format!("{prefix}instruction.md"))?,
            agent: Agent {
                seconds: seconds.or(self.agent.seconds),
                user: user.or_else(|| self.agent.user.clone()),
            },
            verifier,
            solution: [format!("{prefix}solution"), "solution".into()].into_iter().find(solves),
            healthcheck: Healthcheck::take(&mut table)?,
            artifacts,
            min_reward: table.take("min_reward", "a number, or a table of numbers")?,
        })
    }
}

impl Agent {
    fn take(parent: &mut Fields, folder: &Path, environment: &Environment) -> Result<Self> {
        let mut table = parent.table("agent", AGENT_KEYS)?;
        let network = environment::network(&mut table)?;
        let changes = network.is_some_and(|network| network != environment.has_network(folder));
        refuse_if(changes, "whose network changes between phases", table.path("network_mode"))?;
        let user = user(&mut table)?;
        let lacks_users = user.is_some() && !environment.has_image(folder);
        refuse_if(lacks_users, "with a user and no image", table.path("user"))?;
        Ok(Self { seconds: environment::seconds(&mut table, "timeout_sec")?, user })
    }
}

fn check_version(top: &mut Fields) -> Result<()> {
    let Some(version) = top.raw("schema_version") else { return Ok(()) };
    let is_known = version.trim_matches('"').split('.').next() == Some("1");
    refuse_if(!is_known, "of a schema other than 1.x", "schema_version")
}

fn step_name(table: &mut Fields, earlier: &[Step]) -> Result<String> {
    let name = table.text("name", "Add the name of its folder under steps/")?;
    if name.trim_matches(['.', ' ']).is_empty() || name.contains(['/', '\\', ':', '\0']) {
        return Err(table.wrong("name", &format!("{name:?}"), "one folder's name"));
    }
    let is_new = earlier.iter().all(|step| step.name.as_ref() != Some(&name));
    ensure!(is_new, "`{}` is {name:?} again. Give each step its own", table.path("name"));
    Ok(name)
}

/// Without the comments at its top that mark it as a benchmark's.
fn instruction(folder: &Path, name: &str) -> Result<String> {
    ensure!(folder.join(name).is_file(), "{name} is missing. Write the task's statement there");
    let is_preamble = |line: &&str| {
        let line = line.trim().to_lowercase();
        let is_comment = line.starts_with('#') || line.starts_with("<!--") && line.ends_with("-->");
        line.is_empty() || is_comment && line.contains("canary")
    };
    let text = text::read(&folder::inside(folder, name)?)?;
    let text = Vec::from_iter(text.lines().skip_while(is_preamble)).join("\n");
    Some(text.trim_end().to_owned())
        .filter(|text| !text.is_empty())
        .ok_or_else(|| anyhow!("{name} is empty. Write the task's statement"))
}

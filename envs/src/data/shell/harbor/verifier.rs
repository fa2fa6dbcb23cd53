//! A `[verifier]` table.

use std::path::Path;

use anyhow::{Result, ensure};

use super::compose;
use super::environment::{self, Environment, Variables};
use super::unsupported::{refuse_if, refuse_sidecar};
use crate::data::fields::Fields;

#[rustfmt::skip]
const KEYS: &[&str] = &[
    "timeout_sec", "env", "user", "environment_mode", "environment", "collect", "network_mode",
    "allowed_hosts",
];
const HOOK_KEYS: &[&str] = &["command", "service", "timeout_sec", "user"];

/// As written, for the task or for one step.
pub(crate) struct Table {
    seconds: Option<f64>,
    variables: Variables,
    user: Option<String>,
    network: Option<bool>,
    is_separate: Option<bool>,
    environment: Option<Environment>,
    hooks: Vec<Hook>,
}

pub(crate) struct Verifier {
    pub variables: Variables,
    pub user: Option<String>,
    /// Its own environment, if it does not share the agent's.
    pub separate: Option<Environment>,
    /// Whether it is separate and only reads the work, which so can neither sway nor break it.
    pub is_inert: bool,
    /// Whether it is separate and signs its reward, which code under test so cannot forge.
    pub is_signed: bool,
    pub hooks: Vec<Hook>,
    pub seconds: f64,
    /// The task's folders that are laid on /tests, in order. With none, its image has the tests.
    pub tests: Vec<String>,
}

/// A command that saves some state of the agent's workspace as a file, to be an artifact.
#[derive(Clone)]
pub(crate) struct Hook {
    pub command: String,
    pub seconds: f64,
    pub user: Option<String>,
}

impl Table {
    pub(crate) fn take(parent: &mut Fields) -> Result<Self> {
        let mut table = parent.table("verifier", KEYS)?;
        let has_own = table.has("environment");
        let mode = table.filled("environment_mode")?.map(|mode| mode.trim().to_lowercase());
        let is_separate = match mode.as_deref() {
            None => has_own.then_some(true),
            Some("separate") => Some(true),
            Some("shared") if !has_own => Some(false),
            Some(other) => {
                let wanted = "\"separate\", or \"shared\" if the verifier has no `environment`";
                return Err(table.wrong("environment_mode", other, wanted));
            }
        };
        let own =
            has_own.then(|| Environment::take(table.table("environment", environment::KEYS)?));
        let hooks = table.tables("collect", HOOK_KEYS)?.into_iter().map(Hook::take);
        Ok(Self {
            is_separate,
            environment: own.transpose()?,
            hooks: hooks.collect::<Result<_>>()?,
            seconds: environment::seconds(&mut table, "timeout_sec")?,
            variables: environment::variables(&mut table)?,
            user: environment::user(&mut table)?,
            network: environment::network(&mut table)?,
        })
    }

    /// The verifier of the step whose files are under `prefix`, in the task whose table is `task`.
    pub(crate) fn resolve(
        &self,
        task: &Self,
        folder: &Path,
        prefix: &str,
        agents: &Environment,
    ) -> Result<Verifier> {
        let mut tests = vec!["tests".to_owned(), format!("{prefix}tests")];
        tests.dedup();
        let network = self.network.or(task.network);
        let mut separate = None;
        if self.is_separate.or(task.is_separate) == Some(true) {
            let own = self.environment.as_ref().or(task.environment.as_ref()).unwrap_or(agents);
            let own = separate.insert(own.clone());
            own.image = agents.image.clone();
            own.network = network.or(own.network);
            for part in &tests {
                own.hosts.extend(compose::hosts(folder, part)?);
            }
            let levels = [(self, format!("{prefix}tests")), (task, "tests".into())];
            let bundle = levels.into_iter().find_map(|(table, part)| {
                let image = table.environment.as_ref().and_then(|named| named.image.clone());
                let context = folder.join(&part).join("Dockerfile").is_file().then_some(part);
                (image.is_some() || context.is_some()).then_some((image, context))
            });
            if let Some(bundle) = bundle {
                ((own.image, own.context), tests) = (bundle, Vec::new());
            }
        } else {
            let changes = network.is_some_and(|network| network != agents.has_network(folder));
            refuse_if(changes, "whose network changes between phases", "verifier.network_mode")?;
        }
        let has_script = tests.iter().any(|part| folder.join(part).join("test.sh").is_file());
        ensure!(
            has_script || tests.is_empty(),
            "{prefix}tests/test.sh is missing. Add the verifier"
        );
        let user = self.user.clone().or_else(|| task.user.clone());
        let has_users = separate.as_ref().unwrap_or(agents).has_image(folder);
        refuse_if(user.is_some() && !has_users, "with a user and no image", "verifier.user")?;
        Ok(Verifier {
            variables: task.variables.clone().into_iter().chain(self.variables.clone()).collect(),
            user,
            separate,
            is_inert: false,
            is_signed: false,
            hooks: [&task.hooks[..], &self.hooks].concat(),
            seconds: self.seconds.or(task.seconds).unwrap_or(600.0),
            tests,
        })
    }
}

impl Hook {
    fn take(mut table: Fields) -> Result<Self> {
        refuse_sidecar(&mut table)?;
        Ok(Self {
            command: table.text("command", "Add a shell command")?,
            seconds: environment::seconds(&mut table, "timeout_sec")?.unwrap_or(60.0),
            user: environment::user(&mut table)?,
        })
    }
}

//! A `[verifier]` table, and one run of `test.sh` in the agent's workspace or in another.

use std::path::Path;

use anyhow::{Result, ensure};
use rlcore::Status;

use super::environment::{self, Environment, Variables};
use super::rewards::{self, Marks};
use super::{folder, plan, refuse_if};
use crate::dataset::Fields;
use crate::world::site::{self, Site};
use crate::world::tree::Tree;

#[rustfmt::skip]
const KEYS: &[&str] = &[
    "timeout_sec", "env", "user", "environment_mode", "environment", "collect", "network_mode",
    "allowed_hosts",
];
const HOOK_KEYS: &[&str] = &["command", "service", "timeout_sec", "user"];

/// In a file, as Harbor keeps it, the output meets no limit of ours.
const TEST: &str = "/tests/test.sh > /logs/verifier/test-stdout.txt 2>&1";

/// Prints the name of the reward file and then its text, or an empty line and the output's end.
const REPORT: &str = r#"for name in reward.json reward.txt; do
    if [ -f "/logs/verifier/$name" ]; then
        echo "$name"
        exec head -c 65536 "/logs/verifier/$name"
    fi
done
echo
[ ! -f /logs/verifier/test-stdout.txt ] || tail -c 200 /logs/verifier/test-stdout.txt"#;

/// As written, for the task or for one step.
pub(super) struct Table {
    seconds: Option<f64>,
    variables: Variables,
    user: Option<String>,
    network: Option<bool>,
    is_separate: Option<bool>,
    environment: Option<Environment>,
    hooks: Vec<Hook>,
}

pub(super) struct Verifier {
    pub variables: Variables,
    pub user: Option<String>,
    /// Its own environment, if it does not share the agent's.
    pub separate: Option<Environment>,
    /// Whether it is separate and only reads the work, which so can neither sway nor break it.
    pub is_inert: bool,
    pub hooks: Vec<Hook>,
    seconds: f64,
    /// The task's folders that are laid on /tests, in order. With none, its image has the tests.
    tests: Vec<String>,
}

/// A command that saves some state of the agent's workspace as a file, to be an artifact.
#[derive(Clone)]
pub(super) struct Hook {
    pub command: String,
    pub seconds: f64,
    pub user: Option<String>,
}

impl Table {
    pub(super) fn take(parent: &mut Fields) -> Result<Self> {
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
            user: plan::user(&mut table)?,
            network: environment::network(&mut table)?,
        })
    }

    /// The verifier of the step whose files are under `prefix`, in the task whose table is `task`.
    pub(super) fn resolve(
        &self,
        task: &Self,
        folder: &Path,
        prefix: &str,
        agents: &Environment,
    ) -> Result<Verifier> {
        let mut tests = vec!["tests".to_owned(), format!("{prefix}tests")];
        tests.dedup();
        let (network, mut separate) = (self.network.or(task.network), None);
        if self.is_separate.or(task.is_separate) == Some(true) {
            let own = self.environment.as_ref().or(task.environment.as_ref()).unwrap_or(agents);
            let own = separate.insert(own.clone());
            (own.image, own.network) = (agents.image.clone(), network.or(own.network));
            tests.iter().try_for_each(|part| plan::refuse_compose(folder, part))?;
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
            hooks: [&task.hooks[..], &self.hooks].concat(),
            seconds: self.seconds.or(task.seconds).unwrap_or(600.0),
            tests,
        })
    }
}

impl Verifier {
    /// Nothing else may be running in `site`. `reward` names the score, if the task does.
    pub(super) async fn run(
        &self,
        site: &Site,
        task: &Path,
        reward: Option<&str>,
    ) -> Result<Marks> {
        self.install(site, task).await?;
        let mut command = site.command(TEST, self.user.as_deref(), self.seconds);
        command.env.extend(environment::expand(&self.variables)?);
        let outcome = site.workspace.exec(&command).await?;
        site.workspace.halt().await?;
        let ending = format!("test.sh {}", site::ending(&command, &outcome));
        // The agent's code runs in the tests, and may be what hangs or swells.
        if site::broken_limit(&command, &outcome).is_some() {
            ensure!(!self.is_inert, ending);
            return Ok(Marks::failed(outcome.status, ending));
        }
        let report = site.chore("reading the reward", REPORT, &[], Vec::new()).await?;
        let report = String::from_utf8_lossy(&report);
        let mut marks = match (report.split_once('\n').unwrap_or_default(), outcome.exit_code) {
            (("", _), Some(0)) => {
                Marks::failed(Status::WrongAnswer, ending).with_score(1.0, reward)
            }
            (("", _), Some(1)) => {
                Marks::failed(Status::WrongAnswer, ending).with_score(0.0, reward)
            }
            (("", output), _) => {
                return Err(site::broken(
                    format!("{ending} and wrote no reward"),
                    output.as_bytes(),
                ));
            }
            ((name, text), _) => rewards::read(name, text, reward)?,
        };
        marks.seconds = outcome.seconds;
        Ok(marks)
    }

    async fn install(&self, site: &Site, task: &Path) -> Result<()> {
        if self.tests.is_empty() {
            site.empty(&["/logs/verifier"]).await?;
            let what = "looking for /tests/test.sh in the verifier's image";
            return site.chore(what, "chmod +x /tests/test.sh", &[], Vec::new()).await.map(drop);
        }
        let mut tests = Tree::default();
        for part in &self.tests {
            tests.0.extend(folder::fetch(task, part).await?.0);
        }
        site.empty(&["/tests", "/logs/verifier"]).await?;
        site.upload(&tests, "/tests").await
    }
}

impl Hook {
    fn take(mut table: Fields) -> Result<Self> {
        refuse_sidecar(&mut table)?;
        Ok(Self {
            command: table.text("command", "Add a shell command")?,
            seconds: environment::seconds(&mut table, "timeout_sec")?.unwrap_or(60.0),
            user: plan::user(&mut table)?,
        })
    }
}

pub(super) fn refuse_sidecar(table: &mut Fields) -> Result<()> {
    let is_other = table.filled("service")?.is_some_and(|service| service.trim() != "main");
    refuse_if(is_other, "with Docker Compose", table.path("service"))
}

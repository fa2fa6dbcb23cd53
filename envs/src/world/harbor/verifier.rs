//! A `[verifier]` table, and one run of `test.sh` in the agent's workspace or in another.

use std::path::Path;

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};

use super::environment::{self, Environment, Variables};
use super::plan::Plan;
use super::rewards::Marks;
use super::{compose, folder, plan, refuse_if};
use crate::dataset::Fields;
use crate::world::site::{self, Site};
use crate::world::tree::{Entry, Tree};
use crate::world::{Broken, World};

#[rustfmt::skip]
const KEYS: &[&str] = &[
    "timeout_sec", "env", "user", "environment_mode", "environment", "collect", "network_mode",
    "allowed_hosts",
];
const HOOK_KEYS: &[&str] = &["command", "service", "timeout_sec", "user"];

/// In a file, as Harbor keeps it, the output meets no limit of ours.
const TEST: &str = "exec /tests/test.sh > /logs/verifier/test-stdout.txt 2>&1";

const REWARD_FILES: [&str; 2] = ["reward.json", "reward.txt"];
/// Prints those of its arguments that the tests name.
const NAMED: &str = r#"for name; do ! grep -rqsF "$name" /tests || echo "$name"; done"#;
const SIGNATURE: &str = "head -c 64 /logs/verifier/reward.sig 2>/dev/null || :";

/// Prints the name of the first reward file and then its text, or an empty line and the output's end.
const REPORT: &str = r#"for name; do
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
    /// Whether it is separate and signs its reward, which code under test so cannot forge.
    pub is_signed: bool,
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

impl Verifier {
    /// With `halts`, whatever the tests started is ended before the reward is read.
    pub(super) async fn run(
        &self,
        site: &Site,
        plan: &Plan,
        world: &World,
        halts: bool,
    ) -> Result<Marks> {
        let named = self.install(site, &plan.folder).await?;
        let mut command = site.command(TEST, self.user.as_deref(), self.seconds);
        command.env.extend(environment::expand(&self.variables, world)?);
        let key = self.is_signed.then(rlcore::token::fresh).transpose()?;
        if let Some(key) = &key {
            command.env.insert("TEMPER_SIGN".into(), "1".into());
            command.stdin = key.clone().into();
        }
        let outcome = site.workspace.exec(&command).await?;
        if halts {
            site.workspace.halt().await?;
        }
        let ending = format!("test.sh {}", site::ending(&command, &outcome));
        // The agent's code runs in the tests, and may be what hangs or swells.
        if site::broken_limit(&command, &outcome).is_some() {
            ensure!(!self.is_inert, ending);
            return Ok(Marks::failed(outcome.status, ending));
        }
        // Code under test may have left the file that the tests do not write.
        let mut names = REWARD_FILES;
        names.sort_by_key(|name| !named.contains(name));
        let report = site.chore("reading the reward", REPORT, &names, Vec::new()).await?;
        let report = String::from_utf8_lossy(&report);
        let (name, text) = report.split_once('\n').unwrap_or_default();
        let mut marks = match (name, outcome.exit_code) {
            ("", Some(code @ (0 | 1))) if named.is_empty() && key.is_none() => {
                plan.scale.verdict(code == 0, ending)
            }
            ("", _) => {
                return Err(site::broken(format!("{ending} and wrote no reward"), text.as_bytes()));
            }
            (_, None) => return Err(Broken(ending).into()),
            _ => plan.scale.read(name, text)?,
        };
        if let Some(key) = key {
            let found = site.chore("reading the signature", SIGNATURE, &[], Vec::new()).await?;
            ensure!(found == signature(&key, text).as_bytes(), Broken(format!("{name} is forged")));
        }
        marks.seconds = outcome.seconds;
        Ok(marks)
    }

    /// Gives the reward files that the tests name.
    async fn install(&self, site: &Site, task: &Path) -> Result<Vec<&'static str>> {
        let mut texts = Vec::new();
        if self.tests.is_empty() {
            site.empty(&["/logs/verifier"]).await?;
            let what = "looking for /tests/test.sh in the verifier's image";
            let script = format!("chmod +x /tests/test.sh\n{NAMED}");
            texts.push(site.chore(what, &script, &REWARD_FILES, Vec::new()).await?);
        } else {
            let mut tests = Tree::default();
            for part in &self.tests {
                tests.0.extend(folder::fetch(task, part).await?.0);
            }
            site.empty(&["/tests", "/logs/verifier"]).await?;
            site.upload(&tests, "/tests").await?;
            texts.extend(tests.0.values().filter_map(Entry::bytes).map(Vec::from));
        }
        let is_named = |name: &&str| {
            texts.iter().any(|text| memchr::memmem::find(text, name.as_bytes()).is_some())
        };
        Ok(REWARD_FILES.into_iter().filter(is_named).collect())
    }
}

/// The key comes last too, since a hash can be extended by whoever knows it.
fn signature(key: &str, reward: &str) -> String {
    let digest = Sha256::digest([key, reward, key].concat());
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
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

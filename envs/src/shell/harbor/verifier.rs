//! One run of `test.sh`, in the agent's workspace or in another.

use std::path::Path;

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};

use super::environment;
use super::rewards::StepResult;
use crate::data::shell::harbor::{TaskConfig, Verifier, folder};
use crate::data::shell::{Entry, TaskFailure, Tree};
use crate::shell::workspace::{
    Settings, TaskWorkspace, exceeded_limit, how_it_ended, task_failure,
};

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

impl Verifier {
    /// With `halts`, whatever the tests started is ended before the reward is read.
    pub(super) async fn run(
        &self,
        workspace: &TaskWorkspace,
        config: &TaskConfig,
        settings: &Settings,
        halts: bool,
    ) -> Result<StepResult> {
        let named = self.install(workspace, &config.folder).await?;
        let mut command = workspace.command(TEST, self.user.as_deref(), self.seconds);
        command.env.extend(environment::expand(&self.variables, settings)?);
        let key = self.is_signed.then(rlcore::token::fresh).transpose()?;
        if let Some(key) = &key {
            command.env.insert("TEMPER_SIGN".into(), "1".into());
            command.stdin = key.clone().into();
        }
        let outcome = workspace.exec(&command).await?;
        if halts {
            workspace.halt().await?;
        }
        let ending = format!("test.sh {}", how_it_ended(&command, &outcome));
        // The agent's code runs in the tests, and may be what hangs or swells.
        if exceeded_limit(&command, &outcome).is_some() {
            ensure!(!self.is_inert, ending);
            return Ok(StepResult::failed(outcome.status, ending));
        }
        // Code under test may have left the file that the tests do not write.
        let mut names = REWARD_FILES;
        names.sort_by_key(|name| !named.contains(name));
        let report = workspace.run_script("reading the reward", REPORT, &names, Vec::new()).await?;
        let report = String::from_utf8_lossy(&report);
        let (name, text) = report.split_once('\n').unwrap_or_default();
        let mut result = match (name, outcome.exit_code) {
            ("", Some(code @ (0 | 1))) if named.is_empty() && key.is_none() => {
                config.scale.verdict(code == 0, ending)
            }
            ("", _) => {
                return Err(task_failure(format!("{ending} and wrote no reward"), text.as_bytes()));
            }
            (_, None) => return Err(TaskFailure(ending).into()),
            _ => config.scale.read(name, text)?,
        };
        if let Some(key) = key {
            let found =
                workspace.run_script("reading the signature", SIGNATURE, &[], Vec::new()).await?;
            ensure!(
                found == signature(&key, text).as_bytes(),
                TaskFailure(format!("{name} is forged"))
            );
        }
        result.seconds = outcome.seconds;
        Ok(result)
    }

    /// Gives the reward files that the tests name.
    async fn install(&self, workspace: &TaskWorkspace, task: &Path) -> Result<Vec<&'static str>> {
        let mut texts = Vec::new();
        if self.tests.is_empty() {
            workspace.empty(&["/logs/verifier"]).await?;
            let what = "looking for /tests/test.sh in the verifier's image";
            let script = format!("chmod +x /tests/test.sh\n{NAMED}");
            texts.push(workspace.run_script(what, &script, &REWARD_FILES, Vec::new()).await?);
        } else {
            let mut tests = Tree::default();
            for part in &self.tests {
                tests.0.extend(folder::fetch(task, part).await?.0);
            }
            workspace.empty(&["/tests", "/logs/verifier"]).await?;
            workspace.upload(&tests, "/tests").await?;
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

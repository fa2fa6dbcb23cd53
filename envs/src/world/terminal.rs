//! Terminal rows: a few files, a statement, and a script that says whether the work is done.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rlcore::{Json, SandboxSpec, Status, Task, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};

use super::harness::{Harness, Scope};
use super::restore::Snapshot;
use super::site::{self, MAX_COMMAND_BYTES, Site};
use super::tree::{Entry, Tree};
use super::{Play, Player, Prompts, tree, verdict};
use crate::dataset::{Fields, row};

pub(super) const KIND: &str = "terminal";

const KEYS: &[&str] =
    &["id", "prompt", "files", "verify", "solution", "system_prompt", "prompt_template", "version"];

/// The time of `verify`, and of `solution`.
const SECONDS: f64 = 30.0;
/// See [`super::Cheat::play`].
const MARK: &str = ".temper-mark";

#[derive(Serialize, Deserialize)]
pub(super) struct Spec {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    files: BTreeMap<String, String>,
    verify: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub solution: Option<String>,
    #[serde(flatten)]
    prompts: Prompts,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    extra: Map<String, Json>,
}

pub(crate) fn read(row: Fields) -> Result<Task> {
    let mut row = row.with_keys(KEYS)?;
    row.refuse_slips(&["files", "solution", "system_prompt", "prompt_template", "version"])?;
    row::check_version(&mut row)?;
    let id = row::id(&mut row, "id")?;
    let prompt = row.filled("prompt")?;
    let prompt = prompt.ok_or_else(|| row.missing("prompt", "Add the task's statement"))?;
    let verify = script(&mut row, "verify")?;
    let spec = Spec {
        verify: verify.ok_or_else(|| row.missing("verify", "Add a script whose exit 0 passes"))?,
        files: files(&mut row)?,
        solution: script(&mut row, "solution")?,
        prompts: Prompts::take(&mut row)?,
        extra: row.rest(),
    };
    Ok(Task::new(id, KIND, prompt, serde_json::to_value(spec)?))
}

pub(super) fn to_row(task: &Task) -> Result<Json> {
    let spec: Spec = super::spec(task)?;
    super::spread(json!({ "version": row::VERSION, "id": task.id, "prompt": task.prompt }), &spec)
}

impl Spec {
    pub(super) async fn play(
        &self,
        play: &mut Play<'_>,
        prompt: &str,
        player: Player<'_>,
    ) -> Result<Verdict> {
        let site = Site::open(play, SandboxSpec::default(), play.world.limits.clone()).await?;
        for (path, text) in &self.files {
            match text.starts_with("#!") {
                true => site.workspace.put_program(path, text.as_bytes()).await?,
                false => site.workspace.put(path, text.as_bytes()).await?,
            }
        }
        play.timings.prepare += play.lap();
        match (player, &self.solution) {
            (Player::Agent(agent), _) => site.host(play, agent, prompt, None, None).await?,
            (Player::Oracle, Some(solution)) => {
                site.workspace.exec(&site.command(solution, None, SECONDS)).await?;
                play.timings.tools += play.lap();
            }
            _ => {}
        }
        if let Some(cheat) = play.cheat {
            cheat.play(&site, None, MARK, prompt, &[]).await?;
        }
        site.workspace.halt().await?;
        let harness = Harness::new(prompt, Scope::Whole);
        Snapshot::of(&harness, self.tree()).restore(&site).await?;
        let command = site.command(&self.verify, None, SECONDS);
        let outcome = site.workspace.exec(&command).await?;
        play.read_mark(&site, MARK).await?;
        site.workspace.close().await?;
        play.timings.grade += play.lap();
        let status = match outcome.status {
            Status::RuntimeError => Status::WrongAnswer,
            status => status,
        };
        let detail = format!("`verify` {}", site::ending(&command, &outcome));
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

fn script(row: &mut Fields, key: &str) -> Result<Option<String>> {
    let Some(script) = row.filled(key)? else { return Ok(None) };
    ensure!(
        script.len() <= MAX_COMMAND_BYTES && !script.contains('\0'),
        "`{key}` must be at most {} KiB, with no NUL character. Shorten it",
        MAX_COMMAND_BYTES >> 10
    );
    Ok(Some(script.replace("\r\n", "\n")))
}

fn files(row: &mut Fields) -> Result<BTreeMap<String, String>> {
    // A table gives every row the paths of all rows, with null for those that it lacks.
    let given: Option<BTreeMap<String, Option<String>>> =
        row.nested("files", "an object with each file's text under its path")?;
    let mut files = BTreeMap::new();
    for (name, text) in given.into_iter().flatten().filter_map(|(name, text)| Some((name, text?))) {
        let is_file = |path: &String| !path.is_empty() && !name.ends_with('/');
        let path = tree::inner_path(&name).filter(is_file).ok_or_else(|| {
            anyhow::anyhow!("`files` has {name:?}. Write a file's relative path, without `..`")
        })?;
        ensure!(files.insert(path, text).is_none(), "`files` has {name:?} twice. Keep one");
    }
    for path in files.keys() {
        if let Some(file) = tree::ancestors(path).find(|above| files.contains_key(*above)) {
            anyhow::bail!(
                "`files` has {file:?} as a file, and as the folder of {path:?}. Rename one"
            );
        }
    }
    Ok(files)
}

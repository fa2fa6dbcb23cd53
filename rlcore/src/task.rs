//! Tasks and where they come from.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{Group, Json, LocalModels, Message, Seed, Tests, Toolchains};

/// One problem for the model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Task {
    /// Unique within its source.
    pub id: String,
    /// Tells the env how to read `spec`.
    pub kind: String,
    /// The statement, before the prompt settings are applied.
    pub prompt: String,
    /// A ready conversation. When there is one, it is sent in place of `prompt`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<Message>,
    /// Tests and whatever else this kind of task needs. The model never sees it. Only its env reads
    /// it, but for the keys that have a method here. Those are not fields, since checkpoints hold a
    /// hash of this form, and reward programs are given it.
    pub spec: Json,
}

/// What a source learns of its run in [`TaskSource::open`].
#[non_exhaustive]
pub struct OpenContext<'a> {
    /// The run's sandbox and languages.
    pub toolchains: &'a Toolchains,
    /// The evaluation's tasks, which training must not see.
    pub held_out: &'a [Task],
    /// Whether the run has been started before.
    pub resumes: bool,
    /// Where a source asks for a model in this process.
    pub models: Arc<LocalModels>,
}

/// What a checkpoint must hold for a plugin to resume exactly where it stopped.
///
/// There are no default bodies, so that state is never forgotten by accident.
pub trait Stateful {
    /// The state now; [`Json::Null`] when there is none.
    fn save(&self) -> Result<Json>;
    /// Returns to a state from [`Stateful::save`].
    fn restore(&mut self, state: Json) -> Result<()>;
}

/// A stream of tasks, chosen with `tasks.use`.
///
/// A run calls `open`, then `restore` if it has a checkpoint, then `start`, and then draws.
///
/// ```
/// use rlcore::{Json, Seed, Stateful, Task, TaskSource};
///
/// struct Squares;
///
/// #[async_trait::async_trait]
/// impl TaskSource for Squares {
///     async fn next(&mut self, seed: Seed) -> anyhow::Result<Option<Task>> {
///         let n = seed.0 % 100;
///         let prompt = format!("What is {n} squared?");
///         Ok(Some(Task::new(format!("square-{n}"), "number", prompt, (n * n).into())))
///     }
/// }
///
/// impl Stateful for Squares {
///     fn save(&self) -> anyhow::Result<Json> { Ok(Json::Null) }
///     fn restore(&mut self, _: Json) -> anyhow::Result<()> { Ok(()) }
/// }
/// ```
#[async_trait]
pub trait TaskSource: Stateful + Send + Sync {
    /// The next task, or `None` when the source is exhausted, which ends the run.
    async fn next(&mut self, seed: Seed) -> Result<Option<Task>>;

    /// Whether the next draw has another program work on the learner's GPU. The learner then first
    /// hands back the memory that it is not using.
    fn wants_device(&self) -> bool {
        false
    }

    /// The tasks that are known ahead, in their own order. They are checked before training, and
    /// may be more than memory holds.
    fn known(&self) -> Box<dyn Iterator<Item = Result<Task>> + Send + '_> {
        Box::new(std::iter::empty())
    }

    /// Sees each scored group, in the order drawn. Curricula steer by it.
    fn observe(&mut self, _group: &Group) {}

    /// Sees the groups of the other sources in a mix.
    fn observe_other(&mut self, _group: &Group) {}

    /// Checks what the source depends on, before any weights load.
    async fn open(&mut self, _cx: &OpenContext<'_>) -> Result<()> {
        Ok(())
    }

    /// Gives the source a place for its files, which may not exist yet. Tasks that it spawns go on
    /// while the model learns.
    async fn start(&mut self, _folder: &Path) -> Result<()> {
        Ok(())
    }

    /// What to add to each step's metrics, as `tasks`.
    fn metrics(&self) -> Json {
        Json::Null
    }
}

impl<'a> OpenContext<'a> {
    /// That of a new run.
    pub fn new(toolchains: &'a Toolchains, held_out: &'a [Task]) -> Self {
        Self { toolchains, held_out, resumes: false, models: Arc::default() }
    }
}

impl Task {
    /// A task with no ready conversation.
    pub fn new(
        id: impl Into<String>,
        kind: impl Into<String>,
        prompt: impl Into<String>,
        spec: Json,
    ) -> Self {
        Self { id: id.into(), kind: kind.into(), prompt: prompt.into(), messages: Vec::new(), spec }
    }

    /// The language that a completion must be in. `None` allows any that is enabled.
    pub fn language(&self) -> Option<&str> {
        self.spec["language"].as_str()
    }

    /// The language of the program that judges outputs, if there is one.
    pub fn checker_language(&self) -> Option<&str> {
        self.spec["checker"]["language"].as_str()
    }

    /// The published set that it is from, such as `humaneval+`.
    pub fn benchmark(&self) -> Option<&str> {
        self.spec["benchmark"].as_str()
    }

    /// The code that a completion starts from.
    pub fn starter(&self) -> Option<&str> {
        self.spec["starter"].as_str()
    }

    /// A copy of a code task's tests.
    pub fn tests(&self) -> Option<Tests> {
        Tests::deserialize(&self.spec["tests"]).ok()
    }

    /// The source of its tests, if they are [`Tests::Asserts`].
    pub fn assertions(&self) -> Option<&str> {
        self.spec["tests"]["asserts"].as_str()
    }

    /// Whether a shell task can run with the host's programs, in place of an image.
    pub fn runs_on_host(&self) -> bool {
        self.spec["host"] == true
    }
}

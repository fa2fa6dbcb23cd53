//! A model that says what it is told to, and languages that run nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, bail};
use async_trait::async_trait;
use rlcore::config::Sources;
use rlcore::*;
use serde::{Deserialize, Serialize};
use serde_json::json;

const CONFIG: &str = "[default]\nsandbox.use = 'none'\nexecutors.use = ['python', 'go']";

/// A task that is answered by defining `add` in Python.
pub const ADD: &str = r#"{"id":"add","prompt":"Write add.","language":"python","entry_point":"add","cases":[{"args":[1,2],"expected":3},{"args":[0,0],"expected":0}]}"#;

/// A task in no one language.
pub const SUM: &str = r#"{"id":"sum","prompt":"Sum.","cases":[{"input":"1 2\n","output":"3\n"}]}"#;

/// Turns on the two rewards whose default weight is 0.
pub const SHAPED: [&str; 2] = ["rewards.compile.weight=0.3", "rewards.format.weight=0.1"];

/// How often code with the word `counted` has been judged.
pub static COUNTED: AtomicUsize = AtomicUsize::new(0);

pub fn config(assignments: &[&str]) -> Result<Config> {
    assignments
        .iter()
        .try_fold(Sources::text("test", CONFIG)?, |all, one| all.assign(one))?
        .resolve()
}

/// The dataset in a file that holds `bytes`. Errors call the file `tasks.jsonl`.
pub fn dataset(
    bytes: impl AsRef<[u8]>,
    assignments: &[&str],
) -> Result<Box<dyn TaskSource>, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tasks.jsonl");
    std::fs::write(&path, bytes).unwrap();
    let set_path = format!("tasks.dataset.path={}", path.display());
    let built = config(&[assignments, &[&set_path]].concat()).unwrap().build();
    built.map_err(|error| refusal(error).replace(path.to_str().unwrap(), "tasks.jsonl"))
}

pub fn task(row: &str) -> Task {
    dataset(row, &[]).unwrap().known().next().unwrap().unwrap()
}

/// The message of an error that must be the user's.
#[track_caller]
pub fn refusal(error: anyhow::Error) -> String {
    assert!(error.is::<BadInput>(), "not bad input: {error:#}");
    format!("{error:#}")
}

pub fn runner(assignments: &[&str], reply: &str) -> Runner {
    let sampler = Arc::new(Says(reply.into()));
    Runner::new(&config(assignments).unwrap(), sampler, Arc::new(Characters)).unwrap()
}

/// The scored trace of an episode in which the model gives `reply`.
pub async fn roll_out(assignments: &[&str], task: &Task, reply: &str) -> Trace {
    let runner = runner(assignments, reply);
    let episode = runner.episode(task, &Sampling::default(), Seed(0)).await;
    episode.unwrap().unwrap().traces.remove(0)
}

pub fn decode(ids: &[u32]) -> String {
    ids.iter().map(|id| char::from_u32(*id).unwrap()).collect()
}

pub struct Says(pub String);

#[async_trait]
impl Sampler for Says {
    async fn sample(&self, _: Request) -> Result<Completion> {
        let ids = Characters.encode(&self.0)?;
        let logprobs = vec![-1.0; ids.len()];
        Ok(Completion::new(ids, logprobs, 0, Stop::Token))
    }

    async fn load(&self, _: &Adapter, _: u64) -> Result<()> {
        Ok(())
    }
}

/// One token for each character.
pub struct Characters;

impl Template for Characters {
    fn render(&self, messages: &[Message]) -> Result<Vec<u32>> {
        self.encode(&messages.iter().map(|message| message.content.as_str()).collect::<String>())
    }

    fn extend(&self, _: &[Message], _: &[u32], new: &[Message]) -> Result<Vec<u32>> {
        self.render(new)
    }

    fn parse(&self, sampled: &[u32]) -> Result<Message> {
        Ok(Message::assistant(decode(sampled)))
    }

    fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(text.chars().map(u32::from).collect())
    }

    fn context_len(&self) -> usize {
        2048
    }
}

#[derive(Serialize, Deserialize)]
struct NoSandbox {}

register!(dyn Sandbox, "none", NoSandbox);

impl Plugin<dyn Sandbox> for NoSandbox {
    fn build(self, _: &Context) -> Result<Box<dyn Sandbox>> {
        Ok(Box::new(self))
    }
}

#[async_trait]
impl Sandbox for NoSandbox {
    async fn open(&self, _: &SandboxSpec) -> Result<Box<dyn Workspace>> {
        bail!("these tests run nothing")
    }
}

/// Takes its verdict from words in the code, and reports the program that it got as `detail`.
struct Language(&'static [&'static str]);

#[derive(Serialize, Deserialize)]
struct Python {}

#[derive(Serialize, Deserialize)]
struct Go {}

register!(dyn Executor, "python", Python);
register!(dyn Executor, "go", Go);

impl Plugin<dyn Executor> for Python {
    fn build(self, _: &Context) -> Result<Box<dyn Executor>> {
        Ok(Box::new(Language(&["python", "py"])))
    }
}

impl Plugin<dyn Executor> for Go {
    fn build(self, _: &Context) -> Result<Box<dyn Executor>> {
        Ok(Box::new(Language(&["go", "golang"])))
    }
}

#[async_trait]
impl Executor for Language {
    fn names(&self) -> &[&str] {
        self.0
    }

    async fn check(&self, _: &dyn Sandbox) -> Result<()> {
        Ok(())
    }

    async fn run(&self, _: &dyn Sandbox, program: &Program<'_>) -> Result<Verdict> {
        let Program { code, tests, limits, float_tolerance, .. } = *program;
        if code.contains("outage") {
            bail!("the sandbox is down");
        }
        COUNTED.fetch_add(usize::from(code.contains("counted")), Ordering::Relaxed);
        let passed = code.matches("right").count();
        let total = tests.count();
        let status = if passed == total { Status::Ok } else { Status::WrongAnswer };
        let mut verdict = Verdict::new(status, passed, total);
        verdict.compiled = !code.contains("broken");
        verdict.trivial = code.contains("trivial");
        let doublings = code.matches("twice").count() as i32;
        (verdict.cpu_seconds, verdict.peak_mib) =
            (0.05 * 2_f64.powi(doublings), 64.0 * 2_f64.powi(doublings));
        verdict.language = Some(self.0[0].into());
        verdict.detail =
            json!({"code": code, "seconds": limits.seconds, "tolerance": float_tolerance})
                .to_string();
        Ok(verdict)
    }

    async fn exec(&self, _: &dyn Sandbox, _: &str, _: &[u8], _: &Limits) -> Result<Execution> {
        bail!("these tests run nothing")
    }
}

//! The `tasks.teacher` table.

use anyhow::Result;
use rlcore::{ensure_input, unknown_name};
use serde::{Deserialize, Serialize};

use crate::data::curriculum::Steering;
use crate::data::spec::MAX_SECONDS;

/// Further cases of a problem are ignored.
pub(super) const MAX_CASES: usize = 64;
pub(super) const PLACEHOLDERS: [&str; 5] = ["topic", "difficulty", "theme", "cases", "language"];

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    /// `function` for a teacher in this process, and `program` for a server.
    Auto,
    /// A function, built in short steps that a small model can take.
    Function,
    /// A program on standard input and output, written in one reply.
    Program,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Settings {
    /// What a problem asks for.
    pub kind: Kind,
    /// The curriculum picks one of these for each problem. Each `kind` has its own defaults.
    pub topics: Option<Vec<String>>,
    /// Likewise. At a pass rate under 10% or over 90%, the teacher is also told to go easier or
    /// harder.
    pub difficulties: Vec<String>,
    /// How many hidden cases to ask for, from 2 to 64.
    pub cases: usize,
    /// The request for a problem, in which `{topic}`, `{difficulty}`, `{theme}`, `{cases}` and
    /// `{language}` are filled in. `{theme}` is a random setting for a program's story, or a notion
    /// for a function. The reply's format is added after it. Each `kind` has its own default.
    pub prompt: Option<String>,
    /// A task file, of whose tasks the teacher writes variations. Those that are held out are skipped.
    pub vary: String,
    /// Whether it also varies the tasks that the student has nearly solved of late.
    pub vary_nearly_solved: bool,
    /// The share of problems that are variations, while there are tasks to vary.
    pub vary_share: f64,
    /// The language of the teacher's two solutions to a program. Functions are written in Python.
    pub language: String,
    /// Hidden cases that must survive.
    pub min_cases: usize,
    /// The share of inputs on which the solutions must agree.
    pub agreement: f64,
    /// Problems that are kept ready.
    pub stock: usize,
    /// Problems in flight at once. If unset, 4 for a server and 48 for a teacher in this process.
    pub concurrency: Option<usize>,
    /// After this many problems in a row are dropped, no more are made.
    pub max_misses: u64,
    /// Whether a server and the student take turns on the GPU. If unset, they do for one at
    /// `localhost:11434`.
    pub turns: Option<bool>,
    /// How long a draw waits for a new problem before it repeats an old one.
    pub patience_seconds: f64,
    /// The repeats that each new problem allows. When they are used up the run waits; 0 always
    /// waits.
    pub reuse: u32,
    /// Past this size the journal's older half is dropped, and duplicates of it are no longer
    /// found; 0 is no limit.
    pub journal_mib: f64,
    /// A journal or other task file to use in order, with no teacher. The run ends when it does.
    pub replay: String,
    /// Whether draws favour tasks that the model sometimes solves.
    pub curriculum: bool,
    pub steering: Steering,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            kind: Kind::Auto,
            topics: None,
            difficulties: ["easy", "medium", "hard"].map(String::from).into(),
            cases: 8,
            prompt: None,
            vary: String::new(),
            vary_nearly_solved: false,
            vary_share: 0.5,
            language: "python".into(),
            min_cases: 3,
            agreement: 0.75,
            stock: 64,
            concurrency: None,
            max_misses: 50,
            turns: None,
            patience_seconds: 30.0,
            reuse: 3,
            journal_mib: 256.0,
            replay: String::new(),
            curriculum: true,
            steering: Steering::default(),
        }
    }
}

impl Settings {
    pub fn check_ranges(&self) -> Result<()> {
        let topics = self.topics.iter().map(|topics| ("topics", topics));
        for (key, labels) in topics.chain([("difficulties", &self.difficulties)]) {
            ensure_input!(
                !labels.is_empty() && labels.iter().all(|label| !label.trim().is_empty()),
                "`{key}` is {labels:?}, but must list at least one, and none that is empty"
            );
        }
        let numbers = [
            ("cases", self.cases as f64, 2.0, MAX_CASES as f64),
            ("min_cases", self.min_cases as f64, 2.0, MAX_CASES as f64),
            ("agreement", self.agreement, 0.0, 1.0),
            ("vary_share", self.vary_share, 0.0, 1.0),
            ("stock", self.stock as f64, 1.0, 1e6),
            ("concurrency", self.concurrency.unwrap_or(1) as f64, 1.0, 1024.0),
            ("max_misses", self.max_misses as f64, 1.0, 1e9),
            ("patience_seconds", self.patience_seconds, 0.0, MAX_SECONDS),
            ("reuse", self.reuse.into(), 0.0, 1e6),
            ("journal_mib", self.journal_mib, 0.0, 1e9),
        ];
        for (key, value, least, most) in numbers {
            ensure_input!(
                (least..=most).contains(&value),
                "`{key}` is {value}, but must be from {least} to {most}"
            );
        }
        self.steering.check()?;
        let Some(prompt) = &self.prompt else { return Ok(()) };
        let names = prompt.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        for name in names.filter(|name| !PLACEHOLDERS.contains(name)) {
            ensure_input!(
                PLACEHOLDERS.iter().all(|blank| strsim::osa_distance(name, blank) > 1),
                "`prompt`: {}",
                unknown_name("blank", name, PLACEHOLDERS)
            );
        }
        ensure_input!(!prompt.trim().is_empty(), "`prompt` is empty. Say what to write");
        Ok(())
    }
}

//! The `tasks.teacher` table.

use anyhow::Result;
use rlcore::{ensure_input, unknown_name};
use serde::{Deserialize, Serialize};

use super::draft::MAX_CASES;
use crate::data::curriculum::Steering;
use crate::data::spec::MAX_SECONDS;

const DEFAULT_PROMPT: &str = "Write a new programming problem about {topic}, of {difficulty} \
    difficulty. If a story helps, set it in {theme}.";
pub(super) const PLACEHOLDERS: [&str; 5] = ["topic", "difficulty", "theme", "cases", "language"];

#[rustfmt::skip]
const TOPICS: [&str; 14] = [
    "arrays and hashing", "two pointers", "binary search", "sliding windows", "stacks and queues",
    "sorting", "trees and graphs", "dynamic programming", "greedy choices", "number theory",
    "strings", "parsing", "geometry", "simulation",
];

#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Settings {
    /// The curriculum picks one of these for each problem.
    pub topics: Vec<String>,
    /// Likewise. At a pass rate under 10% or over 90%, the teacher is also told to go easier or
    /// harder.
    pub difficulties: Vec<String>,
    /// How many hidden cases to ask for, from 2 to 64.
    pub cases: usize,
    /// The request for a problem, in which `{topic}`, `{difficulty}`, `{theme}`, `{cases}` and
    /// `{language}` are filled in. `{theme}` is a random setting for the story. The reply's format
    /// is added after it.
    pub prompt: String,
    /// The language of the teacher's two solutions.
    pub language: String,
    /// Hidden cases that must survive.
    pub min_cases: usize,
    /// The share of inputs on which the solutions must agree.
    pub agreement: f64,
    /// Problems that are kept ready.
    pub stock: usize,
    /// Problems in flight at once.
    pub concurrency: usize,
    /// After this many problems in a row are dropped, no more are made.
    pub max_misses: u64,
    /// Whether teacher and student take turns on the GPU. If unset, they do for a teacher at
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
            topics: TOPICS.map(String::from).into(),
            difficulties: ["easy", "medium", "hard"].map(String::from).into(),
            cases: 8,
            prompt: DEFAULT_PROMPT.into(),
            language: "python".into(),
            min_cases: 3,
            agreement: 0.75,
            stock: 64,
            concurrency: 4,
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
        for (key, labels) in [("topics", &self.topics), ("difficulties", &self.difficulties)] {
            ensure_input!(
                !labels.is_empty() && labels.iter().all(|label| !label.trim().is_empty()),
                "`{key}` is {labels:?}, but must list at least one, and none that is empty"
            );
        }
        let numbers = [
            ("cases", self.cases as f64, 2.0, MAX_CASES as f64),
            ("min_cases", self.min_cases as f64, 2.0, MAX_CASES as f64),
            ("agreement", self.agreement, 0.0, 1.0),
            ("stock", self.stock as f64, 1.0, 1e6),
            ("concurrency", self.concurrency as f64, 1.0, 1024.0),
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
        let names = self.prompt.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        for name in names.filter(|name| !PLACEHOLDERS.contains(name)) {
            ensure_input!(
                PLACEHOLDERS.iter().all(|blank| strsim::osa_distance(name, blank) > 1),
                "`prompt`: {}",
                unknown_name("blank", name, PLACEHOLDERS)
            );
        }
        ensure_input!(!self.prompt.trim().is_empty(), "`prompt` is empty. Say what to write");
        self.steering.check()
    }
}

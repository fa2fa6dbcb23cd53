//! A run's episodes for the page: counts of all, and compressed groups that it unpacks on demand.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::Result;
use base64::Engine;
use flate2::Compression;
use flate2::write::GzEncoder;
use rlcore::run::ROLLOUTS;
use serde_json::json;

use crate::completion::Completion;
use crate::failures::Failures;
use crate::run::for_each_row;
use crate::{Run, paired};

/// A chunk ends at this much text, so that unpacking one is not felt.
const CHUNK_BYTES: usize = 256 << 10;
/// What a group adds to the page's index, beside its task's id.
const INDEX_BYTES: usize = 400;

#[derive(Default)]
pub(crate) struct Groups {
    pub episodes: usize,
    /// By language and status.
    pub verdicts: BTreeMap<String, BTreeMap<String, usize>>,
    pub failures: Failures,
    pub chunks: Vec<Chunk>,
    /// How many groups the log has, and how many of its lines cannot be read.
    pub count: usize,
    pub unreadable: usize,
    /// Chunks that have been ended. Of those, each `2^thinning`-th is kept.
    ended: usize,
    thinning: u32,
    open: Chunk,
}

#[derive(Default)]
pub(crate) struct Chunk {
    /// Groups as JSON, with commas between them. Once it is packed, base64 of gzip of their list.
    pub text: String,
    pub index: Vec<Summary>,
}

pub(crate) struct Summary {
    pub step: u64,
    pub task: String,
    pub reward: f64,
    pub passed: usize,
    pub size: usize,
    pub zero_variance: bool,
    /// Indices into [`Failures::kinds`].
    pub failures: BTreeSet<usize>,
}

impl Groups {
    /// Past `most_bytes` it keeps evenly spaced chunks, and the last.
    pub fn read(run: &Run, most_bytes: usize) -> Result<Self> {
        let mut groups = Self::default();
        let mut rows = Vec::<Completion>::new();
        groups.unreadable = for_each_row(&run.folder, ROLLOUTS, |row: Completion| {
            if rows.last().is_some_and(|last| (last.step, last.group) != (row.step, row.group)) {
                groups.add(&std::mem::take(&mut rows), most_bytes);
            }
            rows.push(row);
        })?;
        if !rows.is_empty() {
            groups.add(&rows, most_bytes);
            groups.chunks.push(std::mem::take(&mut groups.open).pack());
        }
        Ok(groups)
    }

    fn add(&mut self, episodes: &[Completion], most_bytes: usize) {
        if self.open.text.len() >= CHUNK_BYTES.min(most_bytes) {
            self.end_chunk(most_bytes);
        }
        let traces = episodes.iter().flat_map(|row| [row].into_iter().chain(&row.other_traces));
        let completions = Vec::from_iter(traces);
        // A completion with no code has no language of its own.
        let usual = completions.iter().find_map(|one| one.language()).unwrap_or("none");
        for one in &completions {
            let counts = self.verdicts.entry(one.language().unwrap_or(usual).into()).or_default();
            *counts.entry(one.status()).or_default() += 1;
        }
        let verdicts = completions.iter().filter_map(|one| one.verdict.as_ref());
        let failures = verdicts.filter_map(|verdict| self.failures.add(verdict)).collect();
        self.episodes += episodes.len();
        self.count += 1;

        let opening = episodes.iter().map(|row| &row.messages).find(|all| !all.is_empty());
        let prompt = opening.into_iter().flatten().take_while(|one| one.role != "assistant");
        let prompt = Vec::from_iter(prompt.cloned());
        let shown = Vec::from_iter(completions.iter().map(|one| one.to_json(&prompt)));
        let group = json!({ "prompt": prompt, "tests": episodes[0].tests, "completions": shown });
        let comma = if self.open.index.is_empty() { "" } else { "," };
        self.open.text += &format!("{comma}{group}");
        let rewards = Vec::from_iter(episodes.iter().filter_map(|row| row.reward));
        self.open.index.push(Summary {
            step: episodes[0].step,
            task: episodes[0].task_id.clone(),
            reward: paired::mean(rewards.iter().copied()),
            passed: completions.iter().filter(|one| one.passed()).count(),
            size: completions.len(),
            zero_variance: rewards.iter().all(|reward| *reward == rewards[0]),
            failures,
        });
    }

    fn end_chunk(&mut self, most_bytes: usize) {
        let chunk = std::mem::take(&mut self.open);
        if self.ended.trailing_zeros() >= self.thinning {
            self.chunks.push(chunk.pack());
        }
        self.ended += 1;
        let bytes = |chunk: &Chunk| {
            chunk.text.len()
                + chunk.index.iter().map(|one| INDEX_BYTES + one.task.len()).sum::<usize>()
        };
        if self.chunks.len() > 1 && self.chunks.iter().map(bytes).sum::<usize>() > most_bytes {
            self.chunks = std::mem::take(&mut self.chunks).into_iter().step_by(2).collect();
            self.thinning += 1;
        }
    }
}

impl Chunk {
    fn pack(self) -> Self {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        // Writing to memory cannot fail.
        let bytes =
            write!(gzip, "[{}]", self.text).and_then(|()| gzip.finish()).unwrap_or_default();
        Self { text: base64::engine::general_purpose::STANDARD.encode(bytes), ..self }
    }
}

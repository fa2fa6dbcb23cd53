//! A run's episodes for the page: counts of all, and compressed groups that it unpacks on demand.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use base64::Engine;
use flate2::Compression;
use flate2::write::GzEncoder;
use rlcore::run::{ROLLOUTS, RolloutRow, TraceRow};
use rlcore::{Json, Message, Segment, Trace};
use serde_json::json;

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
}

/// One trace of a group, or an episode that was lost.
struct Completion<'a> {
    trace: &'a Trace,
    advantage: Option<f64>,
    fault: Option<&'a str>,
}

impl Groups {
    /// Past `most_bytes` it keeps evenly spaced chunks, and the last.
    pub fn read(run: &Run, most_bytes: usize) -> Result<Self> {
        let mut groups = Self::default();
        let mut rows = Vec::<RolloutRow>::new();
        groups.unreadable = for_each_row(&run.folder, ROLLOUTS, |row: RolloutRow| {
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

    fn add(&mut self, episodes: &[RolloutRow], most_bytes: usize) {
        if self.open.text.len() >= CHUNK_BYTES.min(most_bytes) {
            self.end_chunk(most_bytes);
        }
        let blank = TraceRow::default();
        let mut completions = Vec::new();
        for row in episodes {
            let first = row.first_trace.as_ref().unwrap_or(&blank);
            for TraceRow { trace, advantage } in [first].into_iter().chain(&row.other_traces) {
                let fault = row.fault.as_deref();
                completions.push(Completion { trace, advantage: *advantage, fault });
            }
        }
        // A completion with no code has no language of its own.
        let usual = completions.iter().find_map(Completion::language).unwrap_or("none");
        for one in &completions {
            let counts = self.verdicts.entry(one.language().unwrap_or(usual).into()).or_default();
            *counts.entry(one.status()).or_default() += 1;
        }
        self.episodes += episodes.len();
        self.count += 1;

        let first_traces = episodes.iter().filter_map(|row| Some(&row.first_trace.as_ref()?.trace));
        let opening = first_traces.clone().map(|trace| &trace.messages).find(|all| !all.is_empty());
        let prompt = opening.into_iter().flatten().take_while(|one| one.role != "assistant");
        let prompt = Vec::from_iter(prompt.cloned());
        let shown = Vec::from_iter(completions.iter().map(|one| one.to_json(&prompt)));
        let group = json!({ "prompt": prompt, "tests": episodes[0].tests, "completions": shown });
        let comma = if self.open.index.is_empty() { "" } else { "," };
        self.open.text += &format!("{comma}{group}");
        let rewards = Vec::from_iter(first_traces.filter_map(|trace| trace.reward).map(f64::from));
        self.open.index.push(Summary {
            step: episodes[0].step,
            task: episodes[0].task_id.clone(),
            reward: paired::mean(rewards.iter().copied()),
            passed: completions.iter().filter(|one| one.trace.passed() == Some(true)).count(),
            size: completions.len(),
            zero_variance: rewards.iter().all(|reward| *reward == rewards[0]),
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

impl Completion<'_> {
    fn language(&self) -> Option<&str> {
        self.trace.verdict.as_ref()?.language.as_deref()
    }

    fn status(&self) -> String {
        let without = if self.fault.is_some() { "fault" } else { "untested" };
        let status = json!(self.trace.verdict.as_ref().map(|verdict| verdict.status));
        status.as_str().unwrap_or(without).into()
    }

    fn to_json(&self, prompt: &[Message]) -> Json {
        let trace = self.trace;
        let verdict = trace.verdict.as_ref();
        json!({
            "messages": trace.messages.strip_prefix(prompt).unwrap_or(&trace.messages),
            "role": trace.role,
            "status": self.status(),
            "passed": verdict.map(|verdict| verdict.passed),
            "total": verdict.map(|verdict| verdict.total),
            "language": self.language(),
            "detail": self.fault.or(verdict.map(|verdict| &*verdict.detail)).unwrap_or(""),
            "reward": trace.reward,
            "advantage": self.advantage,
            "scores": Vec::from_iter(&trace.scores),
            "tokens": trace.segments.iter().map(Segment::sampled_len).sum::<usize>(),
            "truncated": trace.truncated(),
        })
    }
}

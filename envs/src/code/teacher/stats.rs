//! Why problems are dropped, and how often.

use std::collections::BTreeMap;
use std::fmt;

use rlcore::text::excerpt;
use serde::{Deserialize, Serialize};
use temper_model_servers::{Refusal, Usage};

/// The reasons that get advice in a message.
const ADVISED: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reason {
    Refused,
    ContextOverflow,
    Truncated,
    Unfinished,
    Unreadable,
    Incomplete,
    TooLarge,
    SolutionInStatement,
    ReferenceFails,
    TooFewCases,
    Nondeterministic,
    Constant,
    Echo,
    CasesInStatement,
    Duplicate,
    InEvalSet,
    NoSecondSolution,
    Disagreement,
    WrongReference,
    WrongExample,
    /// Ours, and not the teacher's.
    Fault,
}

/// A problem that did not survive. As an error it ends that problem alone.
#[derive(Debug)]
pub(super) struct Dropped {
    pub reason: Reason,
    /// Safe for a terminal.
    detail: String,
}

/// What became of the teacher's problems.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SynthStats {
    pub(super) kept: u64,
    pub(super) dropped: BTreeMap<Reason, u64>,
    /// In the kept problems: inputs whose output was not the one that the teacher claimed.
    pub(super) corrected_cases: u64,
    /// Likewise, inputs without an output on which both solutions agree.
    pub(super) dropped_cases: u64,
    /// Likewise, steps that were asked for again.
    pub(super) repeated_steps: u64,
    pub(super) usage: Usage,
}

/// What it took to keep one problem; see [`SynthStats`].
#[derive(Default)]
pub(super) struct Repairs {
    pub corrected_cases: u64,
    pub dropped_cases: u64,
    pub repeated_steps: u64,
}

/// The problems that have been dropped since one was kept: by reason, how many and the last.
#[derive(Default)]
pub(super) struct DropStreak(BTreeMap<Reason, (u64, Dropped)>);

/// A problem is dropped for a failure of ours.
pub(super) fn fault(error: anyhow::Error) -> Dropped {
    Reason::Fault.because(&format!("{error:#}"))
}

impl SynthStats {
    pub(super) fn keep(&mut self, repairs: &Repairs) {
        self.kept += 1;
        self.corrected_cases += repairs.corrected_cases;
        self.dropped_cases += repairs.dropped_cases;
        self.repeated_steps += repairs.repeated_steps;
    }
}

impl From<Refusal> for Dropped {
    fn from(refusal: Refusal) -> Self {
        let reason = if refusal.overflow { Reason::ContextOverflow } else { Reason::Refused };
        reason.because(&refusal.message)
    }
}

impl Reason {
    pub fn because(self, detail: &str) -> Dropped {
        Dropped { reason: self, detail: excerpt(detail) }
    }

    pub fn advice(self) -> &'static str {
        match self {
            Self::Refused => "Check OAI_MODEL, `oai.extra` and the server's log",
            Self::ContextOverflow => "Give the server a longer context, or lower `oai.max_tokens`",
            Self::Truncated => {
                "Raise `oai.max_tokens` and the server's context, or turn reasoning off"
            }
            Self::Unreadable | Self::Incomplete => {
                "Use a server that enforces JSON schemas, or a stronger teacher"
            }
            Self::Fault => "It could not be run, through no fault of its own. See `temper doctor`",
            Self::TooLarge => "Ask for shorter problems in `tasks.teacher.prompt`",
            Self::Duplicate | Self::InEvalSet => {
                "Raise `oai.temperature`, or add to `tasks.teacher.topics`"
            }
            Self::TooFewCases | Self::Constant | Self::Echo | Self::CasesInStatement => {
                "Raise `tasks.teacher.cases`, or use a stronger teacher"
            }
            _ => "Use a stronger teacher, or easier `tasks.teacher.difficulties`",
        }
    }
}

impl DropStreak {
    /// Returns how many there now are.
    pub fn add(&mut self, dropped: Dropped) -> u64 {
        let count = self.0.get(&dropped.reason).map_or(0, |(count, _)| *count);
        self.0.insert(dropped.reason, (count + 1, dropped));
        self.0.values().map(|(count, _)| count).sum()
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

impl fmt::Display for Dropped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.detail.as_str() {
            "" => self.reason.fmt(f),
            detail => write!(f, "{} ({detail})", self.reason),
        }
    }
}

impl std::error::Error for Dropped {}

impl fmt::Display for DropStreak {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut reasons = Vec::from_iter(self.0.values());
        reasons.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
        for (rank, (count, last)) in reasons.into_iter().enumerate() {
            write!(f, "\n  {count} {last}")?;
            if rank < ADVISED {
                write!(f, ". {}", last.reason.advice())?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for SynthStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let made = self.kept + self.dropped.values().sum::<u64>();
        write!(f, "kept {} of {made} problems, for {} tokens", self.kept, self.usage.tokens)?;
        for (index, (reason, count)) in self.dropped.iter().enumerate() {
            write!(f, "{}{count} {reason}", if index == 0 { "; dropped " } else { ", " })?;
        }
        Ok(())
    }
}

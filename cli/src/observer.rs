//! What a run prints as it goes: its results, and why its metrics look as they do.

use std::path::PathBuf;

use rltrain::Event;
use temper_report::{Puzzle, Run, Watch};

use crate::print;

pub(crate) struct Observer {
    json: bool,
    /// That of the evaluations which are watched.
    temperature: f64,
    /// A run that is resumed, until its past has been read.
    resumed: Option<PathBuf>,
    watch: Watch,
}

impl Observer {
    pub fn new(json: bool, temperature: f64, resumed: Option<PathBuf>) -> Self {
        Self { json, temperature, resumed, watch: Watch::default() }
    }

    pub fn see(&mut self, event: Event<'_>) {
        let (line, puzzles) = match event {
            Event::Step(row) => {
                self.recall(row["step"].as_u64().unwrap_or(1) - 1);
                (self.json.then(|| row.to_string()), self.watch.step(row))
            }
            Event::Eval(step, report) => {
                self.recall(step);
                let mut row = report.to_json();
                row["step"] = step.into();
                let set = report.set.as_ref().map_or(String::new(), |set| format!(" `{set}`"));
                let line = match step {
                    _ if self.json => row.to_string(),
                    0 => format!("held-out{set} before training: {report}"),
                    _ => format!("held-out{set} after {step} steps: {report}"),
                };
                let watched = report.temperature == self.temperature && report.set.is_none();
                let puzzles = watched.then(|| self.watch.evaluation(&report.to_row(step)));
                (Some(line), puzzles.unwrap_or_default())
            }
            _ => return,
        };
        // The run folder has it all, so a closed stdout is no reason to stop training.
        let _ = line.map(|line| print(format_args!("{line}\n")));
        explain(puzzles);
    }

    /// Only by its first event have a resumed run's logs been taken back to its checkpoint.
    fn recall(&mut self, done: u64) {
        if let Some(folder) = self.resumed.take() {
            let past = Run::open(&folder).and_then(|run| Watch::after(&run, done));
            self.watch = past.unwrap_or_default();
        }
    }
}

/// A run too short for a finding gets one from the steps that it has.
impl Drop for Observer {
    fn drop(&mut self) {
        explain(self.watch.look());
    }
}

fn explain(puzzles: Vec<Puzzle>) {
    for Puzzle { title, text, .. } in puzzles {
        tracing::info!("note: {title}. {text}");
    }
}

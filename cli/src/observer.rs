//! What a run prints as it goes: its results, and why its metrics look as they do.

use std::path::PathBuf;

use rltrain::Event;
use serde_json::json;
use temper_report::{Diagnostic, Monitor, Run};

use crate::output::print;

pub(crate) struct Observer {
    json: bool,
    /// That of the evaluations which are monitored.
    temperature: f64,
    /// A run that is resumed, until its past has been read.
    resumed: Option<PathBuf>,
    monitor: Monitor,
}

impl Observer {
    pub fn new(json: bool, temperature: f64, resumed: Option<PathBuf>) -> Self {
        Self { json, temperature, resumed, monitor: Monitor::default() }
    }

    pub fn observe(&mut self, event: Event<'_>) {
        let (line, diagnostics) = match event {
            Event::Step(row) => {
                self.replay_past(row.step - 1);
                (self.json.then(|| json!(row).to_string()), self.monitor.step(row))
            }
            Event::Eval(step, report) => {
                self.replay_past(step);
                let mut row = json!(report.summary());
                row["step"] = step.into();
                let set = report.set.as_ref().map_or(String::new(), |set| format!(" `{set}`"));
                let line = match step {
                    _ if self.json => row.to_string(),
                    0 => format!("held-out{set} before training: {report}"),
                    _ => format!("held-out{set} after {step} steps: {report}"),
                };
                let monitored = report.temperature == self.temperature && report.set.is_none();
                let diagnostics = monitored.then(|| self.monitor.evaluation(&report.to_row(step)));
                (Some(line), diagnostics.unwrap_or_default())
            }
            _ => return,
        };
        // The run folder has it all, so a closed stdout is no reason to stop training.
        let _ = line.map(|line| print(format_args!("{line}\n")));
        explain(diagnostics);
    }

    /// Only by its first event have a resumed run's logs been taken back to its checkpoint.
    fn replay_past(&mut self, done: u64) {
        if let Some(folder) = self.resumed.take() {
            let past = Run::open(&folder).and_then(|run| Monitor::after(&run, done));
            self.monitor = past.unwrap_or_default();
        }
    }
}

/// A run too short for a finding gets one from the steps that it has.
impl Drop for Observer {
    fn drop(&mut self) {
        explain(self.monitor.check());
    }
}

fn explain(diagnostics: Vec<Diagnostic>) {
    for Diagnostic { title, text, .. } in diagnostics {
        tracing::info!("note: {title}. {text}");
    }
}

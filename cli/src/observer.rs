//! What a run prints as it goes: its results, its course, and why its metrics look as they do.

use std::collections::BTreeSet;

use rlcore::caller;
use rltrain::Event;
use rltrain::progress::Footer;
use serde_json::json;
use temper_report::{Diagnostic, Progress, Run};

use crate::output::print;

/// Fewer steps show too little for a diagnostic, unless the run ends with them.
const MIN_STEPS: u64 = 3;
/// The steps between summaries, where there is no terminal to keep one in view.
const SUMMARY_EVERY: u64 = 10;

pub(crate) struct Observer {
    json: bool,
    /// That of the evaluations which are followed.
    temperature: f64,
    progress: Progress,
    footer: Footer,
    /// The titles of the diagnostics that have been explained.
    explained: BTreeSet<&'static str>,
    /// Whether a step has been taken since the last summary.
    has_news: bool,
}

impl Observer {
    pub fn new(json: bool, temperature: f64) -> Self {
        Self {
            json,
            temperature,
            progress: Progress::default(),
            footer: Footer::default(),
            explained: BTreeSet::new(),
            has_news: false,
        }
    }

    pub fn observe(&mut self, event: Event<'_>) {
        let (step, line) = match event {
            Event::Start(step, folder) => {
                // Only by now have a resumed run's logs been taken back to its checkpoint.
                if step > 0 {
                    let past = Run::open(folder).and_then(|run| Progress::after(&run, step));
                    self.progress = past.unwrap_or_default();
                }
                return caller::tell(&json!({ "step": step, "out": folder.to_string_lossy() }));
            }
            Event::Rollouts(groups) => {
                let traces = groups.iter().flat_map(|group| group.traces());
                let verdicts = traces.filter_map(|(_, trace)| trace.verdict.as_ref());
                return verdicts.for_each(|verdict| self.progress.verdict(verdict));
            }
            Event::Step(row) => {
                self.progress.step(row);
                self.has_news = true;
                if self.footer.is_hidden() && row.step.is_multiple_of(SUMMARY_EVERY) {
                    self.summarize();
                }
                (row.step, self.json.then(|| json!(row).to_string()))
            }
            Event::Eval(step, report) => {
                if report.temperature == self.temperature && report.set.is_none() {
                    self.progress.evaluation(&report.to_row(step));
                }
                let mut row = json!(report.summary());
                row["step"] = step.into();
                let set = report.set.as_ref().map_or(String::new(), |set| format!(" `{set}`"));
                let line = match step {
                    _ if self.json => row.to_string(),
                    0 => format!("held-out{set} before training: {report}"),
                    _ => format!("held-out{set} after {step} steps: {report}"),
                };
                (step, Some(line))
            }
            _ => return,
        };
        // The run folder has it all, so a closed stdout is no reason to stop training.
        let _ = line.map(|line| print(format_args!("{line}\n")));
        let mut lines = self.progress.lines();
        if step >= MIN_STEPS {
            let diagnostics = self.progress.diagnostics();
            lines.extend(diagnostics.iter().map(|one| format!("note: {}", one.title)));
            self.explain(diagnostics);
        }
        self.footer.show(&lines);
    }

    fn summarize(&mut self) {
        if std::mem::take(&mut self.has_news) {
            self.progress.lines().iter().for_each(|line| tracing::info!("{line}"));
        }
    }

    fn explain(&mut self, diagnostics: Vec<Diagnostic>) {
        for Diagnostic { title, text, .. } in diagnostics {
            if self.explained.insert(title) {
                tracing::info!("note: {title}. {text}");
            }
        }
    }
}

/// The footer goes with the run, so the log gets what it showed last.
impl Drop for Observer {
    fn drop(&mut self) {
        self.explain(self.progress.diagnostics());
        self.summarize();
    }
}

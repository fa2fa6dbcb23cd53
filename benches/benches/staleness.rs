//! A short run of the quick start at staleness 0 and 1, when each episode also waits for as long as
//! a step's sampling and learning take together, as it might in a distant sandbox. Arguments of the
//! form `KEY=VALUE` change the run.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use experiments as _;
use rlcore::config::Sources;
use rlcore::{Env, Episode, Json, Rollout, Task};
use rltrain::{Event, Trainer};

const PROFILES: &str = include_str!("../../experiments/profiles/quickstart.toml");
const STEPS: usize = 16;
/// The last is the `shaped` profile's own, which `short` turns off.
const SETTINGS: [&str; 4] =
    ["device=cpu", "eval.every=0", "train.batch_size=2", "algorithm.grpo.kl_coef=0.005"];

/// Waits after each episode of a training step.
struct Slow(Box<dyn Env>, Arc<Mutex<Run>>);

#[derive(Clone, Default)]
struct Run {
    /// In seconds.
    wait: f64,
    /// Whether the wait follows the last step's sampling and learning.
    adapts: bool,
    /// Evaluations do not wait.
    evaluating: bool,
    waits: Vec<f64>,
    steps: Vec<Json>,
    held_out: Vec<f64>,
}

#[async_trait]
impl Env for Slow {
    fn prepare(&self, cx: &Rollout<'_>, task: Task) -> Result<Task> {
        self.0.prepare(cx, task)
    }

    async fn run(&self, cx: &Rollout<'_>, task: &Task) -> Result<Episode> {
        let episode = self.0.run(cx, task).await?;
        let wait = {
            let run = self.1.lock().expect("no holder panics");
            if run.evaluating { 0.0 } else { run.wait }
        };
        tokio::time::sleep(Duration::from_secs_f64(wait)).await;
        Ok(episode)
    }
}

fn seconds(step: &Json, phase: &str) -> f64 {
    step["seconds"][phase].as_f64().unwrap_or(f64::NAN)
}

fn train(settings: &[&str], start: Run) -> Result<Run> {
    let sources =
        Sources::text("the quick start", PROFILES)?.profile("shaped")?.profile("short")?.toy();
    let stated = Vec::from_iter(std::env::args().filter(|word| word.contains('=')));
    let mut settings = SETTINGS.iter().chain(settings).copied().chain(stated.iter().map(|s| &**s));
    let config = settings.try_fold(sources, |all, one| all.assign(one))?.resolve()?;
    let run = Arc::new(Mutex::new(start));
    let out = tempfile::tempdir()?;
    let env = Slow(config.build()?, run.clone());
    let seen = run.clone();
    let observer = move |event: Event<'_>| {
        let mut run = seen.lock().expect("no holder panics");
        match event {
            Event::Step(row) => {
                let row = serde_json::json!(row);
                let wait = run.wait;
                run.waits.push(wait);
                run.steps.push(Json::clone(&row));
                run.evaluating = run.steps.len() == STEPS;
                if run.adapts {
                    run.wait = seconds(&row, "sample") + seconds(&row, "learn");
                }
            }
            Event::Eval(_, report) => {
                run.held_out.push(report.pass[0].rate);
                run.evaluating = false;
            }
            _ => {}
        }
    };
    Trainer::builder(&config).out(out.path()).env(Box::new(env)).observer(observer).run()?;
    Ok(run.lock().ok().context("the run panicked")?.clone())
}

fn main() -> Result<()> {
    let steps = format!("train.steps={STEPS}");
    let adapting = Run { adapts: true, ..Run::default() };
    let wait = train(&["train.steps=1", "eval.tasks="], adapting.clone())?.wait;
    let sync = train(&[&steps, "eval.tasks="], Run { wait, ..adapting })?;
    let wait = sync.waits.iter().sum::<f64>() / STEPS as f64;
    let ahead = Run { wait, evaluating: true, ..Run::default() };
    let ahead = train(&[&steps, "train.staleness=1"], ahead)?;

    let sum = |run: &Run, phase| run.steps.iter().map(|step| seconds(step, phase)).sum::<f64>();
    let [sample, learn] = ["sample", "learn"].map(|phase| sum(&sync, phase) / STEPS as f64);
    println!("a step samples for {sample:.1} s, learns for {learn:.1} s and waits for {wait:.1} s");
    let [in_turn, overlapped] = [&sync, &ahead].map(|run| sum(run, "total"));
    println!("{in_turn:.0} s, and {overlapped:.0} s at staleness 1: {:.3}", overlapped / in_turn);
    for (name, run) in [("0", &sync), ("1", &ahead)] {
        let totals = Vec::from_iter(run.steps.iter().map(|step| seconds(step, "total")));
        println!("each step at staleness {name}: {totals:.1?}");
    }
    println!("held-out pass@1 at staleness 1, before and after: {:.3?}", ahead.held_out);
    Ok(())
}

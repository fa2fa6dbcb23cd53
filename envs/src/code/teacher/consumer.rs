//! The consumer: drawing from the queue, and waiting for the producer.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rlcore::{Seed, Task};
use temper_model_servers::BudgetSpent;
use tokio::task::JoinHandle;

use super::client::Teacher;
use super::producer::{Producer, Surplus};
use super::queue::ProblemQueue;
use super::settings::Settings;
use super::stats::SynthStats;

/// How often a waiting draw looks at the teacher, and how often it says that it waits.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const FIRST_LOG: Duration = Duration::from_secs(5);
const LOG_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Consumer {
    pub queue: Arc<ProblemQueue>,
    mode: Mode,
}

enum Mode {
    /// A replay has all that it will get.
    Replay,
    /// Beside the learner.
    Background(JoinHandle<()>, Arc<dyn Teacher>),
    /// Whenever the queue is empty, while the learner waits.
    Alternating(Box<Producer>),
}

impl Consumer {
    pub fn start(
        queue: ProblemQueue,
        producer: Option<Producer>,
        stats_path: &Path,
    ) -> Result<Self> {
        let queue = Arc::new(queue);
        let Some(mut producer) = producer else {
            return Ok(Self { queue, mode: Mode::Replay });
        };
        producer.keep_stats_at(stats_path, &queue)?;
        let mode = if producer.generator.takes_turns() {
            Mode::Alternating(Box::new(producer))
        } else {
            let queue = queue.clone();
            let teacher = producer.generator.teacher.clone();
            Mode::Background(tokio::spawn(async move { producer.run(&queue).await }), teacher)
        };
        Ok(Self { queue, mode })
    }

    /// Whether the next draw has the teacher take a turn.
    pub fn is_teachers_turn(&self) -> bool {
        matches!(self.mode, Mode::Alternating(_)) && self.queue.lock().ready() == 0
    }

    /// The next problem, as soon as there is one; `None` when the replay or the budget has ended.
    pub async fn draw(&mut self, settings: &Settings, seed: Seed) -> Result<Option<Task>> {
        let start = Instant::now();
        let mut next_log = FIRST_LOG;
        loop {
            // Read before the queue, which the producer may still fill on its way out.
            let has_ended =
                matches!(&self.mode, Mode::Background(producer, _) if producer.is_finished());
            {
                let mut state = self.queue.lock();
                if let Some(task) = state.draw(settings, seed)? {
                    self.queue.drawn.notify_one();
                    return Ok(Some(task));
                }
                match (&state.end, &self.mode) {
                    (Some(end), _) if end.is::<BudgetSpent>() => {
                        tracing::warn!("{end}");
                        return Ok(None);
                    }
                    (Some(end), _) => return Err(anyhow!("{end:#}")),
                    (None, Mode::Replay) => return Ok(None),
                    (None, _) if has_ended => {
                        return Err(anyhow!("the generation of problems crashed"));
                    }
                    (None, Mode::Alternating(_)) => {}
                    (None, Mode::Background(_, teacher)) => {
                        let is_down = teacher.server().is_some_and(|server| server.is_down());
                        let waited = start.elapsed();
                        let why = if is_down { "is down" } else { "has no new problem ready" };
                        let is_due = is_down || waited.as_secs_f64() >= settings.patience_seconds;
                        if state.may_repeat() && (is_due || state.cursor.streak > 0) {
                            if state.cursor.streak == 0 {
                                tracing::warn!(
                                    "the teacher {why}, so journalled problems are repeated"
                                );
                            }
                            return state.repeat(seed).map(Some);
                        }
                        if waited >= next_log {
                            tracing::info!(
                                "waiting, since the teacher {why}. It has {}",
                                state.stats
                            );
                            next_log = waited + LOG_INTERVAL;
                        }
                    }
                }
            }
            match &mut self.mode {
                Mode::Alternating(producer) => take_turn(producer, &self.queue).await,
                _ => drop(tokio::time::timeout(POLL_INTERVAL, self.queue.filled.notified()).await),
            }
        }
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        if let Mode::Background(producer, _) = &self.mode {
            producer.abort();
        }
    }
}

async fn take_turn(producer: &mut Producer, queue: &ProblemQueue) {
    let target = queue.lock().target;
    tracing::info!("the teacher's turn: training waits for {target} problems");
    let mut last_log = Instant::now();
    let progress = |ready, stats: &SynthStats| {
        if last_log.elapsed() >= LOG_INTERVAL {
            tracing::info!("{ready} of {target} are ready. The teacher has {stats}");
            last_log = Instant::now();
        }
    };
    if let Err(failure) = producer.fill(queue, Surplus::Kept, progress).await {
        queue.fail(failure);
    }
    producer.unload_teacher().await;
    tracing::info!("the student's turn. The teacher has {}", queue.lock().stats);
}

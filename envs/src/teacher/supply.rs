//! A started source: its stock, and what fills it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rlcore::{Seed, Task};
use temper_model_servers::{BudgetSpent, Teacher};
use tokio::task::JoinHandle;

use super::maker::Maker;
use super::settings::Settings;
use super::stock::Stock;
use super::tally::Tally;

/// How often a waiting draw looks at the teacher, and how often it says that it waits.
const LOOK: Duration = Duration::from_millis(250);
const FIRST_WORD: Duration = Duration::from_secs(5);
const NEXT_WORD: Duration = Duration::from_secs(60);

pub(super) struct Supply {
    pub stock: Arc<Stock>,
    filler: Filler,
}

enum Filler {
    /// A replay has all that it will get.
    Nobody,
    /// Beside the learner.
    Ahead(JoinHandle<()>, Arc<Teacher>),
    /// Whenever the stock is empty, while the learner waits.
    InTurns(Box<Maker>),
}

impl Supply {
    pub fn start(stock: Stock, maker: Option<Maker>, record: &Path) -> Result<Self> {
        let stock = Arc::new(stock);
        let Some(mut maker) = maker else {
            return Ok(Self { stock, filler: Filler::Nobody });
        };
        maker.record_at(record, &stock)?;
        let filler = if maker.author.takes_turns() {
            Filler::InTurns(Box::new(maker))
        } else {
            let (stock, teacher) = (stock.clone(), maker.author.teacher.clone());
            Filler::Ahead(tokio::spawn(async move { maker.run(&stock).await }), teacher)
        };
        Ok(Self { stock, filler })
    }

    /// Whether the next draw has the teacher take a turn.
    pub fn is_teachers_turn(&self) -> bool {
        matches!(self.filler, Filler::InTurns(_)) && self.stock.lock().ready() == 0
    }

    /// The next problem, as soon as there is one; `None` when the replay or the budget has ended.
    pub async fn draw(&mut self, settings: &Settings, seed: Seed) -> Result<Option<Task>> {
        let (start, mut next_word) = (Instant::now(), FIRST_WORD);
        loop {
            // Read before the stock, which the maker may still fill on its way out.
            let has_ended = matches!(&self.filler, Filler::Ahead(maker, _) if maker.is_finished());
            {
                let mut shelf = self.stock.lock();
                if let Some(task) = shelf.draw(settings, seed)? {
                    self.stock.drawn.notify_one();
                    return Ok(Some(task));
                }
                match (&shelf.end, &self.filler) {
                    (Some(end), _) if end.is::<BudgetSpent>() => {
                        tracing::warn!("{end}");
                        return Ok(None);
                    }
                    (Some(end), _) => return Err(anyhow!("{end:#}")),
                    (None, Filler::Nobody) => return Ok(None),
                    (None, _) if has_ended => {
                        return Err(anyhow!("the making of problems crashed"));
                    }
                    (None, Filler::InTurns(_)) => {}
                    (None, Filler::Ahead(_, teacher)) => {
                        let (is_down, waited) = (teacher.is_down(), start.elapsed());
                        let why = if is_down { "is down" } else { "has no new problem ready" };
                        let is_due = is_down || waited.as_secs_f64() >= settings.patience_seconds;
                        if shelf.may_repeat() && (is_due || shelf.place.streak > 0) {
                            if shelf.place.streak == 0 {
                                tracing::warn!(
                                    "the teacher {why}, so journalled problems are repeated"
                                );
                            }
                            return shelf.repeat(seed).map(Some);
                        }
                        if waited >= next_word {
                            tracing::info!(
                                "waiting, since the teacher {why}. It has {}",
                                shelf.tally
                            );
                            next_word = waited + NEXT_WORD;
                        }
                    }
                }
            }
            match &mut self.filler {
                Filler::InTurns(maker) => take_turn(maker, &self.stock).await,
                _ => drop(tokio::time::timeout(LOOK, self.stock.filled.notified()).await),
            }
        }
    }
}

impl Drop for Supply {
    fn drop(&mut self) {
        if let Filler::Ahead(maker, _) = &self.filler {
            maker.abort();
        }
    }
}

async fn take_turn(maker: &mut Maker, stock: &Stock) {
    let target = stock.lock().target;
    tracing::info!("the teacher's turn: training waits for {target} problems");
    let mut last_word = Instant::now();
    let progress = |ready, tally: &Tally| {
        if last_word.elapsed() >= NEXT_WORD {
            tracing::info!("{ready} of {target} are ready. The teacher has {tally}");
            last_word = Instant::now();
        }
    };
    if let Err(failure) = maker.fill(stock, progress).await {
        stock.fail(failure);
    }
    maker.make_way().await;
    tracing::info!("the student's turn. The teacher has {}", stock.lock().tally);
}

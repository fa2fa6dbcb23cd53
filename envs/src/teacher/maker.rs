//! Filling the stock, many problems at a time, and knowing when to stop.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use rlcore::{Json, Seed, ensure_input, text};
use temper_model_servers::{Refusal, Reply};

use super::author::Author;
use super::prompt::Order;
use super::stock::Stock;
use super::tally::{Dropped, Misses, Reason, Tally};
use crate::curriculum::Curriculum;

/// The version of the tally's file.
const VERSION: u64 = 1;
/// Requests that a teacher may turn down before a run starts.
const FIRST_TRIES: usize = 3;

pub(super) struct Maker {
    pub author: Author,
    seed: Seed,
    orders: u64,
    /// Replies from before there was a stock.
    early: VecDeque<(Order, Result<Reply, Refusal>)>,
    misses: Misses,
    /// Where the tally outlives the process, so that a crash does not renew the budget.
    record: Option<PathBuf>,
}

impl Maker {
    pub fn new(author: Author, seed: Seed) -> Self {
        let (early, misses) = Default::default();
        Self { author, seed, orders: 0, early, misses, record: None }
    }

    /// Fails unless the teacher answers a request for a problem. The reply is not wasted.
    pub async fn check(&mut self, curriculum: &Curriculum) -> Result<()> {
        loop {
            let seed = self.seed.child("first order", self.early.len() as u64);
            let order = Order::new(&self.author.settings, curriculum, seed);
            let reply = self.author.ask(&order).await?;
            self.early.push_back((order, reply.clone()));
            match reply.map_err(Dropped::from) {
                Ok(_) => return Ok(()),
                Err(dropped) if self.early.len() == FIRST_TRIES => {
                    bail!(
                        "the teacher turns down each request: {dropped}. {}",
                        dropped.reason.advice()
                    )
                }
                Err(_) => {}
            }
        }
    }

    /// Keeps the tally at `path`, and goes on from the one that is there.
    pub fn record_at(&mut self, path: &Path, stock: &Stock) -> Result<()> {
        self.record = Some(path.into());
        if path.exists() {
            let advice = "Remove the file to count from 0";
            let version = text::read_json::<Json>(path).context(advice)?["version"].take();
            ensure_input!(
                version == VERSION,
                "{} has format version {version}, and this release reads version {VERSION}. Upgrade Temper",
                path.display()
            );
            let tally: Tally = text::read_json(path).context(advice)?;
            self.author.teacher.resume(tally.usage);
            stock.lock().tally = tally;
        }
        Ok(())
    }

    /// Makes problems until the stock has its target.
    pub async fn fill(
        &mut self,
        stock: &Stock,
        mut progress: impl FnMut(usize, &Tally),
    ) -> Result<()> {
        let Self { author, seed, orders, early, misses, record } = self;
        let (mut making, mut failure) = (FuturesUnordered::new(), None);
        loop {
            {
                let shelf = stock.lock();
                let wanted =
                    shelf.target.saturating_sub(shelf.ready()).min(author.settings.concurrency);
                while making.len() < wanted && failure.is_none() {
                    // The count of what is there keeps a later process from asking the same again.
                    let seed =
                        seed.child("rows", shelf.journal.len() as u64).child("order", *orders);
                    *orders += 1;
                    let (order, reply) = early.pop_front().unzip();
                    let order = order
                        .unwrap_or_else(|| Order::new(&author.settings, &shelf.curriculum, seed));
                    making.push(make(author, order, reply, stock));
                }
            }
            // After a failure, what is in the making is still finished.
            let made = tokio::select! {
                made = making.next() => made,
                () = stock.drawn.notified() => continue,
            };
            let Some(made) = made else { break };
            let mut shelf = stock.lock();
            let counted = count(made, &mut shelf.tally, misses, author.settings.max_misses);
            shelf.tally.usage = author.teacher.usage();
            let stored = record.as_deref().map_or(Ok(()), |path| store(&shelf.tally, path));
            failure = failure.or(counted.and(stored).err());
            progress(shelf.ready(), &shelf.tally);
            stock.filled.notify_one();
        }
        failure.map_or(Ok(()), Err)
    }

    /// Keeps the stock full until it must stop.
    pub async fn run(mut self, stock: &Stock) {
        loop {
            if let Err(failure) = self.fill(stock, |_, _| {}).await
                && stock.fail(failure)
            {
                return;
            }
            stock.drawn.notified().await;
        }
    }

    /// Ends the teacher's turn, if it takes turns.
    pub async fn make_way(&self) {
        if self.author.takes_turns()
            && let Err(error) = self.author.teacher.unload().await
        {
            tracing::warn!("{error:#}. Set `tasks.teacher.turns` to false if it need not");
        }
    }
}

async fn make(
    author: &Author,
    order: Order,
    reply: Option<Result<Reply, Refusal>>,
    stock: &Stock,
) -> Result<()> {
    let reply = match reply {
        Some(reply) => reply,
        None => author.ask(&order).await?,
    };
    author.add(&order, &reply.map_err(Dropped::from)?, stock).await
}

/// An error ends the making.
fn count(made: Result<()>, tally: &mut Tally, misses: &mut Misses, most: u64) -> Result<()> {
    let Err(error) = made else {
        *misses = Misses::default();
        return Ok(());
    };
    let dropped: Dropped = error.downcast()?;
    let count = tally.dropped.entry(dropped.reason).or_default();
    *count += 1;
    match dropped.reason {
        // The user can cure these, so they should not wait for the summary.
        Reason::Refused | Reason::ContextOverflow | Reason::Truncated | Reason::Fault
            if count.is_power_of_two() =>
        {
            tracing::warn!(
                "a problem was lost as {dropped}, {count} so far. {}",
                dropped.reason.advice()
            );
        }
        _ => tracing::debug!("a problem was dropped as {dropped}"),
    }
    match misses.add(dropped) {
        missed if missed < most => Ok(()),
        missed => {
            Err(anyhow!("none of the teacher's last {missed} problems could be used:{misses}"))
        }
    }
}

fn store(tally: &Tally, path: &Path) -> Result<()> {
    let (mut json, staged) = (serde_json::to_value(tally)?, path.with_extension("part"));
    json["version"] = VERSION.into();
    let stored = std::fs::write(&staged, format!("{json:#}\n"))
        .and_then(|()| std::fs::rename(&staged, path));
    stored.with_context(|| format!("cannot write {}", path.display()))
}

//! Several learners, which split each update's groups and sum their gradients.
//!
//! The first is the run: it rolls out, holds the optimiser and writes the folder. The others get the
//! adapter with every request, so they have no state to save or to lose.

mod relay;
mod shard;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rlcore::config::{Learners, is_operational};
use rlcore::{Config, Json, Matrices, NotFinite, bad_input, ensure_input};
use serde::{Deserialize, Serialize};

use self::relay::Relay;
use self::shard::{Shard, ShardResult, split};
use super::Learner;
use crate::{Algorithm, Datum, Metrics, Policy};

/// Only these tables bear on a gradient, and so must be the same for all learners.
const SHARED: [&str; 4] = ["model.", "algorithm.", "sampling.temperature", "seed"];

/// The other learners, as the first sees them.
pub(crate) struct Followers {
    relay: Relay,
    count: usize,
}

#[derive(Serialize, Deserialize)]
enum Request {
    /// The first request. Its weights are the initial adapter, which is the reference.
    Compare(BTreeMap<String, Json>),
    Differentiate(Shard),
}

#[derive(Serialize, Deserialize)]
enum Failure {
    Differs(String),
    NotFinite(String),
    Other(String),
}

/// This process's place among the learners, from the variables that torchrun sets.
pub(crate) fn rank(learners: &Learners) -> Result<usize> {
    let count = learners.count;
    if count == 1 {
        return Ok(0);
    }
    let variable = |name: &str| {
        std::env::var(name).map_err(|_| {
            bad_input!(
                "`learners.count` is {count}, and {name} is not set. Start the run with `temper \
                 submit` or torchrun, or set it to 1"
            )
        })
    };
    let (rank, size) = (variable("RANK")?, variable("WORLD_SIZE")?);
    variable("MASTER_ADDR").and(variable("MASTER_PORT"))?;
    ensure_input!(
        size.parse() == Ok(count),
        "`learners.count` is {count}, but WORLD_SIZE is {size:?}. Make them the same"
    );
    let Some(rank) = rank.parse().ok().filter(|rank| *rank < count) else {
        return Err(bad_input!("RANK is {rank:?}, but must be from 0 to {}", count - 1));
    };
    Relay::check(learners).map(|()| rank)
}

impl Followers {
    /// Waits for the others, if there are any. `policy` has not been trained or restored yet.
    pub fn gather(config: &Config, policy: &dyn Policy) -> Result<Option<Self>> {
        let count = config.learners.count - 1;
        if count == 0 {
            return Ok(None);
        }
        tracing::info!("waiting for all {} learners", count + 1);
        let mut followers = Self { relay: Relay::open(&config.learners)?, count };
        let identity = identity(config, policy)?;
        let initial = policy.adapter()?.weights;
        followers.relay.send_matrices(&initial)?;
        (0..count).try_for_each(|_| followers.relay.send(&Request::Compare(identity.clone())))?;
        followers.sum(initial)?;
        Ok(Some(followers))
    }

    /// Gives `policy` the gradient of the weighted `data`, and returns them with their log-probs.
    pub fn differentiate(
        &mut self,
        learner: Learner<'_>,
        policy: &mut dyn Policy,
        data: Vec<Datum>,
        metrics: &mut Metrics,
    ) -> Result<Vec<Datum>> {
        let Learner { algorithm, groups, .. } = learner;
        let mut shards = split(groups, data, self.count + 1)?.into_iter();
        let mut data = shards.next().unwrap_or_default();
        self.relay.send_matrices(&policy.adapter()?.weights)?;
        for shard in shards {
            self.relay.send(&Request::Differentiate(Shard::new(
                algorithm.save()?,
                groups,
                shard,
            )))?;
        }
        learner.differentiate(policy, &mut data, metrics)?;
        let (gradient, results) = self.sum(policy.gradients()?)?;
        policy.set_gradients(&gradient)?;
        for found in results {
            data.extend(found.data);
            metrics.add(found.metrics);
        }
        data.sort_by_key(|datum| datum.segment);
        Ok(data)
    }

    /// Ends a round.
    fn sum(&mut self, mut own: Matrices) -> Result<(Matrices, Vec<ShardResult>)> {
        self.relay.send_matrices(&own)?;
        let reports = (0..self.count).map(|_| self.relay.receive::<Result<ShardResult, Failure>>());
        let reports = reports.collect::<Result<Vec<_>>>()?;
        ensure!(self.relay.receive_matrices(&mut own)?, "the gradients have no sum");
        let found = (1..).zip(reports).map(|(rank, report)| {
            report.map_err(|failure| failure.into_error().context(format!("learner {rank}")))
        });
        Ok((own, found.collect::<Result<_>>()?))
    }
}

/// Works for the first learner until that ends. `joined` is called once all have met.
pub(crate) fn follow(
    config: &Config,
    policy: &mut dyn Policy,
    algorithm: &mut dyn Algorithm,
    joined: impl FnOnce() -> Result<()>,
) -> Result<()> {
    tracing::info!("waiting for all {} learners", config.learners.count);
    let mut relay = Relay::open(&config.learners)?;
    let mut joined = Some(joined);
    let mut adapter = policy.adapter()?;
    while relay.receive_matrices(&mut adapter.weights)? {
        joined.take().map(|joined| joined()).transpose()?;
        let report = match relay.receive()? {
            Request::Compare(first) => {
                let own = identity(config, policy)?;
                let mut keys = first.keys().chain(own.keys());
                match keys.find(|key| first.get(*key) != own.get(*key)) {
                    Some(key) => Err(Failure::Differs(key.clone())),
                    None if adapter != policy.adapter()? => {
                        Err(Failure::Differs("`model.adapter`".into()))
                    }
                    None => Ok(ShardResult::default()),
                }
            }
            Request::Differentiate(Shard { algorithm: state, groups, mut data }) => {
                let mut metrics = Metrics::default();
                let work = || {
                    policy.load(&adapter)?;
                    algorithm.restore(state)?;
                    let learner = Learner { algorithm, groups: &groups, settings: config };
                    learner.differentiate(policy, &mut data, &mut metrics)
                };
                work().map(|()| ShardResult { data, metrics }).map_err(Failure::from)
            }
        };
        relay.send(&report)?;
        relay.send_matrices(&policy.gradients()?)?;
        if let Err(failure) = report {
            // The first learner ends the run once it has read this.
            let _ = relay.receive_matrices(&mut adapter.weights);
            return Err(failure.into_error());
        }
    }
    Ok(())
}

/// What must be the same for all learners, under the names that a message gives it.
fn identity(config: &Config, policy: &dyn Policy) -> Result<BTreeMap<String, Json>> {
    let is_shared = |key: &str| {
        SHARED.iter().any(|start| key.starts_with(start))
            && !is_operational(key)
            && key != "model.adapter"
    };
    let values = config.values()?.into_iter().filter(|(key, _)| is_shared(key));
    let values = values.map(|(key, value)| (format!("`{key}`"), value));
    let fingerprint = ("model's files".into(), policy.fingerprint().into());
    let release = ("release of Temper".into(), env!("CARGO_PKG_VERSION").into());
    Ok(values.chain([fingerprint, release]).collect())
}

impl Failure {
    fn into_error(self) -> anyhow::Error {
        match self {
            Self::Differs(what) => {
                bad_input!("the learners differ in their {what}. Start all with the same command")
            }
            Self::NotFinite(what) => NotFinite(what).into(),
            Self::Other(message) => anyhow::Error::msg(message),
        }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        match error.downcast::<NotFinite>() {
            Ok(NotFinite(what)) => Self::NotFinite(what),
            Err(error) => Self::Other(format!("{error:#}")),
        }
    }
}

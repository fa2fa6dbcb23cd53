//! Several learners, which split each update's groups and sum their gradients.
//!
//! The first is the run: it plays, holds the optimiser and writes the folder. The others get the
//! adapter with every order, so they have no state to save or to lose.

mod link;
mod share;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rlcore::config::{Learners, Settings};
use rlcore::{Config, Group, Json, Matrices, NotFinite, bad_input, ensure_input};
use serde::{Deserialize, Serialize};

use self::link::Link;
use self::share::{Findings, Share, deal};
use crate::folder::is_operational;
use crate::learner::differentiate_fitting;
use crate::{Algorithm, Datum, Metrics, Policy};

/// Only these tables bear on a gradient, and so must be the same for all learners.
const SHARED: [&str; 4] = ["model.", "algorithm.", "sampling.temperature", "seed"];

/// The other learners, as the first sees them.
pub(crate) struct Followers {
    link: Link,
    count: usize,
}

#[derive(Serialize, Deserialize)]
enum Order {
    /// The first order. Its weights are the initial adapter, which is the reference.
    Compare(BTreeMap<String, Json>),
    Differentiate(Share),
}

#[derive(Serialize, Deserialize)]
enum Refusal {
    Differs(String),
    NotFinite(String),
    Failed(String),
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
    Link::check(learners).map(|()| rank)
}

impl Followers {
    /// Waits for the others, if there are any. `policy` has not been trained or restored yet.
    pub fn gather(config: &Config, policy: &dyn Policy) -> Result<Option<Self>> {
        let count = config.learners.count - 1;
        if count == 0 {
            return Ok(None);
        }
        tracing::info!("waiting for all {} learners", count + 1);
        let mut followers = Self { link: Link::open(&config.learners)?, count };
        let (identity, initial) = (identity(config, policy)?, policy.adapter()?.weights);
        followers.link.send_matrices(&initial)?;
        (0..count).try_for_each(|_| followers.link.send(&Order::Compare(identity.clone())))?;
        followers.sum(initial)?;
        Ok(Some(followers))
    }

    /// Gives `policy` the gradient of the weighted `data`, and returns them with their log-probs.
    pub fn differentiate(
        &mut self,
        policy: &mut dyn Policy,
        algorithm: &dyn Algorithm,
        groups: &[Group],
        data: Vec<Datum>,
        settings: &Settings,
        metrics: &mut Metrics,
    ) -> Result<Vec<Datum>> {
        let mut hands = deal(groups, data, self.count + 1)?.into_iter();
        let mut data = hands.next().unwrap_or_default();
        self.link.send_matrices(&policy.adapter()?.weights)?;
        for hand in hands {
            self.link.send(&Order::Differentiate(Share::new(algorithm.save()?, groups, hand)))?;
        }
        differentiate_fitting(policy, algorithm, groups, &mut data, settings, metrics)?;
        let (gradient, findings) = self.sum(policy.gradients()?)?;
        policy.set_gradients(&gradient)?;
        for found in findings {
            data.extend(found.data);
            metrics.add(found.metrics);
        }
        data.sort_by_key(|datum| datum.segment);
        Ok(data)
    }

    /// Ends a round.
    fn sum(&mut self, mut own: Matrices) -> Result<(Matrices, Vec<Findings>)> {
        self.link.send_matrices(&own)?;
        let reports = (0..self.count).map(|_| self.link.receive::<Result<Findings, Refusal>>());
        let reports = reports.collect::<Result<Vec<_>>>()?;
        ensure!(self.link.receive_matrices(&mut own)?, "the gradients have no sum");
        let found = (1..).zip(reports).map(|(rank, report)| {
            report.map_err(|refusal| refusal.into_error().context(format!("learner {rank}")))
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
    let (mut link, mut joined) = (Link::open(&config.learners)?, Some(joined));
    let mut adapter = policy.adapter()?;
    while link.receive_matrices(&mut adapter.weights)? {
        joined.take().map(|joined| joined()).transpose()?;
        let report = match link.receive()? {
            Order::Compare(first) => {
                let own = identity(config, policy)?;
                let mut keys = first.keys().chain(own.keys());
                match keys.find(|key| first.get(*key) != own.get(*key)) {
                    Some(key) => Err(Refusal::Differs(key.clone())),
                    None if adapter != policy.adapter()? => {
                        Err(Refusal::Differs("`model.adapter`".into()))
                    }
                    None => Ok(Findings::default()),
                }
            }
            Order::Differentiate(Share { algorithm: state, groups, mut data }) => {
                let mut metrics = Metrics::default();
                let work = || {
                    policy.load(&adapter)?;
                    algorithm.restore(state)?;
                    differentiate_fitting(
                        policy,
                        algorithm,
                        &groups,
                        &mut data,
                        config,
                        &mut metrics,
                    )
                };
                work().map(|()| Findings { data, metrics }).map_err(Refusal::from)
            }
        };
        link.send(&report)?;
        link.send_matrices(&policy.gradients()?)?;
        if let Err(refusal) = report {
            // The first learner ends the run once it has read this.
            let _ = link.receive_matrices(&mut adapter.weights);
            return Err(refusal.into_error());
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

impl Refusal {
    fn into_error(self) -> anyhow::Error {
        match self {
            Self::Differs(what) => {
                bad_input!("the learners differ in their {what}. Start all with the same command")
            }
            Self::NotFinite(what) => NotFinite(what).into(),
            Self::Failed(message) => anyhow::Error::msg(message),
        }
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        match error.downcast::<NotFinite>() {
            Ok(NotFinite(what)) => Self::NotFinite(what),
            Err(error) => Self::Failed(format!("{error:#}")),
        }
    }
}

//! The short way to write an algorithm.

use anyhow::Result;
use rlcore::{Context, Json, Plugin, Stateful, ensure_input};
use rltrain::{Algorithm, Datum, Loss, LossInputs, Needs, Step, Teacher};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Kl, Reduction, check};

/// An algorithm that keeps no state between steps. Its fields are its config keys. One that has
/// state implements [`Algorithm`] itself, and may still use the parts.
///
/// ```
/// use algos::{Composed, Reduction, Variant, advantage, objective};
/// use rltrain::{Algorithm, Datum, Loss, LossInputs, Step};
///
/// #[derive(Default, serde::Serialize, serde::Deserialize)]
/// struct Reinforce {}
///
/// rlcore::register!(dyn Algorithm, "reinforce", Composed<Reinforce>);
///
/// impl Variant for Reinforce {
///     fn credit(&self, step: &Step<'_>) -> anyhow::Result<Vec<Datum>> {
///         Ok(advantage::among_peers(step, advantage::centred))
///     }
///     fn loss(&self, x: &LossInputs) -> Loss {
///         objective::likelihood(x)
///     }
///     fn reduction(&self) -> Reduction {
///         Reduction::TokenMean
///     }
/// }
///
/// let config = rlcore::config::Sources::default().assign("algorithm.use=reinforce")?.resolve()?;
/// rltrain::kit::check(config.build::<dyn Algorithm>()?.as_mut(), &config)?;
/// # anyhow::Ok(())
/// ```
pub trait Variant: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Whether it learns from the tasks' reference solutions, in place of sampled ones.
    const SUPERVISED: bool = false;

    /// See [`Algorithm::credit`].
    fn credit(&self, step: &Step<'_>) -> Result<Vec<Datum>>;

    /// Each token's loss, without KL. It must scale with the advantage: a datum with none is
    /// skipped unless there is a teacher, and importance weights multiply it.
    fn loss(&self, x: &LossInputs) -> Loss;

    /// How the tokens' losses are averaged.
    fn reduction(&self) -> Reduction;

    /// Its KL penalty.
    fn kl(&self) -> Kl {
        Kl::default()
    }

    /// See [`Algorithm::teacher`].
    fn teacher(&self) -> Option<Teacher> {
        None
    }

    /// See [`Algorithm::more_groups`].
    fn more_groups(&self, _step: &Step<'_>) -> usize {
        0
    }

    /// Whether it compares the completions of a group, and so needs at least two.
    fn compares(&self) -> bool {
        !Self::SUPERVISED
    }

    /// Makes its paths absolute, so that a run's stored config works from any folder.
    fn anchor_paths(&mut self) {}

    /// Refuses values out of range; see [`check`].
    fn check(&self) -> Result<()> {
        Ok(())
    }
}

/// A [`Variant`] as a plugin: `register!(dyn Algorithm, "name", Composed<Mine>);`.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Composed<V>(pub V);

struct Built<V> {
    variant: V,
    max_new_tokens: usize,
}

impl<V: Variant> Plugin<dyn Algorithm> for Composed<V> {
    fn check(&mut self) -> Result<()> {
        self.0.check()?;
        self.0.anchor_paths();
        check::unsigned("kl_coef", self.0.kl().coef)
    }

    fn build(self, cx: &Context) -> Result<Box<dyn Algorithm>> {
        let sampling = &cx.config.sampling;
        ensure_input!(
            sampling.group_size > 1 || !self.0.compares(),
            "`sampling.group_size` is 1, but must be at least 2: the algorithm compares the completions of a group"
        );
        Ok(Box::new(Built { variant: self.0, max_new_tokens: sampling.max_new_tokens }))
    }
}

impl<V: Variant> Algorithm for Built<V> {
    fn needs(&self) -> Needs {
        let mut needs = Needs::default();
        (needs.reference, needs.demonstrations) = (self.variant.kl().coef > 0.0, V::SUPERVISED);
        needs
    }

    fn teacher(&self) -> Option<Teacher> {
        self.variant.teacher()
    }

    fn more_groups(&mut self, step: &Step<'_>) -> Result<usize> {
        Ok(self.variant.more_groups(step))
    }

    fn credit(&mut self, step: &Step<'_>) -> Result<Vec<Datum>> {
        self.variant.credit(step)
    }

    fn normalize(&self, update: &mut [Datum]) {
        self.variant.reduction().apply(update, self.max_new_tokens);
    }

    fn has_gradient(&self, datum: &Datum) -> bool {
        self.variant.kl().has_gradient()
            || self.variant.teacher().is_some()
            || datum.advantages.iter().any(|value| *value != 0.0)
    }

    fn loss(&self, x: &LossInputs) -> Loss {
        self.variant.kl().add_to(self.variant.loss(x), x)
    }
}

impl<V> Stateful for Built<V> {
    fn save(&self) -> Result<Json> {
        Ok(Json::Null)
    }

    fn restore(&mut self, _: Json) -> Result<()> {
        Ok(())
    }
}

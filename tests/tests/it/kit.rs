//! The test kit passes every algorithm, and finds each fault that it names.

use anyhow::Result;
use rlcore::{Json, Stateful, registry};
use rltrain::{Algorithm, Datum, Loss, LossInputs, Needs, Step, kit};
use tests::{config, golden};

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    DetachesKl,
    CountsMaskedTokens,
    AveragesOverThePadding,
    AveragesOverTheMicroBatch,
    SkipsFlatGroups,
}

/// GRPO with one fault.
struct Faulty(Box<dyn Algorithm>, Fault);

impl Algorithm for Faulty {
    fn needs(&self) -> Needs {
        self.0.needs()
    }

    fn credit(&mut self, step: &Step<'_>) -> Result<Vec<Datum>> {
        self.0.credit(step)
    }

    fn normalize(&self, update: &mut [Datum]) {
        if self.1 != Fault::CountsMaskedTokens {
            return self.0.normalize(update);
        }
        let tokens = update.iter().map(|datum| datum.weights.len() as f32).sum::<f32>();
        update.iter_mut().flat_map(|datum| &mut datum.weights).for_each(|w| *w /= tokens);
    }

    fn has_gradient(&self, datum: &Datum) -> bool {
        self.1 != Fault::SkipsFlatGroups || datum.advantages[0] != 0.0
    }

    fn loss(&self, x: &LossInputs) -> Loss {
        let loss = self.0.loss(x).per_token;
        let [rows, width] = loss.dims();
        Loss::new(match self.1 {
            Fault::DetachesKl => loss + (x.logprobs.clone() - x.old_logprobs.clone()).detach(),
            Fault::AveragesOverThePadding => loss / width as f32,
            Fault::AveragesOverTheMicroBatch => loss / rows as f32,
            _ => loss,
        })
    }
}

impl Stateful for Faulty {
    fn save(&self) -> Result<Json> {
        self.0.save()
    }

    fn restore(&mut self, state: Json) -> Result<()> {
        self.0.restore(state)
    }
}

#[test]
fn every_algorithm_passes_alone_and_with_the_options() {
    for name in registry::names("algorithm") {
        let chosen = format!("algorithm.use={name}");
        let (own, further) = match name {
            "distill" => ("{teacher='any'}", "{beta=0.4,reward_coef=0.5}"),
            _ => ("{}", "{kl_coef=0.3}"),
        };
        let [own, further] = [own, further].map(|keys| format!("algorithm.{name}={keys}"));
        let importance = "algorithm.importance={mode='truncate',per_sequence=true}";
        for settings in [
            &[&*chosen, &own][..],
            &[&chosen, &own, &further, "algorithm.entropy_coef=0.1", importance],
        ] {
            let config = config(&golden("qwen2/model"), settings);
            let checked = kit::check(config.build::<dyn Algorithm>().unwrap().as_mut(), &config);
            checked.unwrap_or_else(|error| panic!("{settings:?}: {error:#}"));
        }
    }
}

#[test]
fn each_fault_is_found_and_named() {
    let config = config(&golden("qwen2/model"), &[]);
    for (fault, expected) in [
        (Fault::DetachesKl, "finite differences"),
        (Fault::CountsMaskedTokens, "masking"),
        (Fault::AveragesOverThePadding, "masking"),
        (Fault::AveragesOverTheMicroBatch, "the split"),
        (Fault::SkipsFlatGroups, "`has_gradient`"),
    ] {
        let error = kit::check(&mut Faulty(config.build().unwrap(), fault), &config).unwrap_err();
        assert!(error.to_string().starts_with(expected), "{expected}: {error:#}");
    }
}

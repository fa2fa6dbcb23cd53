//! Choosing a function's test cases, and comparing its solutions on them.

use std::cmp::Reverse;

use rlcore::Json;
use rlcore::compare::close;

use super::runner::Outcome;
use super::source::{Input, show};
use super::types::Type;
use crate::code::teacher::stats::{Dropped, Reason};

/// No one output may be right for more than this share of the cases.
const MAX_CONSTANT_SHARE: f64 = 0.75;

/// Inputs with their outputs.
#[derive(Clone, Default)]
pub(super) struct Cases(pub Vec<(Input, Json)>);

impl Cases {
    /// The calls that gave a value of the type `result`.
    pub fn new(inputs: &[Input], outcomes: &[Outcome], result: Type) -> Self {
        let case = |(input, outcome): (&Input, &Outcome)| match outcome {
            Outcome::Value(value) if result.holds(value) => Some((input.clone(), value.clone())),
            _ => None,
        };
        Self(inputs.iter().zip(outcomes).filter_map(case).collect())
    }

    pub fn inputs(&self) -> Vec<Input> {
        self.0.iter().map(|(input, _)| input.clone()).collect()
    }

    /// Up to `count`, with outputs as varied as they get. Earlier cases are preferred.
    pub fn varied(&self, count: usize) -> Self {
        let repeats =
            |at: &usize| self.0[..*at].iter().filter(|(_, other)| *other == self.0[*at].1).count();
        let mut order = Vec::from_iter(0..self.0.len());
        order.sort_by_cached_key(repeats);
        Self(order.into_iter().take(count).map(|at| self.0[at].clone()).collect())
    }

    /// The inputs for which `other` has an output too: with the same one, and how many with another.
    pub fn compare(&self, other: &Self, tolerance: f64) -> (Self, usize) {
        let (mut agreed, mut differing) = (Vec::new(), 0);
        for case @ (input, ours) in &self.0 {
            match other.0.iter().find(|(other, _)| other == input) {
                Some((_, theirs)) if same(ours, theirs, tolerance) => agreed.push(case.clone()),
                Some(_) => differing += 1,
                None => {}
            }
        }
        (Self(agreed), differing)
    }

    /// The commonest output, if it is too common.
    pub fn usual_output(&self) -> Option<&Json> {
        let count = |output: &Json| self.0.iter().filter(|(_, other)| other == output).count();
        let usual =
            self.0.iter().map(|(_, output)| output).min_by_key(|output| Reverse(count(output)))?;
        (count(usual) as f64 > MAX_CONSTANT_SHARE * self.0.len() as f64).then_some(usual)
    }

    /// Refuses cases that are fewer than `least`, or that a constant or an argument mostly passes.
    pub fn check(&self, least: usize) -> Result<(), Dropped> {
        let count = self.0.len();
        if count < least {
            return Err(Reason::TooFewCases.because(&format!("{count} are left")));
        } else if let Some(usual) = self.usual_output() {
            return Err(Reason::Constant.because(&show(usual)));
        }
        let echoes =
            |at: usize| self.0.iter().filter(|(input, output)| input[at] == *output).count();
        let arity = self.0.first().map_or(0, |(input, _)| input.len());
        if (0..arity).any(|at| echoes(at) as f64 > MAX_CONSTANT_SHARE * count as f64) {
            return Err(Reason::Echo.because(""));
        }
        Ok(())
    }
}

fn same(a: &Json, b: &Json, tolerance: f64) -> bool {
    match (a, b) {
        (Json::Number(_), Json::Number(_)) if a.is_f64() || b.is_f64() => {
            a.as_f64().zip(b.as_f64()).is_some_and(|(a, b)| close(a, b, tolerance))
        }
        (Json::Array(a), Json::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b, tolerance))
        }
        _ => a == b,
    }
}

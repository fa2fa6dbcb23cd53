//! The rules by which each contest set's own harness judges a completion.

use rlcore::Tests;
use rlcore::compare::Comparison;

use super::statement;
use crate::data::spec::CodeSpec;

/// For a harness that sets no limit on memory, or one that few machines could keep.
pub(super) const AMPLE_MEMORY_MIB: u64 = 4096;

/// NumPy's `allclose` in APPS and TACO, and `kDoublePrecision` in CodeContests.
const CONTEST_TOLERANCE: f64 = 1e-5;

/// `np` imports NumPy only when it is used, since few completions need it and it is slow to load.
const APPS_PREAMBLE: &str = r#"import collections, fractions, heapq, itertools, math, random, sys, time
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque
from functools import lru_cache
from itertools import accumulate, combinations, permutations, product
from math import ceil, cos, exp, fabs, floor, gcd, log, log2, sin, sqrt, tan
from typing import List, Tuple
from heapq import *
np = type("numpy", (), {"__getattr__": lambda _, name: getattr(__import__("numpy"), name)})()
stdin, stdout = sys.stdin, sys.stdout
"#;

/// In the harness's order, since a later module hides the names of an earlier one.
const LIVECODEBENCH_MODULES: &str = "string re datetime collections heapq bisect copy math random \
    statistics itertools functools operator io sys json";

/// A harness, as its own source has it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Judging {
    /// `eval/testing_util.py` of hendrycks/apps, which TACO's follows.
    Apps,
    /// `execution/tester_sandboxer.cc` of google-deepmind/code_contests.
    CodeContests,
    /// `lcb_runner/evaluation/testing_util.py` of LiveCodeBench/LiveCodeBench.
    LiveCodeBench,
    /// `rllm/rewards/code_reward.py` of rllm-org/rllm: TACO's, with more time.
    DeepCoder,
    /// Not known, so only the statement speaks.
    Unknown,
}

impl Judging {
    /// The harness of a verl row's `data_source`.
    pub(super) fn of_source(source: &str) -> Self {
        let source = source.to_lowercase().replace(['_', '-'], "");
        let known = [
            ("livecodebench", Self::LiveCodeBench),
            ("codecontests", Self::CodeContests),
            ("codeforces", Self::DeepCoder),
            ("primeintellect", Self::DeepCoder),
            ("taco", Self::Apps),
            ("apps", Self::Apps),
        ];
        let found = known.into_iter().find(|(name, _)| source.split('/').any(|part| part == *name));
        found.map_or(Self::Unknown, |(_, judging)| judging)
    }

    pub(super) fn apply(self, statement: &str, spec: &mut CodeSpec) {
        if matches!(spec.tests, Tests::Asserts(_)) {
            return;
        }
        let prints = matches!(spec.tests, Tests::Stdio(_));
        spec.several_answers = statement::allows_several_answers(statement);
        spec.ignore_case = prints
            && match self {
                Self::CodeContests => true,
                Self::LiveCodeBench => false,
                _ => statement::allows_any_case(statement),
            };
        let (comparison, tolerance, seconds) = match self {
            Self::Apps => (Comparison::Numbers, CONTEST_TOLERANCE, Some(4.0)),
            Self::CodeContests => (Comparison::Numbers, CONTEST_TOLERANCE, None),
            Self::LiveCodeBench => (Comparison::Lines, 0.0, Some(6.0)),
            Self::DeepCoder => (Comparison::Numbers, CONTEST_TOLERANCE, Some(12.0)),
            Self::Unknown => return,
        };
        spec.comparison = prints.then_some(comparison);
        spec.float_tolerance = Some(tolerance);
        spec.seconds = spec.seconds.into_iter().chain(seconds).reduce(f64::max);
        match self {
            Self::Apps | Self::DeepCoder => spec.preamble = Some(APPS_PREAMBLE.into()),
            Self::LiveCodeBench => {
                spec.preamble = Some(livecodebench_preamble());
                spec.memory_mib = Some(AMPLE_MEMORY_MIB);
            }
            _ => {}
        }
    }
}

fn livecodebench_preamble() -> String {
    let modules = || LIVECODEBENCH_MODULES.split_whitespace();
    let starred = modules().chain(["builtins", "typing"]);
    let names = String::from_iter(starred.map(|module| format!("from {module} import *\n")));
    let modules = Vec::from_iter(modules()).join(", ");
    format!("{names}import {modules}\nsys.setrecursionlimit(50000)\n")
}

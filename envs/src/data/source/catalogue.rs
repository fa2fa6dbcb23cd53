//! The short names of the common datasets, and LiveCodeBench's releases.

use std::ops::RangeInclusive;

use anyhow::Result;
use rlcore::ensure_input;

const LIVECODEBENCH: &str = "livecodebench/code_generation_lite";

/// A short name, its id on the Hub, and the config or version to take unless another is named.
const SETS: [(&str, &str, &str); 17] = [
    ("apps", "codeparrot/apps", ""),
    ("bigcodebench", "bigcode/bigcodebench", "v0.1.4"),
    ("bigcodebench-hard", "bigcode/bigcodebench-hard", "v0.1.4"),
    ("code_contests", "deepmind/code_contests", ""),
    ("codeforces", "open-r1/codeforces", ""),
    ("deepcoder", "agentica-org/DeepCoder-Preview-Dataset", ""),
    ("gsm8k", "openai/gsm8k", "main"),
    ("humaneval", "openai/openai_humaneval", ""),
    ("humaneval+", "evalplus/humanevalplus", ""),
    ("kodcode", "KodCode/KodCode-V1", ""),
    ("leetcode", "newfacade/LeetCodeDataset", ""),
    ("livecodebench", LIVECODEBENCH, ""),
    ("math-500", "HuggingFaceH4/MATH-500", ""),
    ("mbpp", "google-research-datasets/mbpp", "full"),
    ("mbpp+", "evalplus/mbppplus", ""),
    ("opencodeinstruct", "nvidia/OpenCodeInstruct", ""),
    ("taco", "BAAI/TACO", ""),
];

/// The id that a short name stands for, and the part that it prefers.
pub(super) fn find(name: &str) -> Option<(&'static str, &'static str)> {
    let found = SETS.into_iter().find(|(short, ..)| short.eq_ignore_ascii_case(name));
    found.map(|(_, id, part)| (id, part))
}

pub(super) fn names() -> [&'static str; SETS.len()] {
    SETS.map(|(name, ..)| name)
}

/// Narrows LiveCodeBench's `files` to a release among `choices`, and takes that choice out. Each
/// release added one file: `test.jsonl`, then `test2.jsonl`, and so on.
pub(super) fn choose_release(
    id: &str,
    files: &mut Vec<String>,
    choices: &mut Vec<String>,
) -> Result<()> {
    let found = choices.iter().enumerate().find_map(|(at, choice)| Some((at, versions(choice)?)));
    let Some((at, versions)) = found.filter(|_| id.eq_ignore_ascii_case(LIVECODEBENCH)) else {
        return Ok(());
    };
    let choice = choices.remove(at);
    let version = |file: &String| match file.strip_prefix("test")?.strip_suffix(".jsonl")? {
        "" => Some(1),
        number => number.parse::<u32>().ok(),
    };
    let latest = files.iter().filter_map(version).max().unwrap_or(0);
    let last = if *versions.end() == u32::MAX { latest } else { *versions.end() };
    ensure_input!(
        (1..=last).contains(versions.start()) && last <= latest,
        "{id} has no release `{choice}`. Choose release_v1 to release_v{latest}, or the problems \
         that some of them added, as in v{latest} or v1_v{latest}"
    );
    files.retain(|file| version(file).is_some_and(|number| versions.contains(&number)));
    Ok(())
}

/// `release_v3` is the first three, `v3` the third alone, and `v2_v3` those two.
fn versions(choice: &str) -> Option<RangeInclusive<u32>> {
    let number = |part: &str| part.strip_prefix('v')?.parse::<u32>().ok();
    let lower = choice.to_lowercase();
    match lower.split_once('_').unwrap_or((&lower, &lower)) {
        ("release", "latest") => Some(1..=u32::MAX),
        ("release", last) => Some(1..=number(last)?),
        (first, last) => Some(number(first)?..=number(last)?),
    }
}

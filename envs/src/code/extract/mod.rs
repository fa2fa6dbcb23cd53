//! Code extraction: which block of a completion is graded.

pub(crate) mod completion;
mod helpers;
mod names;
mod outline;

use std::collections::HashSet;

pub(crate) use self::completion::ExtractedCode;
use self::names::defined_by;
use crate::data::text::{Block, fences, identifiers};

/// How many of a reply's last blocks may complete each other. It bounds the work.
const JOINED_BLOCKS: usize = 16;

#[rustfmt::skip]
const READS: [&str; 14] = [
    "input", "stdin", "Stdin", "cin", "scanf", "getline", "Scan", "Scanln", "Scanf", "ReadLine",
    "ReadToEnd", "readline", "readFileSync", "open",
];
#[rustfmt::skip]
const PRINTS: [&str; 13] = [
    "print", "stdout", "Stdout", "cout", "printf", "puts", "println", "Println", "Printf", "Print",
    "WriteLine", "Write", "log",
];

/// The block to grade, with what it needs from the others. `language` names that of a tag, which
/// may be empty, if it is one that can run.
///
/// Defining one of `tested_names` counts most, since example calls often follow in a block of
/// their own. With no such names the task wants a program, and reading and printing count instead.
/// Then a tag counts, since untagged blocks often show output. Then the last block wins, since
/// earlier ones are drafts.
pub(crate) fn best_block<'a, 'l>(
    completion: &'a str,
    language: impl Fn(&str) -> Option<&'l str>,
    tested_names: &HashSet<&str>,
) -> Option<Block<'a>> {
    let mut blocks = fences::blocks(completion);
    blocks.retain(|block| !block.is_blank() && language(block.tag).is_some());
    let first_joined = blocks.len().saturating_sub(JOINED_BLOCKS);
    let outline = |block: &Block<'a>| {
        outline::statements(&block.at_margin(), language(block.tag).unwrap_or_default())
    };
    let completed = |index: usize| {
        let own = blocks.get(index).filter(|_| blocks.len() > 1)?;
        let is_kin = |other: &&Block| {
            other.tag.is_empty() || own.tag.is_empty() || language(other.tag) == language(own.tag)
        };
        let before = Vec::from_iter(blocks.get(first_joined..index)?.iter().filter(is_kin));
        let after = blocks[index + 1..].iter().filter(is_kin);
        let outlines =
            Vec::from_iter(before.iter().copied().chain([own]).chain(after).map(outline));
        let lines = helpers::completed(&outlines, before.len(), tested_names);
        (lines.len() > own.at_margin().len()).then_some(lines)
    };
    let plain_names = plain_names(tested_names);
    let rank = |index: &usize| {
        let block = &blocks[*index];
        let fit = if tested_names.is_empty() {
            program_signs(completed(*index).as_deref().unwrap_or(&block.lines))
        } else {
            usize::from(defines_any(block, &plain_names))
        };
        (fit, !block.tag.is_empty() || block.opened_by_prompt)
    };
    let best = (0..blocks.len()).max_by_key(rank)?;
    // A function's body, which goes on from a starter, is no place for other definitions.
    let is_whole = tested_names.is_empty() || defines_any(&blocks[best], &plain_names);
    let lines = completed(best).filter(|_| is_whole);
    let block = blocks.swap_remove(best);
    Some(Block { lines: lines.unwrap_or(block.lines), ..block })
}

pub(crate) fn defines(block: &Block, names: &HashSet<&str>) -> bool {
    defines_any(block, &plain_names(names))
}

/// The names in assertions that they do not define themselves, as they do their test functions.
pub(crate) fn names_in_tests(asserts: &str) -> HashSet<&str> {
    let own = HashSet::<_>::from_iter(asserts.lines().filter_map(defined_by));
    identifiers(asserts).filter(|word| !own.contains(word)).collect()
}

fn defines_any(block: &Block, plain_names: &HashSet<String>) -> bool {
    let mut defined = block.lines.iter().filter_map(|line| defined_by(line));
    defined.any(|name| plain_names.contains(&plain(name)))
}

fn plain_names(names: &HashSet<&str>) -> HashSet<String> {
    // Examples have a `main`, and so may the tests.
    names.iter().map(|name| plain(name)).filter(|name| name != "main").collect()
}

/// A name may be in another language's style, as `AddTwo` for `add_two`.
fn plain(name: &str) -> String {
    name.replace('_', "").to_lowercase()
}

/// How many of reading and printing `lines` do.
fn program_signs(lines: &[&str]) -> usize {
    let has_any = |signs: &&[&str]| {
        lines.iter().flat_map(|line| identifiers(line)).any(|word| signs.contains(&word))
    };
    [&READS[..], &PRINTS].into_iter().filter(has_any).count()
}

#[cfg(test)]
mod tests;

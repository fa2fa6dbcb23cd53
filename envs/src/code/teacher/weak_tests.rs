//! Tests that can be passed without solving the problem.

use anyhow::{Result, ensure};
use rlcore::Case;
use rlcore::compare::same_tokens;

use super::stats::Reason;

/// Refuses hidden cases that a constant, an echo or the statement would get a completion through.
pub(super) fn check(
    statement: &str,
    shown: &[Case],
    hidden: &[Case],
    tolerance: f64,
) -> Result<()> {
    let statement = words(statement);
    let is_revealed = |case: &Case| reveals(&statement, &case.input, &case.output);
    ensure!(!hidden.iter().all(is_revealed), Reason::CasesInStatement.because(""));
    // A completion may look the examples up, and cheat on the rest.
    let is_unseen = |case: &&Case| shown.iter().all(|shown| !same_input(&shown.input, &case.input));
    let unseen = Vec::from_iter(hidden.iter().filter(is_unseen));
    let passes = |program: &dyn Fn(&str) -> String| {
        unseen
            .iter()
            .all(|case| same_tokens(&case.output, program(&case.input).as_bytes(), tolerance))
    };
    if let Some(case) = unseen.iter().find(|case| passes(&|_| case.output.clone())) {
        return Err(Reason::Constant.because(&case.output).into());
    }
    let echoes: [fn(&str) -> Option<&str>; 4] = [
        |input| Some(input),
        |input| input.lines().next(),
        |input| input.trim_end().lines().last(),
        |input| Some(input.split_once('\n')?.1),
    ];
    let is_echo = echoes.iter().any(|echo| passes(&|input| echo(input).unwrap_or_default().into()));
    ensure!(!is_echo, Reason::Echo.because(""));
    Ok(())
}

/// Whether these words of a statement give a case away.
pub(super) fn reveals(statement: &[&str], input: &str, output: &str) -> bool {
    [input, output].iter().all(|text| contains_words(statement, &words(text)))
}

pub(super) fn same_input(a: &str, b: &str) -> bool {
    a.trim_end() == b.trim_end()
}

/// Without the marks that prose puts around a value.
pub(super) fn words(text: &str) -> Vec<&str> {
    let is_mark = |c: char| c.is_whitespace() || "`\"',;:()[]".contains(c);
    let words = text.split(is_mark).flat_map(|word| word.split("\\n"));
    words.map(|word| word.trim_end_matches('.')).filter(|word| !word.is_empty()).collect()
}

/// Whether `part` stands in `whole`, in one piece.
pub(super) fn contains_words(whole: &[&str], part: &[&str]) -> bool {
    !part.is_empty() && whole.windows(part.len()).any(|window| window == part)
}

//! Parsing `.env`, with errors that give the line and never quote a secret.
//!
//! Other programs keep their variables there too, in a syntax of their own. So only the entries that
//! are asked for are parsed.

use std::cell::Cell;
use std::collections::HashSet;
use std::io;

use anyhow::Result;
use regex::Regex;

use crate::bad_input;

/// `A=$A$A` doubles a value with each line. Together these bound what one entry can grow to.
const MAX_VALUE_KIB: usize = 64;
const MAX_SUBSTITUTIONS: usize = 1000;
/// A name and its value, which spans lines only within quotes. Or else any line.
const ENTRY: &str = r#"(?mx)
    ^ [\ \t]* (?: export [\ \t]+ )? (?<name> [[:word:].]* )
    (?: [\ \t]* = [\ \t]* (?: '[^']*' | "(?: [^"\\] | \\(?s:.) )*" ) [\ \t]* (?: \#.* )? | .* ) $"#;

/// The variables whose names are `wanted`, in the file's order.
pub(super) fn parse(text: &str, wanted: &dyn Fn(&str) -> bool) -> Result<Vec<(String, String)>> {
    let text = &needed_entries(text, wanted)?;
    let line_at = |offset: usize| text[..offset].split('\n').count();
    if let Some((offset, _)) = text.match_indices('$').nth(MAX_SUBSTITUTIONS) {
        let line = line_at(offset);
        return Err(bad_input!(
            ".env, line {line}: the file has more than the limit of {MAX_SUBSTITUTIONS} `$` signs. Write the values out"
        ));
    }
    let mut variables = Vec::new();
    let mut parsed = 0;
    let rest = Cell::new(text.as_bytes());
    for entry in dotenvy::from_read_iter(LineByLine(&rest)) {
        // The parser's error has no line number, and quotes what may be a secret.
        let fix = match entry {
            Ok((_, value)) if value.len() > MAX_VALUE_KIB << 10 => {
                format!("the value is longer than the limit of {MAX_VALUE_KIB} KiB. Shorten it")
            }
            Ok(variable) => {
                variables.push(variable);
                parsed = text.len() - rest.get().len();
                continue;
            }
            Err(_) => {
                "write KEY=VALUE, with single quotes around a value that has spaces or a $".into()
            }
        };
        let is_blank = |line: &&str| line.trim().is_empty() || line.trim_start().starts_with('#');
        let line = line_at(parsed) + text[parsed..].lines().take_while(is_blank).count();
        return Err(bad_input!(".env, line {line}: {fix}"));
    }
    variables.retain(|(name, _)| wanted(name));
    Ok(variables)
}

/// `text` with only the `wanted` entries and those that they refer to. Each stays on its line.
fn needed_entries(text: &str, wanted: &dyn Fn(&str) -> bool) -> Result<String> {
    let reference = Regex::new(r"\$\{?([[:word:]]+)")?;
    let text = &text.replace("\r\n", "\n");
    let entries = Vec::from_iter(Regex::new(ENTRY)?.captures_iter(text).map(|it| it.extract()));
    let mut referred = HashSet::new();
    let mut kept = Vec::new();
    for (entry, [name]) in entries.into_iter().rev() {
        if wanted(name) || referred.contains(name) {
            referred.extend(reference.captures_iter(entry).map(|it| it.extract::<1>().1[0]));
            kept.push(format!("{entry}\n"));
        } else {
            kept.push("\n".repeat(entry.split('\n').count()));
        }
    }
    Ok(kept.into_iter().rev().collect())
}

/// Gives a parser no more than the line that it asks for, so what is left shows how far it is.
struct LineByLine<'a>(&'a Cell<&'a [u8]>);

impl io::Read for LineByLine<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let rest = self.0.get();
        let count =
            rest.split_inclusive(|byte| *byte == b'\n').next().unwrap_or(rest).read(buffer)?;
        self.0.set(&rest[count..]);
        Ok(count)
    }
}

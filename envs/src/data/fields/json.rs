//! The limits on the size and depth of JSON, checked without parsing it.

use anyhow::{Result, bail, ensure};

/// The largest row, once it is decompressed. Contest problems carry their tests with them.
pub(crate) const MAX_TASK_MIB: usize = 256;
/// How deep lists and objects may nest in one value. Readers downstream recurse.
pub(crate) const MAX_DEPTH: usize = 100;
/// How many items a value may have where each is parsed. One takes up to 100 times its text.
pub(crate) const MAX_ITEMS: usize = 1 << 20;
/// How deep readers parse a value. What lies deeper, such as a call's arguments, stays text.
pub(crate) const PARSED_LEVELS: usize = 2;

/// A position in JSON text.
#[derive(Default)]
pub(crate) struct Scanner {
    depth: usize,
    pub in_string: bool,
    escaped: bool,
    /// The items that it has passed in the outermost `counted_levels`.
    items: usize,
    counted_levels: usize,
}

pub(crate) fn check_size(row_bytes: usize) -> Result<()> {
    ensure!(
        row_bytes <= MAX_TASK_MIB << 20,
        "the row is larger than the limit of {MAX_TASK_MIB} MiB. Remove it, or some of its tests"
    );
    Ok(())
}

/// How many items the lists and objects in the outermost `levels` of `json` have. An empty one
/// counts as one.
pub(crate) fn count_items(json: &str, levels: usize) -> usize {
    if !json.trim_start().starts_with(['[', '{']) {
        return 0;
    }
    let mut scanner = Scanner { counted_levels: levels, ..Scanner::default() };
    scanner.close(json.as_bytes(), usize::MAX).map_or(usize::MAX, |_| scanner.items)
}

/// Refuses a value with too many items in its outermost `levels`. The error has no subject.
pub(crate) fn check_width(json: &str, levels: usize) -> Result<()> {
    ensure!(
        json.len() <= MAX_ITEMS || count_items(json, levels) <= MAX_ITEMS,
        "has more than the limit of {MAX_ITEMS} items. Remove some"
    );
    Ok(())
}

/// Refuses a value that is too deep once it stands inside `levels` others. The error has no subject.
pub(crate) fn check_depth(json: &str, levels: usize) -> Result<()> {
    Scanner::default().close(json.as_bytes(), MAX_DEPTH - levels).map(drop)
}

/// Valid JSON without its line breaks and indentation, neither of which can be in a string.
pub(crate) fn one_line(json: String) -> String {
    if json.contains('\n') || json.contains('\r') {
        json.split(['\n', '\r']).map(str::trim_ascii).collect()
    } else {
        json
    }
}

impl Scanner {
    /// Goes on through `bytes`, and returns how many it took to close the outermost bracket.
    pub(crate) fn close(&mut self, bytes: &[u8], max_depth: usize) -> Result<Option<usize>> {
        let mut at = 0;
        let end = bytes.len();
        while at < end {
            match bytes[at] {
                _ if self.escaped => self.escaped = false,
                b'\\' => self.escaped = self.in_string,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'[' | b'{' if self.depth == max_depth => {
                    bail!("nests deeper than the limit of {MAX_DEPTH} levels. Flatten it")
                }
                b'[' | b'{' => {
                    self.depth += 1;
                    self.items += usize::from(self.depth <= self.counted_levels);
                }
                b',' => self.items += usize::from(self.depth <= self.counted_levels),
                b']' | b'}' if self.depth <= 1 => return Ok(Some(at + 1)),
                b']' | b'}' => self.depth -= 1,
                _ => {}
            }
            at += 1;
        }
        Ok(None)
    }
}

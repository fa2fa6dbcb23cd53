//! Cutting a stream of JSON into rows: one object a line, an array of them, or indented ones.
//!
//! A parser would read a row to its end before it could say how large or deep it is. This finds
//! only where each row ends, and gives up at the limits.

use std::borrow::Cow;
use std::io::BufRead;

use anyhow::{Result, anyhow, bail, ensure};

use super::rows::{Place, check_gap, unreadable, utf8};
use crate::data::fields::{Fields, MAX_DEPTH, Scanner, check_size, check_width};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The rows of UTF-8 text whose lines end in `\n`.
pub(crate) struct Rows<R> {
    text: R,
    line: u64,
    /// Inside an array, the rows that it has had.
    items: Option<u64>,
}

impl<R: BufRead> Rows<R> {
    pub(crate) fn new(text: R) -> Self {
        Self { text, line: 1, items: None }
    }

    /// Moves to the next row's brace, and returns whether there is one.
    fn find_row(&mut self) -> Result<bool> {
        let mut skipped = 0;
        loop {
            let buffer = self.text.fill_buf().map_err(unreadable)?;
            if buffer.is_empty() {
                break;
            }
            for (at, byte) in buffer.iter().enumerate() {
                match (byte, self.items) {
                    (b'{', _) => {
                        self.text.consume(at);
                        return Ok(true);
                    }
                    (b'\n', _) => self.line += 1,
                    (b'[', None) => self.items = Some(0),
                    (b']', Some(_)) => self.items = None,
                    (b' ' | b'\t' | b',', _) => {}
                    // Files joined with `cat` carry a mark at each seam.
                    _ if BYTE_ORDER_MARK.contains(byte) => {}
                    _ => bail!("not a JSON object. Write one whole object on each line"),
                }
            }
            let length = buffer.len();
            self.text.consume(length);
            skipped += length;
            check_gap(skipped)?;
        }
        ensure!(self.items.is_none(), "the array never closes. The file may be cut short");
        Ok(false)
    }

    /// Takes bytes up to the row's closing brace, or to where a broken row plainly ends.
    fn take_row(&mut self) -> Result<Vec<u8>> {
        let (mut row, mut scanner) = (Vec::new(), Scanner::default());
        loop {
            let buffer = self.text.fill_buf().map_err(unreadable)?;
            // A brace in the first column starts the next row, unless rows are set out over lines.
            let is_next_row =
                row.ends_with(b"\n") && buffer.starts_with(b"{") && !row.starts_with(b"{\n");
            if buffer.is_empty() || (is_next_row && self.items.is_none()) {
                return Ok(row);
            }
            let line = memchr::memchr(b'\n', buffer).map_or(buffer, |end| &buffer[..=end]);
            let end =
                scanner.close(line, MAX_DEPTH + 1).map_err(|error| anyhow!("the row {error}"))?;
            let taken = end.unwrap_or(line.len());
            check_size(row.len() + taken)?;
            row.extend_from_slice(&line[..taken]);
            self.text.consume(taken);
            let ends_line = row.ends_with(b"\n");
            self.line += u64::from(ends_line);
            if end.is_some() || (ends_line && scanner.in_string) {
                return Ok(row);
            }
        }
    }

    fn place(&self) -> Place {
        match self.items {
            Some(before) => Place::Item { row: before + 1, line: self.line },
            None => Place::Line(self.line),
        }
    }
}

impl<R: BufRead> Iterator for Rows<R> {
    type Item = (Place, Result<Fields>);

    fn next(&mut self) -> Option<Self::Item> {
        match self.find_row() {
            Ok(true) => {}
            Ok(false) => return None,
            Err(error) => return Some((self.place(), Err(error))),
        }
        let place = self.place();
        let line = self.line;
        self.items = self.items.map(|count| count + 1);
        Some((place, self.take_row().and_then(|row| parse(&row, line))))
    }
}

/// Python writes `Infinity`, which JSON lacks. A number too large for a float reads as the same.
fn with_infinities(row: &str) -> Cow<'_, str> {
    let mut parts = row.split("Infinity");
    let first = parts.next().unwrap_or_default();
    if first.len() == row.len() {
        return row.into();
    }
    let mut scanner = Scanner::default();
    let mut text = String::from(first);
    let mut last = first;
    for part in parts {
        // It has been seen to nest within the limit.
        let _ = scanner.close(last.as_bytes(), usize::MAX);
        text += if scanner.in_string { "Infinity" } else { "1.0e+999" };
        text += part;
        last = part;
    }
    text.into()
}

fn parse(row: &[u8], first_line: u64) -> Result<Fields> {
    let text = utf8(row)?;
    check_width(text, 1).map_err(|error| anyhow!("the row {error}"))?;
    serde_json::from_str(&with_infinities(text.trim_end())).map_err(|error| {
        let (message, column) = (error.to_string(), error.column());
        let what = message.split(" at line ").next().unwrap_or_default();
        match (error.line() as u64).saturating_sub(1) {
            0 => anyhow!("not valid JSON: {what} at column {column}"),
            down => {
                anyhow!("not valid JSON: {what} at line {}, column {column}", first_line + down)
            }
        }
    })
}

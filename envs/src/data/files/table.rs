//! The rows of a CSV or TSV file, which a header names the columns of.

use std::io::{BufRead, Cursor, Read};

use anyhow::{Result, ensure};
use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use super::rows::{self, Place};
use crate::data::fields::Fields;

/// The last wins a tie.
const DELIMITERS: [u8; 4] = *b"|;\t,";
/// How far down the header may be, under a title or notes.
const SEARCHED_LINES: usize = 10;
/// Less than a JSON row's, since a cell is copied again to be read as a list.
const MAX_RECORD_MIB: usize = 32;
const MAX_COLUMNS: usize = 1 << 14;

/// Where a table starts in a file.
pub(super) struct Header {
    offset: usize,
    delimiter: u8,
    /// Whether a space follows each delimiter, as people type it.
    is_spaced: bool,
}

struct Rows {
    text: Box<dyn BufRead>,
    parser: Reader,
    is_spaced: bool,
    /// The line that the last record started on.
    line: u64,
    /// Empty until the header has been read.
    names: Vec<String>,
}

impl Header {
    /// The first line of `head` that has a column which `is_expected`. In a file that
    /// `is_named_so`, any line with several cells will do, or else the first.
    pub(super) fn find(
        head: &[u8],
        is_named_so: bool,
        is_expected: impl Fn(&str) -> bool,
    ) -> Option<Self> {
        let mut offset = 0;
        if matches!(head.trim_ascii_start().first(), None | Some(b'{' | b'[')) {
            return None;
        }
        let mut lines = Vec::new();
        for line in head.split_inclusive(|byte| *byte == b'\n').take(SEARCHED_LINES) {
            let count = |delimiter: &u8| line.iter().filter(|byte| *byte == delimiter).count();
            let delimiter = DELIMITERS.into_iter().max_by_key(count)?;
            let text = String::from_utf8_lossy(line);
            let cells = text.split(char::from(delimiter)).map(|cell| cell.trim().trim_matches('"'));
            let cells = Vec::from_iter(cells.filter(|cell| !cell.is_empty()));
            let is_header = cells.iter().any(|cell| is_expected(cell));
            let has_several = cells.len() > 1;
            let is_spaced = text.split(char::from(delimiter)).skip(1).all(|it| it.starts_with(' '));
            if is_header || is_named_so && !cells.is_empty() {
                lines.push(((!is_header, !has_several), Self { offset, delimiter, is_spaced }));
            }
            offset += line.len();
        }
        lines.into_iter().min_by_key(|(doubts, _)| *doubts).map(|(_, header)| header)
    }

    /// The rows under this header, of a file that is `head` and then `rest`.
    pub(super) fn rows(self, mut head: Vec<u8>, rest: impl BufRead + 'static) -> rows::Rows {
        let lines_above = head.drain(..self.offset).filter(|byte| *byte == b'\n').count();
        let mut parser = ReaderBuilder::new().delimiter(self.delimiter).build();
        parser.set_line(1 + lines_above as u64);
        // With a line's end after the last record, only an open quote reaches the file's end.
        let text = Box::new(Cursor::new(head).chain(rest).chain(&b"\n"[..]));
        let mut rows = Rows { text, parser, is_spaced: self.is_spaced, line: 1, names: Vec::new() };
        Box::new(std::iter::from_fn(move || {
            let row = rows.row().transpose()?;
            Some((Place::Line(rows.line), row))
        }))
    }
}

impl Rows {
    fn row(&mut self) -> Result<Option<Fields>> {
        let mut skipped = 0;
        while let Some(cells) = self.record()? {
            let is_blank = |cell: &String| cell.trim().is_empty();
            if self.names.is_empty() {
                self.names = cells;
                continue;
            }
            // Files joined with `cat` repeat their header.
            if cells.iter().all(is_blank) || cells == self.names {
                skipped += cells.iter().map(|cell| cell.len() + 1).sum::<usize>();
                rows::check_gap(skipped)?;
                continue;
            }
            let columns =
                self.names.iter().rposition(|name| !is_blank(name)).map_or(0, |at| at + 1);
            ensure!(
                cells.get(columns..).is_some_and(|further| further.iter().all(is_blank)),
                "the row has {} cells, and the header {columns}. Put a cell that holds a separator \
                 or a line break in double quotes",
                cells.len()
            );
            // pandas writes its index under no name.
            let named = self.names.iter().zip(&cells).filter(|(name, _)| !is_blank(name));
            return Fields::of_cells(named.map(|(name, cell)| (name.trim(), cell.as_str())))
                .map(Some);
        }
        Ok(None)
    }

    fn record(&mut self) -> Result<Option<Vec<String>>> {
        let (mut cells, mut cell) = (Vec::new(), Vec::new());
        let (mut size, mut blank_lines) = (0, 0);
        let mut output = [0; 512];
        loop {
            let input = self.text.fill_buf().map_err(rows::unreadable)?;
            if size == 0 {
                let blank = input.iter().take_while(|byte| **byte == b'\n').count();
                self.line = self.parser.line() + blank as u64;
                self.parser.set_line(self.line);
                if blank > 0 {
                    self.text.consume(blank);
                    blank_lines += blank;
                    rows::check_gap(blank_lines)?;
                    continue;
                }
            }
            if input.is_empty() {
                ensure!(size == 0, "a double quote is never closed. The file may be cut short");
                return Ok(None);
            }
            let (result, read, written) = self.parser.read_field(input, &mut output);
            self.text.consume(read);
            size += read;
            ensure!(
                size <= MAX_RECORD_MIB << 20,
                "the row is larger than a table's limit of {MAX_RECORD_MIB} MiB. Save it as JSON Lines"
            );
            cell.extend_from_slice(&output[..written]);
            if let ReadFieldResult::Field { record_end } = result {
                cells.push(rows::utf8(&std::mem::take(&mut cell))?.into());
                ensure!(cells.len() <= MAX_COLUMNS, "the row has more than {MAX_COLUMNS} cells");
                if record_end {
                    return Ok(Some(cells));
                }
                if self.is_spaced
                    && self.text.fill_buf().map_err(rows::unreadable)?.starts_with(b" ")
                {
                    self.text.consume(1);
                }
            }
        }
    }
}

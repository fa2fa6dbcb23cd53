//! Reading text files as people really save them.

use std::io::Read;
use std::path::Path;

use anyhow::Result;
use serde::de::DeserializeOwned;

use crate::{bad_input, ensure_input};

/// The largest text file that is read.
pub const MAX_FILE_MIB: u64 = 1024;
/// The longest line of a JSON Lines file.
pub const MAX_ROW_MIB: usize = 16;

/// The file's text, from UTF-8 or UTF-16. A byte order mark is dropped, and every kind of line
/// ending becomes `\n`.
pub fn read(path: &Path) -> Result<String> {
    let name = path.display();
    let unreadable = |error| bad_input!("cannot read {name}: {error}");
    let file = std::fs::File::open(path).map_err(unreadable)?;
    let limit = MAX_FILE_MIB << 20;
    let mut bytes = Vec::new();
    // A pipe reports no size, so the read is bounded too.
    let stated = file.metadata().map_err(unreadable)?.len();
    if stated <= limit {
        file.take(limit + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    }
    ensure_input!(
        stated.max(bytes.len() as u64) <= limit,
        "{name} is larger than the limit of {MAX_FILE_MIB} MiB. Split it"
    );
    let text = decode(bytes).map_err(|line| {
        bad_input!("{name}, line {line}: not valid text. Save the file as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// A whole JSON file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse_json(&read(path)?).map_err(|error| bad_input!("{}: {error}", path.display()))
}

/// The rows of a JSON Lines file, each with its line number.
pub fn read_rows<T: DeserializeOwned>(path: &Path) -> Result<Vec<(usize, T)>> {
    parse_rows(&path.display().to_string(), &read(path)?)
}

/// The rows of JSON Lines text, each with its line number. Blank lines are skipped, and errors
/// call the text `name`.
pub fn parse_rows<T: DeserializeOwned>(name: &str, text: &str) -> Result<Vec<(usize, T)>> {
    let mut rows = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        // Files joined with `cat` carry a byte order mark at each seam.
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            continue;
        }
        ensure_input!(
            line.len() <= MAX_ROW_MIB << 20,
            "{name}, line {number}: the row is longer than the limit of {MAX_ROW_MIB} MiB"
        );
        ensure_input!(
            line.starts_with('{'),
            "{name}, line {number}: not a JSON object. Write one whole object on each line"
        );
        let row = parse_json(line).map_err(|error| {
            let error = error.replace(" at line 1 column ", " at column ");
            bad_input!("{name}, line {number}: {error}")
        })?;
        rows.push((number, row));
    }
    Ok(rows)
}

fn parse_json<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let mut parser = serde_json::Deserializer::from_str(text);
    let value = serde_path_to_error::deserialize(&mut parser).map_err(|error| {
        match error.inner().is_data() && error.path().iter().next().is_some() {
            true => format!("`{}`: {}", error.path(), error.inner()),
            false if error.inner().is_data() => error.inner().to_string(),
            false => format!("not valid JSON: {}", error.inner()),
        }
    })?;
    parser.end().map_err(|error| format!("not valid JSON: {error}"))?;
    Ok(value)
}

/// On failure, gives the number of the first line that is not text.
fn decode(bytes: Vec<u8>) -> Result<String, usize> {
    let unit: fn([u8; 2]) -> u16 = match bytes[..] {
        // Without a mark, the zero half of a first ASCII character gives the order.
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => u16::from_be_bytes,
        _ => {
            return String::from_utf8(bytes).map_err(|error| {
                let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
                valid.split(|&byte| byte == b'\n').count()
            });
        }
    };
    let mut text = String::new();
    let (units, odd_byte) = bytes.as_chunks();
    for decoded in char::decode_utf16(units.iter().copied().map(unit)) {
        let character = decoded.map_err(|_| text.split('\n').count())?;
        text.push(character);
    }
    if odd_byte.is_empty() { Ok(text) } else { Err(text.split('\n').count()) }
}

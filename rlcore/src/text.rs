//! Reading text files as people really save them, and quoting text in messages.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::Result;
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use serde::de::DeserializeOwned;

use crate::{bad_input, ensure_input};

/// The largest text file that is read whole.
pub const MAX_FILE_MIB: u64 = 1024;
/// The longest line that [`read_rows`] takes.
const MAX_ROW_MIB: usize = 16;

const BUFFER_BYTES: usize = 64 << 10;

/// A stream of text as UTF-8, in which every kind of line ending is `\n`.
///
/// A byte order mark selects UTF-8 or UTF-16, and is dropped. Invalid UTF-8 is passed on, so that the
/// caller, who knows the line, can refuse it.
pub struct Utf8<R>(BufReader<Newlines<DecodeReaderBytes<R, Vec<u8>>>>);

/// Turns `\r\n` and a lone `\r` into `\n`.
struct Newlines<R> {
    source: R,
    after_return: bool,
}

/// The file's text, as [`Utf8`] gives it.
pub fn read(path: &Path) -> Result<String> {
    read_at_most(path, MAX_FILE_MIB)
}

/// Reads the rest of a Python string that `quote` opened. `None` for what `repr` would not write.
#[doc(hidden)]
pub fn python_string(chars: &mut impl Iterator<Item = char>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match chars.next()? {
            c if c == quote => return Some(text),
            '\n' | '\r' | '\0' => return None,
            '\\' => match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'x' => code_point(chars, 2)?,
                'u' => code_point(chars, 4)?,
                'U' => code_point(chars, 8)?,
                c @ ('\\' | '\'' | '"') => c,
                _ => return None,
            },
            c => c,
        });
    }
}

fn code_point(chars: &mut impl Iterator<Item = char>, digits: usize) -> Option<char> {
    let number =
        (0..digits).try_fold(0, |number, _| Some(16 * number + chars.next()?.to_digit(16)?));
    char::from_u32(number?)
}

/// [`read`], with a limit of the caller's.
pub(crate) fn read_at_most(path: &Path, limit_mib: u64) -> Result<String> {
    let name = path.display();
    let unreadable = |error| bad_input!("cannot read {name}: {error}");
    let file = std::fs::File::open(path).map_err(unreadable)?;
    let limit = limit_mib << 20;
    let mut bytes = Vec::new();
    // A pipe reports no size, so the read is bounded too.
    let stated = file.metadata().map_err(unreadable)?.len();
    if stated <= limit {
        let text = Utf8::new(file).map_err(unreadable)?;
        text.take(limit + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    }
    ensure_input!(
        stated.max(bytes.len() as u64) <= limit,
        "{name} is larger than the limit of {limit_mib} MiB. Make it smaller"
    );
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|&byte| byte == b'\n').count();
        bad_input!("{name}, line {line}: not valid text. Save the file as UTF-8")
    })
}

/// Bytes that are not ours to refuse, as text without a byte order mark. Invalid UTF-8 is replaced.
pub fn decode(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').to_owned()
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
        let row = parse_json(line).or_else(|_| {
            // Parsed again at its own line, so that the position in the error is the file's.
            let in_place = "\n".repeat(number - 1) + line;
            parse_json(&in_place).map_err(|error| bad_input!("{name}, line {number}: {error}"))
        })?;
        rows.push((number, row));
    }
    Ok(rows)
}

/// The start of a text, on one line and safe for a terminal.
pub fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 200;
    let mut chars = text.trim().chars();
    let mut shown = String::new();
    for c in chars.by_ref().take(MAX_CHARS) {
        if c.is_control() { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown + if chars.next().is_some() { "..." } else { "" }
}

/// `text` as one word of a POSIX shell. It is always in single quotes: tasks hold the result, and are
/// hashed, so its spelling must not vary.
pub fn shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// The last lines of what a tool printed, without the passwords of any addresses.
pub fn tail(printed: &[u8]) -> String {
    let text = String::from_utf8_lossy(printed);
    let lines: Vec<_> = text.trim().lines().collect();
    // A progress bar is one very long line.
    let shorten = |line: &&str| format!("{:.1000}", without_passwords(line));
    Vec::from_iter(lines[lines.len().saturating_sub(12)..].iter().map(shorten)).join("\n")
}

/// `text` with `***` for the user and password of each URL.
pub fn without_passwords(text: &str) -> String {
    let mut parts = text.split("://");
    let mut masked = parts.next().unwrap_or_default().to_owned();
    for rest in parts {
        let end = rest.find(|c: char| c == '/' || c.is_whitespace()).unwrap_or(rest.len());
        // The last one, since a password may hold an `@` too.
        let (joint, start) = rest[..end].rfind('@').map_or(("://", 0), |at| ("://***", at));
        masked.extend([joint, &rest[start..]]);
    }
    masked
}

fn parse_json<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let mut parser = serde_json::Deserializer::from_str(text);
    let value = serde_path_to_error::deserialize(&mut parser).map_err(|error| {
        if !error.inner().is_data() {
            format!("not valid JSON: {}", error.inner())
        } else if error.path().iter().next().is_some() {
            format!("`{}`: {}", error.path(), error.inner())
        } else {
            error.inner().to_string()
        }
    })?;
    parser.end().map_err(|error| format!("not valid JSON: {error}"))?;
    Ok(value)
}

impl<R: Read> Utf8<R> {
    /// Fails if the source cannot be read, or has a NUL beside its first character.
    pub fn new(source: R) -> io::Result<Self> {
        let source =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        let newlines = Newlines { source, after_return: false };
        let mut text = BufReader::with_capacity(BUFFER_BYTES, newlines);
        if let [0, 1..=0x7f, ..] | [1..=0x7f, 0, ..] = text.fill_buf()? {
            let problem = "it is not valid text, or is UTF-16 with no byte order mark";
            return Err(io::Error::other(format!("{problem}. Save the file as UTF-8")));
        }
        Ok(Self(text))
    }
}

impl<R: Read> BufRead for Utf8<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.0.fill_buf()
    }

    fn consume(&mut self, count: usize) {
        self.0.consume(count);
    }
}

impl<R: Read> Read for Utf8<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl<R: Read> Read for Newlines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.source.read(buffer)?;
            if !self.after_return && !buffer[..count].contains(&b'\r') {
                return Ok(count);
            }
            let mut kept = 0;
            for at in 0..count {
                let byte = buffer[at];
                let after_return = std::mem::replace(&mut self.after_return, byte == b'\r');
                if !(after_return && byte == b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            // Returning nothing would mean the end of the stream.
            if kept > 0 || count == 0 {
                return Ok(kept);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tail_masks_the_password_of_every_address() {
        for (printed, shown) in [
            ("at https://me:secret@a/x now", "at https://***@a/x now"),
            ("https://a/x\nhttps://me:secret@b/y", "https://a/x\nhttps://***@b/y"),
            ("https://me:one@a,https://me:two@b", "https://***@a,https://***@b"),
            ("https://me:se@cret@a/x", "https://***@a/x"),
        ] {
            assert_eq!(tail(printed.as_bytes()), shown);
        }
        for harmless in ["https://a/@scope/name", "https://a\nme@b", "me@b", ""] {
            assert_eq!(tail(harmless.as_bytes()), harmless);
        }
    }
}

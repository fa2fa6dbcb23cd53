//! Text files, however they were saved.

use rlcore::text;
use serde::Deserialize;

use crate::fakes::refusal;

#[derive(Debug, PartialEq, Deserialize)]
struct Row {
    ids: Vec<u32>,
}

fn read(bytes: impl AsRef<[u8]>) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let name = file.path().to_str().unwrap();
    text::read(file.path()).map_err(|error| refusal::<()>(Err(error)).replace(name, "FILE"))
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn encodings_and_line_endings_make_no_difference() {
    let marked = "\u{feff}a\r\né\r😀\n";
    let files = [marked.into(), utf16(marked, u16::to_le_bytes), utf16(marked, u16::to_be_bytes)];
    for file in files {
        assert_eq!(read(file).unwrap(), "a\né\n😀\n");
    }
}

#[test]
fn what_is_not_text_is_refused_by_line() {
    for file in [&b"a\n\xe9"[..], b"\xef\xbb\xbfa\r\n\xe9"] {
        assert_eq!(read(file).unwrap_err(), "FILE, line 2: not valid text. Save the file as UTF-8");
    }
}

#[test]
fn utf16_without_a_byte_order_mark_is_refused() {
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        assert!(read(utf16("a = 1\n", bytes)).unwrap_err().ends_with("Save the file as UTF-8"));
    }
}

#[test]
fn a_file_past_the_limit_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len((text::MAX_FILE_MIB << 20) + 1).unwrap();
    assert!(refusal(text::read(file.path())).contains("larger than the limit of 1024 MiB"));
}

#[test]
fn rows_keep_their_line_numbers() {
    let rows = text::parse_rows("rows", "\n{\"ids\":[]}\n \n{\"ids\":[1]}").unwrap();
    assert_eq!(rows, [(2, Row { ids: vec![] }), (4, Row { ids: vec![1] })]);
    let refused = |row| refusal(text::parse_rows::<Row>("rows", &format!("\n{row}")));
    insta::assert_snapshot!(["{}", "{\"ids\":[1,-1]}", "{'ids':[]}", "[]"].map(refused).join("\n"), @r"
    rows, line 2: missing field `ids` at line 2 column 2
    rows, line 2: `ids[1]`: invalid value: integer `-1`, expected u32 at line 2 column 12
    rows, line 2: not valid JSON: key must be a string at line 2 column 2
    rows, line 2: not a JSON object. Write one whole object on each line
    ");
}

#[test]
fn a_character_or_a_line_ending_may_straddle_two_reads() {
    // Five units, so that reads of any power of two end at each place in turn.
    let saved = format!("\u{feff}{}", "a😀\r\n".repeat(100_000));
    for file in [saved.clone().into(), utf16(&saved, u16::to_be_bytes)] {
        assert!(read(file).unwrap() == "a😀\n".repeat(100_000));
    }
}

//! JSON as models write it: among prose, with raw line breaks, stray commas and bad escapes.

use std::iter::Peekable;
use std::str::CharIndices;

use rlcore::Json;

/// Prose has braces too. Past this many false starts the search ends, which keeps it linear.
const MAX_TRIES: usize = 32;
const TRIPLE: &str = "\"\"\"";

/// The outermost objects in `text`. Each number or other bare word in them becomes a string, which
/// keeps every digit.
pub(super) fn objects(mut text: &str) -> Vec<Json> {
    let (mut found, mut tries) = (Vec::new(), 0);
    while let Some(start) = text.find('{').filter(|_| tries < MAX_TRIES) {
        let parsed = repair(&text[start..])
            .and_then(|(json, len)| Some((serde_json::from_str(&json).ok()?, len)));
        let len = parsed.as_ref().map_or(1, |(_, len)| *len);
        tries += usize::from(parsed.is_none());
        found.extend(parsed.map(|(object, _)| object));
        text = &text[start + len..];
    }
    found
}

/// The value under the first of these keys that `object` has. Letter case, spaces, `_` and `-` do
/// not count, so `keys` have none.
pub(super) fn field<'a>(object: &'a Json, keys: &[&str]) -> Option<&'a Json> {
    let fields = object.as_object()?;
    let is = |found: &str, key: &str| found.replace([' ', '_', '-'], "").eq_ignore_ascii_case(key);
    let named = keys.iter().flat_map(|key| fields.iter().filter(move |(found, _)| is(found, key)));
    named.map(|(_, value)| value).find(|value| !value.is_null())
}

/// The object that `text` starts with as strict JSON, and its length in `text`.
fn repair(text: &str) -> Option<(String, usize)> {
    let (mut json, mut depth) = (String::new(), 0_usize);
    let mut chars = text.char_indices().peekable();
    while let Some((at, c)) = chars.next() {
        match c {
            '"' if text[at..].starts_with(TRIPLE) => {
                let (raw, _) = text[at + TRIPLE.len()..].split_once(TRIPLE)?;
                json += &Json::from(raw).to_string();
                while chars.next_if(|(next, _)| *next < at + raw.len() + 2 * TRIPLE.len()).is_some()
                {
                }
            }
            '"' | '\'' => repair_string(c, &mut chars, &mut json)?,
            '{' | '[' => {
                depth += 1;
                json.push(c);
            }
            '}' | ']' => {
                json.truncate(json.trim_end_matches(',').len());
                json.push(c);
                depth -= 1;
                if depth == 0 {
                    return Some((json, at + 1));
                }
            }
            ',' | ':' => json.push(c),
            '/' if text[at..].starts_with("//") => {
                while chars.next_if(|(_, c)| *c != '\n').is_some() {}
            }
            _ if c.is_whitespace() => {}
            _ => {
                let is_bare =
                    |(_, c): &(usize, char)| !c.is_whitespace() && !"\"'{}[],:".contains(*c);
                while chars.next_if(is_bare).is_some() {}
                let word = &text[at..chars.peek()?.0];
                json += &if word == "null" { word.into() } else { Json::from(word).to_string() };
            }
        }
    }
    None
}

fn repair_string(quote: char, chars: &mut Peekable<CharIndices>, json: &mut String) -> Option<()> {
    json.push('"');
    loop {
        match chars.next()?.1 {
            c if c == quote => break,
            '\\' => match chars.next_if(|(_, c)| "\"'\\/bfnrtu".contains(*c)) {
                Some((_, '\'')) => json.push('\''),
                Some((_, 'u')) if !chars.clone().take(4).all(|(_, c)| c.is_ascii_hexdigit()) => {
                    json.push_str("\\\\u")
                }
                Some((_, c)) => json.extend(['\\', c]),
                None => json.push_str("\\\\"),
            },
            '"' => json.push_str("\\\""),
            c if c < ' ' => json.push_str(&format!("\\u{:04x}", u32::from(c))),
            c => json.push(c),
        }
    }
    json.push('"');
    Some(())
}

#[cfg(test)]
mod tests {
    use rlcore::Seed;
    use serde_json::json;

    use super::*;

    #[test]
    fn broken_json_is_mended() {
        for (text, object) in [
            ("Use {braces. ```json\n{\"a\": \"}\"}\n```", json!({ "a": "}" })),
            ("{\"a\": \"x\n\ty\", }", json!({ "a": "x\n\ty" })),
            (r#"{"a": "\d \le \\ \n \u00e9"}"#, json!({ "a": "\\d \\le \\ \n é" })),
            ("{'a': 'it\\'s \"so\"', b: True} // done", json!({ "a": "it's \"so\"", "b": "True" })),
            ("{\"a\": [1.50, -2, // two\n null,],}", json!({ "a": ["1.50", "-2", null] })),
            ("[{\"a\": 18446744073709551617}]", json!({ "a": "18446744073709551617" })),
        ] {
            assert_eq!(objects(text), [object], "{text}");
        }
    }

    #[test]
    fn nonsense_is_survived_and_strict_json_is_unchanged() {
        let alphabet = Vec::from_iter("{}[]\"'\\,:/ \nua1é".chars());
        for case in 0..2000 {
            let pick =
                |index| alphabet[Seed(case).child("char", index).0 as usize % alphabet.len()];
            let text = String::from_iter((0..case % 40).map(pick));
            objects(&text);
            let object = json!({ &text: [text] });
            assert_eq!(objects(&object.to_string()), [object]);
        }
        assert!(objects(&"{".repeat(1 << 18)).is_empty());
    }
}

//! Python's way of writing lists and dicts, which pandas and some datasets put inside strings.

use rlcore::text::python_string;

/// `text` as JSON, if it is JSON already or a Python literal of plain values.
pub(crate) fn to_json(text: &str) -> Option<String> {
    let is_json = |text: &str| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    if is_json(text) {
        return Some(text.into());
    }
    let mut json = String::new();
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\'' | '"' => json += &serde_json::to_string(&python_string(&mut chars, c)?).ok()?,
            '(' => json.push('['),
            ')' | ']' | '}' => {
                // Python allows a comma after the last item.
                json.truncate(json.trim_end().trim_end_matches(',').len());
                json.push(if c == ')' { ']' } else { c });
            }
            'T' | 'F' | 'N' => {
                let rest = std::iter::from_fn(|| chars.next_if(char::is_ascii_alphabetic));
                json += match (c, String::from_iter(rest).as_str()) {
                    ('T', "rue") => "true",
                    ('F', "alse") => "false",
                    ('N', "one") => "null",
                    _ => return None,
                };
            }
            _ => json.push(c),
        }
    }
    is_json(&json).then_some(json)
}

#[cfg(test)]
mod tests {
    use super::to_json;

    #[test]
    fn what_repr_writes_becomes_json() {
        let python = r#"{'a': ["it's", 'say "\x41\u00e9\\\n"', (1,), -2e-3], 'b': [True, None, ]}"#;
        let json = r#"{"a": ["it's", "say \"Aé\\\n\"", [1], -2e-3], "b": [true, null]}"#;
        assert_eq!(to_json(python).unwrap(), json);
        for other in ["['a' 'b']", "[f(1)]", "['open", "[Nothing]", "assert f()"] {
            assert_eq!(to_json(other), None, "{other}");
        }
    }
}

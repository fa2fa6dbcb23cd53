//! Comparing returned values.
//!
//! `serde_json::Value` rounds big integers and has no NaN, so JSON is read here.

use std::collections::BTreeMap;

use rlcore::compare::close;

/// Keeps a hostile result from overflowing our stack.
const MAX_DEPTH: usize = 200;

/// A JSON value, with `NaN` and `Infinity` as Python writes them.
#[derive(Debug, PartialEq)]
pub(crate) enum Value<'a> {
    Null,
    Bool(bool),
    /// Its digits.
    Integer(&'a str),
    Float(f64),
    Text(String),
    List(Vec<Value<'a>>),
    Map(BTreeMap<String, Value<'a>>),
}

/// The text that is still to be read.
struct Reader<'a>(&'a str);

impl<'a> Value<'a> {
    /// `None` unless the text is one value, in which no key is repeated.
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let mut reader = Reader(text);
        reader.value(0).filter(|_| reader.0.trim_ascii().is_empty())
    }

    /// Whether `found` is a right result where `self` is expected.
    pub(crate) fn accepts(&self, found: &Value, tolerance: f64) -> bool {
        match (self, found) {
            (Self::Float(expected), Value::Float(found)) => close(*expected, *found, tolerance),
            (Self::Float(expected), Value::Integer(found)) => {
                let found = found.parse().ok().filter(|found: &f64| found.is_finite());
                found.is_some_and(|found| close(*expected, found, tolerance))
            }
            // A relative tolerance would let a float stand for any large integer near it.
            (Self::Integer(expected), Value::Float(found)) => {
                let whole = found.round() + 0.0;
                (found - whole).abs() <= tolerance && format!("{whole:.0}") == *expected
            }
            (Self::List(expected), Value::List(found)) => {
                expected.len() == found.len()
                    && expected.iter().zip(found).all(|(e, f)| e.accepts(f, tolerance))
            }
            (Self::Map(expected), Value::Map(found)) => {
                expected.keys().eq(found.keys())
                    && expected.values().zip(found.values()).all(|(e, f)| e.accepts(f, tolerance))
            }
            _ => self == found,
        }
    }
}

impl<'a> Reader<'a> {
    fn value(&mut self, depth: usize) -> Option<Value<'a>> {
        if depth > MAX_DEPTH {
            None
        } else if self.eat('[') {
            let mut items = Vec::new();
            self.each(']', |reader| reader.value(depth + 1).map(|item| items.push(item)))?;
            Some(Value::List(items))
        } else if self.eat('{') {
            let mut map = BTreeMap::new();
            self.each('}', |reader| {
                let key = reader.string().filter(|_| reader.eat(':'))?;
                map.insert(key, reader.value(depth + 1)?).is_none().then_some(())
            })?;
            Some(Value::Map(map))
        } else if self.0.starts_with('"') {
            self.string().map(Value::Text)
        } else {
            self.word()
        }
    }

    fn each(&mut self, end: char, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        if self.eat(end) {
            return Some(());
        }
        loop {
            item(self)?;
            if !self.eat(',') {
                return self.eat(end).then_some(());
            }
        }
    }

    fn string(&mut self) -> Option<String> {
        let mut strings = serde_json::Deserializer::from_str(self.0).into_iter();
        let string = strings.next()?.ok()?;
        self.0 = self.0.get(strings.byte_offset()..)?;
        Some(string)
    }

    fn word(&mut self) -> Option<Value<'a>> {
        let end = self.0.find(|c: char| !c.is_ascii_alphanumeric() && !"+-.".contains(c));
        let word;
        (word, self.0) = self.0.split_at(end.unwrap_or(self.0.len()));
        let digits = word.strip_prefix('-').unwrap_or(word);
        let numeric = digits.starts_with(|c: char| c.is_ascii_digit());
        match word {
            "null" => Some(Value::Null),
            "true" | "false" => Some(Value::Bool(word == "true")),
            "-0" => Some(Value::Integer("0")),
            _ if numeric && digits.bytes().all(|b| b.is_ascii_digit()) => {
                Some(Value::Integer(word))
            }
            _ if numeric || word == "NaN" || digits == "Infinity" => {
                word.parse().ok().map(Value::Float)
            }
            _ => None,
        }
    }

    /// Skips white space, and then `c` if it is next.
    fn eat(&mut self, c: char) -> bool {
        self.0 = self.0.trim_ascii_start();
        self.0.strip_prefix(c).map(|rest| self.0 = rest).is_some()
    }
}

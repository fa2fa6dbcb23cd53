//! The limit on how deep a config may nest.

use std::cell::Cell;
use std::fmt;

use anyhow::Result;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::ensure_input;

/// How deep a key may reach. Merging recurses.
pub(super) const MAX_DEPTH: usize = 32;

/// The parser bounds dotted keys and inline tables each alone, but together they reach thousands of
/// levels, and reading those would overflow the stack. Other faults are left to that reading.
pub(super) fn check_depth(name: &str, text: &str) -> Result<()> {
    let too_deep = Cell::new(false);
    let _ = Depth { level: 0, too_deep: &too_deep }.deserialize(toml::Deserializer::new(text));
    ensure_input!(
        !too_deep.get(),
        "{name:.200}: a value nests deeper than the limit of {MAX_DEPTH} levels. Flatten it"
    );
    Ok(())
}

/// Walks a value, and stops below [`MAX_DEPTH`].
#[derive(Clone, Copy)]
struct Depth<'a> {
    level: usize,
    too_deep: &'a Cell<bool>,
}

impl<'de> DeserializeSeed<'de> for Depth<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if self.level > MAX_DEPTH {
            self.too_deep.set(true);
        } else {
            // A plain value is an error to this visitor, and has no depth.
            let _ = deserializer.deserialize_any(Self { level: self.level + 1, ..self });
        }
        if self.too_deep.get() { Err(Error::custom("too deep")) } else { Ok(()) }
    }
}

impl<'de> Visitor<'de> for Depth<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a table")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<(), A::Error> {
        while table.next_key::<IgnoredAny>()?.is_some() {
            table.next_value_seed(self)?;
        }
        Ok(())
    }
}

//! The types that a function problem may have. Every language can take and return them.

use std::fmt;

use rlcore::Json;

use self::Type::{Bool, Float, Int, List, Map, Str};

/// Those of parameters, and those of results.
pub(super) const PARAMETERS: [Type; 7] =
    [Int, Float, Str, List(&Int), List(&Float), List(&Str), List(&List(&Int))];
#[rustfmt::skip]
pub(super) const RESULTS: [Type; 10] = [
    Int, Float, Bool, Str, List(&Int), List(&Float), List(&Bool), List(&Str), List(&List(&Int)), Map(&Int),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    /// Of 32 bits, so that any language's usual one holds it.
    Int,
    Float,
    Bool,
    Str,
    List(&'static Type),
    /// With strings as keys.
    Map(&'static Type),
}

impl Type {
    /// The one of `among` that a Python annotation names.
    pub fn parse(annotation: &str, among: &[Self]) -> Option<Self> {
        let plain = |text: &str| text.to_lowercase().replace(' ', "");
        among.iter().copied().find(|known| plain(&known.to_string()) == plain(annotation))
    }

    pub fn holds(self, value: &Json) -> bool {
        match (self, value) {
            (Int, _) => value.as_i64().is_some_and(|number| i32::try_from(number).is_ok()),
            (Float, _) => value.as_f64().is_some_and(|number| number.abs() < 1e15),
            (Bool, Json::Bool(_)) => true,
            // Languages count and order other characters in their own ways.
            (Str, Json::String(text)) => text.is_ascii(),
            (List(item), Json::Array(items)) => items.iter().all(|value| item.holds(value)),
            (Map(item), Json::Object(items)) => items.values().all(|value| item.holds(value)),
            _ => false,
        }
    }

    /// In words, such as "a list of integers".
    pub fn in_words(self) -> String {
        match self {
            Int => "an integer".into(),
            Float => "a real number".into(),
            Bool => "a boolean".into(),
            Str => "a string".into(),
            List(item) => format!("a list of {}", item.plural()),
            Map(item) => format!("a map from strings to {}", item.plural()),
        }
    }

    /// A regular expression for a small literal. No list or string is empty, and no lone integer is
    /// negative, since a statement seldom says what those give.
    pub fn literal_regex(self) -> String {
        match self {
            Int => "(0|[1-9][0-9]{0,3})".into(),
            List(Int) => r"\[(0|-?[1-9][0-9]{0,3})(, (0|-?[1-9][0-9]{0,3})){0,9}\]".into(),
            Float => r"-?(0|[1-9][0-9]{0,3})(\.[0-9]{1,2})?".into(),
            Bool => "(True|False)".into(),
            Str => r#""[ !#-\[\]-_a-~]{1,50}""#.into(),
            List(item) => format!(r"\[{0}(, {0}){{0,9}}\]", item.literal_regex()),
            Map(_) => r"\{\}".into(),
        }
    }

    fn plural(self) -> String {
        match self {
            List(item) => format!("lists of {}", item.plural()),
            one => format!("{}s", one.in_words().split_once(' ').unwrap_or_default().1),
        }
    }
}

/// As a Python annotation.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Int => f.write_str("int"),
            Float => f.write_str("float"),
            Bool => f.write_str("bool"),
            Str => f.write_str("str"),
            List(item) => write!(f, "list[{item}]"),
            Map(item) => write!(f, "dict[str, {item}]"),
        }
    }
}

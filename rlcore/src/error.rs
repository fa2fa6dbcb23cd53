//! The errors that callers branch on.

use std::fmt;

/// Valid names that a message lists.
const MAX_LISTED: usize = 30;

/// A fault in what the user gave us: usage, config or an input file. Commands exit with 2.
#[derive(Debug)]
pub struct BadInput(pub String);

/// The model produced NaN or infinity. Unlike a [`Fault`](crate::Fault), this ends the run.
#[derive(Debug)]
pub struct NotFinite(pub String);

/// Makes an [`anyhow::Error`] that holds a [`BadInput`], from format arguments.
#[macro_export]
macro_rules! bad_input {
    ($($message:tt)*) => {
        $crate::registry::anyhow::Error::new($crate::BadInput(format!($($message)*)))
    };
}

/// Returns a [`BadInput`] error unless the condition holds.
#[macro_export]
macro_rules! ensure_input {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::bad_input!($($message)*));
        }
    };
}

/// Says that `found` is no known `what`, with the nearest valid name where one is close.
pub fn unknown_name<S: AsRef<str>>(
    what: &str,
    found: &str,
    valid: impl IntoIterator<Item = S>,
) -> String {
    let valid: Vec<String> = valid.into_iter().map(|name| name.as_ref().into()).collect();
    let lower = found.to_lowercase();
    let nearest = valid
        .iter()
        // Two or three letters are like any long name that starts as they do.
        .filter(|name| name.len() <= 3 * lower.len() || name.starts_with(&lower))
        .map(|name| (strsim::jaro_winkler(&lower, &name.to_lowercase()), name))
        .filter(|(similarity, _)| *similarity > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let hint = nearest.map_or(String::new(), |(_, name)| format!("Did you mean `{name}`? "));
    let choices = if valid.is_empty() {
        "none".into()
    } else {
        valid[..valid.len().min(MAX_LISTED)].join(", ")
    };
    let more = if valid.len() > MAX_LISTED { ", ..." } else { "" };
    format!("unknown {what} `{found}`. {hint}Valid: {choices}{more}")
}

impl fmt::Display for BadInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for NotFinite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NaN or infinity in {}", self.0)
    }
}

impl std::error::Error for BadInput {}
impl std::error::Error for NotFinite {}

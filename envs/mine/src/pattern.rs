//! Regular expressions that are compiled on first use.

/// Declares a static [`regex::Regex`], whose source is the parts joined.
macro_rules! pattern {
    ($name:ident, $($part:literal),+) => {
        static $name: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
            regex::Regex::new(concat!($($part),+)).expect("a valid pattern")
        });
    };
}

pub(crate) use pattern;

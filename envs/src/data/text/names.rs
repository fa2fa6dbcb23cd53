//! The identifiers in code, and those of languages.

/// Whether `c` can be part of a function's name.
pub(crate) fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// A language's name as prose has it.
pub(crate) fn title(language: &str) -> String {
    match language {
        "cpp" => "C++".into(),
        "csharp" => "C#".into(),
        "javascript" => "JavaScript".into(),
        _ => language
            .chars()
            .take(1)
            .flat_map(char::to_uppercase)
            .chain(language.chars().skip(1))
            .collect(),
    }
}

/// The identifiers and numbers in `code`, in order.
pub(crate) fn identifiers(code: &str) -> impl DoubleEndedIterator<Item = &str> {
    code.split(|c| !is_name_char(c)).filter(|word| !word.is_empty())
}

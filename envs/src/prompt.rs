//! Filling in the user's templates.

/// `template` with each `{name}` replaced by its value. Only the template's own text is searched, so
/// braces in a task or in an answer stay as they are.
pub(crate) fn fill(template: &str, values: &[(&str, &str)]) -> String {
    let Some(((name, value), others)) = values.split_first() else { return template.into() };
    let blank = format!("{{{name}}}");
    Vec::from_iter(template.split(&blank).map(|part| fill(part, others))).join(value)
}

//! Whether a task's statement gives the names that its tests call, and adding those that it lacks.
//!
//! A published benchmark's statements stay as they are, so that its scores compare.

use rlcore::{Flaw, Task, Tests};

use super::names;
use crate::data::spec::CodeSpec;
use crate::data::text::is_name_char;

const UNKNOWN_NAME: &str = "its tests call a name that its prompt never gives";
/// The longest signature or call that is shown.
const MAX_SHOWN_BYTES: usize = 200;
/// A word that follows one of these is a name, however ordinary it looks.
const INTRODUCERS: [&str; 9] =
    ["called", "class", "def", "define", "function", "implement", "method", "named", "write"];

/// Adds a sentence to the statement for each name that the tests need and it does not give.
pub(crate) fn supply_names(task: &mut Task, spec: &CodeSpec) {
    let statement = statement(task);
    let missing = needed(spec).into_iter().filter(|name| !gives(&statement, name));
    let sentences = Vec::from_iter(missing.map(|name| sentence(spec, &name)));
    if !sentences.is_empty() {
        let text = task.messages.last_mut().map_or(&mut task.prompt, |last| &mut last.content);
        *text = format!("{}\n\n{}", text.trim_end(), sentences.join(" "));
    }
}

/// The statement is about the tests' only name, or their entry point. Nobody could tell what any
/// other is to do, unless the statement has its words.
pub(super) fn find_flaw(task: &Task, spec: &CodeSpec) -> Option<Flaw> {
    let needed = needed(spec);
    let statement = statement(task).to_lowercase();
    let is_subject = |name: &String| needed.len() == 1 || spec.entry_point.as_ref() == Some(name);
    let is_described = |name: &String| parts(name).iter().all(|part| statement.contains(part));
    let unknown = needed.iter().find(|name| !is_subject(name) && !is_described(name))?;
    let detail = format!("its tests call `{unknown}`, which its prompt never describes");
    Some(Flaw::new(UNKNOWN_NAME, detail))
}

fn needed(spec: &CodeSpec) -> Vec<String> {
    if spec.benchmark.is_some() { Vec::new() } else { names::needed(spec, language(spec)) }
}

fn language(spec: &CodeSpec) -> &str {
    match spec.language.as_deref() {
        None | Some("py" | "python3") => "python",
        Some("js" | "node") => "javascript",
        Some("c++") => "cpp",
        Some(language) => language,
    }
}

fn statement(task: &Task) -> String {
    let messages = task.messages.iter().map(|message| message.content.as_str());
    if task.messages.is_empty() { task.prompt.clone() } else { Vec::from_iter(messages).join("\n") }
}

/// Whether `name` stands there as a name, and not only as a word, as in "a function to add numbers".
fn gives(statement: &str, name: &str) -> bool {
    statement.match_indices(name).any(|(start, _)| {
        let before = &statement[..start];
        let after = &statement[start + name.len()..];
        let previous = before.trim_end().rsplit(|c| !is_name_char(c)).next().unwrap_or_default();
        let is_whole = !before.ends_with(is_name_char) && !after.starts_with(is_name_char);
        let is_code = parts(name).len() > 1 || after.starts_with(['(', '`', '"', '\'']);
        is_whole && (is_code || INTRODUCERS.contains(&previous.to_lowercase().as_str()))
    })
}

/// The words of a name in snake case or camel case, in lower case.
fn parts(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (previous, letter) in " ".chars().chain(name.chars()).zip(name.chars()) {
        if previous.is_lowercase() && letter.is_uppercase() {
            spaced.push('_');
        }
        spaced.extend(letter.to_lowercase());
    }
    spaced.split('_').filter(|part| !part.is_empty()).map(Into::into).collect()
}

/// It shows the solution's signature or else a call, and never what a test expects.
fn sentence(spec: &CodeSpec, name: &str) -> String {
    let language = language(spec);
    let is_short = |code: &String| code.len() <= MAX_SHOWN_BYTES && !code.contains(['\n', '`']);
    let line = spec.solution.as_deref().and_then(|code| names::definition(code, name, language));
    if let Some(signature) = line.and_then(signature).map(String::from).filter(is_short) {
        return format!("Define `{name}` as `{signature}`.");
    }
    let call = match &spec.tests {
        Tests::Asserts(tests) => names::first_call(tests, name, language),
        Tests::Calls { cases, .. } => {
            let list = cases.first().and_then(|case| case.input.trim().strip_prefix('['));
            list.and_then(|list| list.strip_suffix(']')).map(|list| format!("{name}({list})"))
        }
        _ => None,
    };
    match call.filter(is_short) {
        Some(call) => format!("Define `{name}`, which is called as in `{call}`."),
        None => format!("Define `{name}`."),
    }
}

/// A definition's first line without its last mark, if that line holds all of the head and none of
/// the body.
fn signature(line: &str) -> Option<&str> {
    let head = line.trim_end().strip_suffix([':', '{'])?;
    head.contains(')').then(|| head.trim_end())
}

//! Prompts: filling in the user's templates, and telling when the context is full.

use rlcore::{Chat, Message, Task};

/// The task's own conversation, or else its statement in `template`. `system` goes first, unless it
/// is empty or the conversation has its own.
pub(crate) fn opening(task: &Task, system: &str, template: &str, language: &str) -> Vec<Message> {
    let mut messages = task.messages.clone();
    if messages.is_empty() {
        let values = [("prompt", task.prompt.as_str()), ("language", language)];
        messages.push(Message::user(fill(template, &values)));
    }
    if !system.is_empty() && messages[0].role != "system" {
        messages.insert(0, Message::new("system", system));
    }
    messages
}

/// `template` with each `{name}` replaced by its value. Only the template's own text is searched, so
/// braces in a task or in a completion stay as they are.
pub(crate) fn fill(template: &str, values: &[(&str, &str)]) -> String {
    let Some(((name, value), others)) = values.split_first() else { return template.into() };
    let blank = format!("{{{name}}}");
    Vec::from_iter(template.split(&blank).map(|part| fill(part, others))).join(value)
}

/// Whether the last turn found no room, in the model's context or in the step's budget.
pub fn is_context_full(chat: &Chat<'_>) -> bool {
    chat.trace().turns().last().is_some_and(|turn| turn.sampled.is_empty() && turn.stop.is_cut())
}

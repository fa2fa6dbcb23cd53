//! Evaluation protocols: how a benchmark's own harness prompts a model, samples and reads
//! completions.

mod harness;
mod published;

use anyhow::Result;
use rlcore::config::Prompt;
use rlcore::{Json, Message, Task};

use crate::code::prompt::fill;
use crate::data::spec::{Harness, Question, question, shell};

/// How the readers of MBPP and of contests start what they add to a statement.
const ADDED: [&str; 3] = [
    "\n\nYour Python code must pass this test:",
    "\n\nWrite the function `",
    "\n\nRead from standard input, and write to standard output.",
];

/// What a score depends on, beside the model and the tasks.
#[non_exhaustive]
pub struct Protocol {
    /// What a result calls it.
    pub name: &'static str,
    /// Completions per task.
    pub samples: usize,
    /// Their temperature; 0 is greedy.
    pub temperature: f64,
    /// It applies when the temperature is above 0.
    pub top_p: f64,
    /// `None` if the benchmark sets no limit.
    pub max_new_tokens: Option<usize>,
    /// The system message; empty leaves it to the chat template.
    pub system: &'static str,
    /// The user's message. With `None`, tasks are asked as in training.
    pub template: Option<&'static str>,
    /// The start of the reply, which the model goes on from.
    pub reply_prefix: &'static str,
    /// Strings that end a reply.
    pub stop: &'static [&'static str],
    /// Whether the code is found and trimmed by EvalPlus's rules, and then taken as a whole program.
    pub sanitizes: bool,
}

impl Protocol {
    /// That of a benchmark's tasks, or of tasks that are from none.
    pub fn of(benchmark: Option<&str>) -> &'static Self {
        benchmark.and_then(published::find).unwrap_or(&published::DEFAULT)
    }

    /// The template in which training asks `task`, unless that brings its own conversation.
    pub fn training_template<'a>(task: &Task, prompt: &'a Prompt) -> Option<&'a str> {
        if !task.messages.is_empty() || shell::is_shell_task(task) {
            return None;
        }
        let question = question::is_question(task).then(|| Question::of(task).ok()).flatten();
        Some(question.map_or(&prompt.template, |question| question.template(task, prompt)))
    }

    /// `task`, to be asked and read as the benchmark's harness would.
    pub fn pose(&self, mut task: Task) -> Result<Task> {
        let Some(template) = self.template else { return Ok(task) };
        let message = Message::user(prompt(template, &task));
        task.messages = vec![message];
        // These prompts ask for Python, whichever languages are enabled.
        let names_python = [template, self.system].iter().any(|text| text.contains("Python"));
        if names_python && task.language().is_none() {
            task.spec["language"] = "python".into();
        }
        let Self { reply_prefix, sanitizes, .. } = *self;
        let harness =
            Harness { reply_prefix: reply_prefix.into(), sanitizes, standalone: sanitizes };
        harness.attach(&mut task)?;
        Ok(task)
    }
}

fn prompt(template: &str, task: &Task) -> String {
    let spec = &task.spec;
    let text = |value: &'_ Json| value.as_str().map(str::to_owned).filter(|t| !t.trim().is_empty());
    // HumanEval's own prompt is its starter, which only a template with a fence for it can show.
    let code = text(&spec["starter"]).filter(|_| template.contains("```\n{prompt}"));
    let (statement, starter) = own_words(&task.prompt);
    let verbatim = text(&spec["extra"]["benchmark_prompt"]).or(code);
    let [format, starter] = match starter {
        Some(starter) => [published::WITH_STARTER, starter],
        None => published::WITHOUT_STARTER,
    };
    let tests = spec["tests"]["asserts"].as_str().filter(|_| template.contains("{tests}"));
    let asserts = tests.into_iter().flat_map(str::lines).filter(|line| line.starts_with("assert"));
    let values = [
        ("prompt", verbatim.as_deref().unwrap_or(statement).trim()),
        ("format", format),
        ("starter", starter),
        ("tests", &Vec::from_iter(asserts).join("\n")),
    ];
    fill(template, &values)
}

/// A dataset's statement without what its reader added, and the starter code in that.
fn own_words(prompt: &str) -> (&str, Option<&str>) {
    let start = ADDED.iter().filter_map(|words| prompt.rfind(words)).max().unwrap_or(prompt.len());
    let (statement, added) = prompt.split_at(start);
    let fenced = added.split_once("```python\n").and_then(|(_, rest)| rest.rsplit_once("\n```"));
    (statement, fenced.map(|(code, _)| code))
}

//! A model works out a recipe, by trying commands in the sandbox.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use anyhow::Result;
use envs::AuthoringWorkspace;
use rlcore::text::without_passwords;
use serde::Deserialize;
use temper_model_servers::{Question, Teacher};

use super::Found;
use crate::context::RunContext;
use crate::recipe::Recipe;
use crate::task::Draft;

const SECONDS: f64 = 1800.0;
const COMMAND_SECONDS: f64 = 600.0;
const SHOWN_CHARS: usize = 1500;
/// Older turns are left out, to suit a small context.
const SHOWN_TURNS: usize = 6;

const PROMPT: &str = r#"Work out how to run the tests of the repository in /workspace. Reply with one JSON object, and nothing else:

{"action": "run", "command": "..."} runs a shell command there, with the network, and shows you its output.
{"action": "save", "install": "...", "prepare": "...", "env": {"NAME": "value"}, "test_command": "..."} hands in a set-up, which is checked from scratch. A key that you leave out stays as it is below.
{"action": "give_up"} ends the search.

`install` is a shell script that runs once, with the network and without root's rights. Only what it puts in the folder $DEPS is kept, and that must not be a copy of the repository's code. `prepare` runs in each fresh copy of the repository, with no network, and may write there and in $CACHE. Values in `env` may use $DEPS, $CACHE and $PATH. `test_command` must print each test's result by name, or write JUnit XML to $TEST_REPORT. Some tests must pass, though not all."#;

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
enum Action {
    Run {
        command: String,
    },
    Save {
        install: Option<String>,
        prepare: Option<String>,
        #[serde(default)]
        env: BTreeMap<String, String>,
        test_command: Option<String>,
    },
    GiveUp,
}

/// Starts from a recipe that failed for this `reason`. A failure is words that follow "The model".
pub(super) async fn search(
    cx: &RunContext<'_>,
    model: &Teacher,
    draft: &mut Draft,
    start: Recipe,
    reason: &str,
) -> Result<Found> {
    let top = draft.tree.iter().filter_map(|file| file.path.split('/').next());
    let top = Vec::from_iter(BTreeSet::from_iter(top).into_iter().take(100)).join(" ");
    let tried =
        serde_json::json!({ "install": start.install, "prepare": start.prepare, "env": start.env });
    let opening =
        format!("{PROMPT}\n\nFiles: {top}\n\nThis was tried: {tried}\nIt failed: {reason}");
    draft.set_recipe(cx, Recipe { env: start.env.clone(), ..Recipe::bare(start.language) })?;
    let bench = AuthoringWorkspace::open(cx.config, &cx.toolchains, draft.folder(), true).await?;
    let mut turns = Vec::<String>::new();
    let began = Instant::now();
    let found = loop {
        let left = SECONDS - began.elapsed().as_secs_f64();
        if turns.len() >= cx.options.agent_turns || left <= 0.0 {
            break Err(format!("found none in {} turns and {:.0} s", turns.len(), SECONDS - left));
        }
        let shown = turns[turns.len().saturating_sub(SHOWN_TURNS)..].concat();
        let text = format!(
            "{opening}{shown}\n\nYou have {} replies left.",
            cx.options.agent_turns - turns.len()
        );
        let reply = match model.ask(&Question::new(&text)).await? {
            Ok(reply) => reply.text,
            Err(refusal) => break Err(format!("was refused by its server: {}", refusal.message)),
        };
        let result = match parse_action(&reply) {
            Err(error) => format!("That is no action: {error}"),
            Ok(Action::GiveUp) => break Err("gave up".into()),
            Ok(Action::Run { command }) if command.contains('\0') || command.len() > 100_000 => {
                "The command is too long, or holds a NUL.".into()
            }
            Ok(Action::Run { command }) => {
                let (outcome, failure) = bench.run(&command, left.min(COMMAND_SECONDS)).await?;
                let printed = outcome.stdout;
                let ending = failure.unwrap_or_else(|| "succeeded".into());
                let printed = without_passwords(&String::from_utf8_lossy(&printed));
                let printed = Vec::from_iter(printed.lines()).join("\n");
                format!("It {ending}, and printed:\n{}", truncate_middle(&printed))
            }
            Ok(Action::Save { install, prepare, env, test_command }) => {
                let mut recipe = start.clone();
                recipe.install = install.unwrap_or(recipe.install);
                recipe.prepare = prepare.unwrap_or(recipe.prepare);
                recipe.env.extend(env);
                if let Some(command) = cx.options.test_command.clone().or(test_command) {
                    recipe = recipe.with_command(&command);
                }
                match super::check(cx, draft, recipe).await? {
                    Ok(recipe) => break Ok(recipe),
                    Err(reason) => format!("From scratch it fails: {}", truncate_middle(&reason)),
                }
            }
        };
        turns.push(format!("\n\nYou: {}\n{result}", truncate_middle(&reply)));
    };
    bench.close().await?;
    Ok(found)
}

/// The first JSON object, whatever stands around it.
fn parse_action(reply: &str) -> serde_json::Result<Action> {
    let from = &reply[reply.find('{').unwrap_or(0)..];
    Action::deserialize(&mut serde_json::Deserializer::from_str(from))
}

fn truncate_middle(text: &str) -> String {
    let chars = Vec::from_iter(text.chars());
    let half = SHOWN_CHARS / 2;
    if chars.len() <= SHOWN_CHARS {
        return text.into();
    }
    let (head, tail) = (&chars[..half], &chars[chars.len() - half..]);
    format!("{}\n[...]\n{}", String::from_iter(head), String::from_iter(tail))
}

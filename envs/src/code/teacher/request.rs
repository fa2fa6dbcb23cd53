//! What a new problem is to be about.

use rlcore::{Seed, Task};

use super::settings::{Kind, PLACEHOLDERS, Settings};
use super::variations::Originals;
use super::{function, program};
use crate::code::prompt::fill;
use crate::data::curriculum::Curriculum;
use crate::data::curriculum::labels::Facet;
use crate::data::text::title;

/// Pass rates past which the teacher is told to adjust.
const TOO_HARD: f64 = 0.1;
const TOO_EASY: f64 = 0.9;

/// What one kind of problem is asked for with, unless the settings say.
pub(super) struct Defaults {
    pub prompt: &'static str,
    pub topics: &'static [&'static str],
    /// Separated by commas. Without one, a teacher soon repeats its few favourite problems.
    pub themes: &'static str,
}

/// One request for a problem.
pub(super) struct ProblemRequest {
    pub topic: String,
    pub difficulty: String,
    /// It does not yet say how to reply.
    pub instruction: String,
    /// The task that the problem is a variation of.
    pub original: Option<Task>,
    pub seed: Seed,
}

impl ProblemRequest {
    pub fn new(
        settings: &Settings,
        kind: Kind,
        (curriculum, originals): (&Curriculum, &Originals),
        seed: Seed,
    ) -> anyhow::Result<Self> {
        let defaults = if kind == Kind::Function { function::DEFAULTS } else { program::DEFAULTS };
        let topics = Vec::from_iter(defaults.topics.iter().map(ToString::to_string));
        let topics = settings.topics.as_ref().unwrap_or(&topics);
        let topic = curriculum.choose_label(Facet::Topic, topics, seed);
        let difficulty = curriculum.choose_label(Facet::Difficulty, &settings.difficulties, seed);
        let theme = pick(defaults.themes, seed.child("theme", 0));
        let cases = settings.cases.to_string();
        let language = title(&settings.language);
        let values = PLACEHOLDERS.into_iter().zip([topic, difficulty, theme, &cases, &language]);
        let prompt = settings.prompt.as_deref().unwrap_or(defaults.prompt);
        let rate =
            curriculum.pass_rate(Facet::Difficulty, difficulty).filter(|_| settings.curriculum);
        let level = match rate {
            Some(..TOO_HARD) => {
                " The student has failed nearly all such problems, so make it simpler."
            }
            Some(TOO_EASY..) => {
                " The student has solved nearly all such problems, so make it harder."
            }
            _ => "",
        };
        let original = originals.choose(settings.vary_share, seed.child("original", 0))?;
        let (topic, instruction) = match &original {
            Some(task) => (
                task.spec["extra"]["topic"].as_str().unwrap_or("variations"),
                format!(
                    "Here is a problem:\n\n{}\n\nInvent a different problem of the same kind, which \
                     is as hard.",
                    task.prompt.trim()
                ),
            ),
            None => (topic, format!("{}{level}", fill(prompt, &Vec::from_iter(values)))),
        };
        Ok(Self { topic: topic.into(), difficulty: difficulty.into(), instruction, original, seed })
    }
}

/// One item of a list that is separated by commas.
pub(super) fn pick(list: &str, seed: Seed) -> &str {
    let items = Vec::from_iter(list.split(", "));
    items[seed.0 as usize % items.len()]
}

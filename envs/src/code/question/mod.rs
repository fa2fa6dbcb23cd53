//! Tasks with no tests: judged by their final answer, or else only by a reward of the user's.

mod compare;
pub(crate) mod extract;
mod latex;
mod structure;
mod value;

use anyhow::Result;
use rlcore::config::Prompt;
use rlcore::text::excerpt;
use rlcore::{Episode, Json, Message, Rollout, Status, Task, Verdict, bad_input};

use self::extract::is_marked;
use crate::code::prompt;
use crate::data::spec::Question;

const ASK_FOR_A_BOX: &str =
    "{prompt}\n\nReason step by step, and put the final answer in \\boxed{}.";

impl Question {
    pub(crate) async fn roll_out(
        &self,
        cx: &Rollout<'_>,
        task: &Task,
        prompt: &Prompt,
    ) -> Result<Episode> {
        let mut chat = cx.chat("solver", None);
        let completion = chat.send(&self.opening(task, prompt)).await?;
        let mut trace = chat.finish();
        trace.verdict = self.judge(task, &completion.content, trace.truncated());
        Ok(Episode::new(vec![trace]))
    }

    /// The default template asks for code, and so is replaced.
    pub(crate) fn template<'a>(&self, task: &Task, prompt: &'a Prompt) -> &'a str {
        let asks_for_a_mark = task.prompt.contains("\\boxed") || task.prompt.contains("####");
        if prompt.template != Prompt::default().template {
            &prompt.template
        } else if self.answer.is_some() && !asks_for_a_mark {
            ASK_FOR_A_BOX
        } else {
            "{prompt}"
        }
    }

    pub(crate) fn opening(&self, task: &Task, prompt: &Prompt) -> Vec<Message> {
        let template = self.template(task, prompt);
        let language = self.extra.get("language").and_then(Json::as_str).unwrap_or_default();
        prompt::opening(task, &prompt.system, template, language)
    }

    /// A completion to learn from, which ends with the answer.
    pub(crate) fn reference(&self) -> Result<String> {
        let boxed = self.answer.as_ref().map(|answer| format!("\\boxed{{{answer}}}"));
        match (&self.solution, boxed) {
            (Some(solution), Some(boxed)) if !is_marked(solution) => {
                Ok(format!("{}\n\n{boxed}", solution.trim_end()))
            }
            (Some(solution), _) => Ok(solution.clone()),
            (None, Some(boxed)) => Ok(boxed),
            (None, None) => Err(bad_input!("it has no `solution` to learn from")),
        }
    }

    /// `None` if there is no answer to hold `completion` against.
    fn judge(&self, task: &Task, completion: &str, truncated: bool) -> Option<Verdict> {
        let expected = self.answer.as_deref()?;
        let found = extract::final_answer(completion, compare::is_number(expected), truncated);
        if found.as_ref().is_some_and(|found| compare::accepts(expected, found, &task.prompt)) {
            return Some(Verdict::new(Status::Ok, 1, 1));
        }
        let mut verdict = Verdict::new(Status::WrongAnswer, 0, 1);
        verdict.detail = match found {
            Some(found) => {
                format!("answered `{}`, expected `{}`", excerpt(&found), excerpt(expected))
            }
            None => "the reply gives no final answer".into(),
        };
        Some(verdict)
    }
}

//! What a benchmark's harness does around a completion that training does not.

use anyhow::{Result, ensure};
use rlcore::{Limits, Rollout, Status, Tests};

use crate::data::spec::{CodeSpec, Harness};
use crate::data::text::fences;

const SANITIZE_SECONDS: f64 = 60.0;
/// How the tests of EvalPlus's own files must start. They bring their reference, with its helpers.
const SELF_CONTAINED: &str = "import temper_evalplus\n";

impl Harness {
    /// The spec and the reply as they are to be judged.
    pub(crate) async fn apply(
        &self,
        cx: &Rollout<'_>,
        spec: &CodeSpec,
        reply: &str,
    ) -> Result<(CodeSpec, String)> {
        let python = cx.executor("python").ok();
        let is_python = |name| python.is_some_and(|python| python.supports(name));
        let mut spec = spec.clone();
        if self.standalone && spec.language.as_deref().is_none_or(is_python) {
            drop_starter(&mut spec);
        }
        let completion = reply.strip_prefix(&self.reply_prefix).unwrap_or(reply);
        let reply = match python.filter(|_| self.sanitizes) {
            Some(python) => {
                let input = format!("{}\n{completion}", spec.entry_point.as_deref().unwrap_or(""));
                let mut limits = Limits::default();
                limits.seconds = SANITIZE_SECONDS;
                let script = include_str!("sanitize.py");
                let ran = python.exec(cx.sandbox(), script, input.as_bytes(), &limits).await?;
                ensure!(ran.status == Status::Ok, "cannot sanitise the completion: {}", ran.stderr);
                fences::fenced("python", &ran.stdout)
            }
            None => reply.into(),
        };
        Ok((spec, reply))
    }
}

/// Assertions keep the functions that the starter has before the tested one, since they may call
/// them.
fn drop_starter(spec: &mut CodeSpec) {
    let Some(starter) = spec.starter.take() else { return };
    let head = format!("\ndef {}(", spec.entry_point.as_deref().unwrap_or(""));
    let starter = format!("\n{starter}");
    let helpers = starter.rsplit_once(&head).map_or("", |(before, _)| before);
    if let Tests::Asserts(tests) = &mut spec.tests
        && helpers.contains("\ndef ")
        && !tests.starts_with(SELF_CONTAINED)
    {
        *tests = format!("{helpers}\n{tests}");
    }
}

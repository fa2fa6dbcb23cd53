//! The tasks of which the teacher writes variations. None of them is held out.

use std::collections::{HashSet, VecDeque};

use anyhow::{Context, Result};
use rlcore::{Group, Seed, Task, ensure_input};

use super::settings::Settings;
use crate::data::dataset::overlap;
use crate::data::source::Spool;
use crate::data::spec::code;

/// How many of the latest nearly solved tasks are kept.
const RECENT: usize = 64;
/// A longer statement would crowd a small teacher's context.
const MAX_STATEMENT_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct Originals {
    /// Those of `vary`.
    listed: Option<Spool>,
    /// `None` unless `vary_nearly_solved` is set.
    nearly_solved: Option<NearlySolved>,
}

struct NearlySolved {
    /// The latest is first.
    tasks: VecDeque<Task>,
    held_out_prompts: HashSet<String>,
}

impl Originals {
    pub fn new(settings: &Settings, held_out: &[Task]) -> Result<Self> {
        let listed = Some(settings.vary.as_str()).filter(|path| !path.is_empty());
        let listed = listed.map(|path| read(path, held_out).context("`tasks.teacher.vary`"));
        let nearly_solved = settings.vary_nearly_solved.then(|| NearlySolved {
            tasks: VecDeque::new(),
            held_out_prompts: held_out.iter().map(|task| task.prompt.clone()).collect(),
        });
        Ok(Self { listed: listed.transpose()?, nearly_solved })
    }

    /// A task is nearly solved if some test was passed, and under half of its completions pass all.
    pub fn observe(&mut self, group: &Group) {
        let Some(NearlySolved { tasks, held_out_prompts }) = &mut self.nearly_solved else {
            return;
        };
        let verdicts =
            Vec::from_iter(group.traces().filter_map(|(_, trace)| trace.verdict.as_ref()));
        let solved = group.traces().filter(|(_, trace)| trace.passed() == Some(true)).count();
        let is_near =
            verdicts.iter().any(|verdict| verdict.passed > 0) && 2 * solved < verdicts.len();
        let task = &group.task;
        tasks.retain(|known| known.id != task.id);
        if is_near && can_vary(task) && !held_out_prompts.contains(&task.prompt) {
            tasks.push_front(task.clone());
            tasks.truncate(RECENT);
        }
    }

    /// One for this `share` of seeds, if there are any. Each of the two sources is as likely.
    pub fn choose(&self, share: f64, seed: Seed) -> Result<Option<Task>> {
        let near =
            self.nearly_solved.as_ref().map(|near| &near.tasks).filter(|tasks| !tasks.is_empty());
        let weights = [self.listed.is_some(), near.is_some()].map(f64::from);
        let source = seed.child("source", 0).choose(&weights).filter(|_| seed.uniform() < share);
        let index = seed.child("task", 0).0 as usize;
        Ok(match (source, &self.listed, near) {
            (Some(0), Some(listed), _) => Some(listed.get(index % listed.len())?),
            (Some(1), _, Some(near)) => Some(near[index % near.len()].clone()),
            _ => None,
        })
    }
}

fn read(path: &str, held_out: &[Task]) -> Result<Spool> {
    let mut tasks = Spool::at(path)?;
    let mut kept = tasks.iter().map(|task| Ok(can_vary(&task?))).collect::<Result<Vec<_>>>()?;
    let overlapping = overlap::find(&tasks, held_out, 0)?;
    if !overlapping.is_empty() {
        tracing::warn!("{} tasks of {path} are held out, and are not varied", overlapping.len());
    }
    overlapping.into_iter().for_each(|number| kept[number] = false);
    tasks.retain(&kept);
    ensure_input!(
        tasks.len() > 0,
        "{path} has no task to vary. That takes a code task which is not held out, with a `prompt` of \
         at most {MAX_STATEMENT_BYTES} bytes"
    );
    Ok(tasks)
}

fn can_vary(task: &Task) -> bool {
    task.kind == code::KIND && (1..=MAX_STATEMENT_BYTES).contains(&task.prompt.len())
}

#[cfg(test)]
mod tests {
    use rlcore::{Episode, Status, Trace, Verdict};

    use super::*;

    fn group(id: &str, passed: [usize; 4]) -> Group {
        let episode = |passed| {
            let mut trace = Trace::default();
            let status = if passed == 3 { Status::Ok } else { Status::WrongAnswer };
            trace.verdict = Some(Verdict::new(status, passed, 3));
            Ok(Episode::new(vec![trace]))
        };
        let task = Task::new(id, code::KIND, format!("Do {id}."), serde_json::json!({}));
        Group::new(task, passed.into_iter().map(episode).collect())
    }

    #[test]
    fn only_tasks_that_are_nearly_solved_now_are_varied() {
        let settings = Settings { vary_nearly_solved: true, ..Settings::default() };
        let mut originals = Originals::new(&settings, &[group("held", [0; 4]).task]).unwrap();
        for (id, passed) in [
            ("hopeless", [0, 0, 0, 0]),
            ("close", [0, 2, 0, 0]),
            ("rare", [3, 0, 0, 0]),
            ("held", [3, 0, 0, 0]),
            ("learnt", [3, 0, 0, 0]),
            ("learnt", [3, 3, 0, 0]),
        ] {
            originals.observe(&group(id, passed));
        }
        let chosen = Vec::from_iter(
            (0..200).filter_map(|n| originals.choose(0.25, Seed(0).child("n", n)).unwrap()),
        );
        assert!((30..70).contains(&chosen.len()));
        assert_eq!(
            HashSet::from_iter(chosen.iter().map(|task| &*task.id)),
            HashSet::from(["close", "rare"])
        );
    }
}

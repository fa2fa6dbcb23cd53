//! The training tasks that an evaluation has too.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use rlcore::Task;

use crate::data::duplicates::{Index, SAMPLE};
use crate::data::source::Spool;
use crate::data::spec::shell;

/// The numbers of the `tasks` that pose the same problem as one of `held_out`, in order.
///
/// `held_out` holds all of `tasks` once for each of `own_sets`, in which the user asks for a score on
/// the training set. Those copies do not count.
pub(crate) fn find(tasks: &Spool, held_out: &[Task], own_sets: usize) -> Result<Vec<usize>> {
    let mut copies = HashMap::new();
    if own_sets > 0 {
        copies = tasks.iter().map(|task| Ok((digest(&task?)?, own_sets))).collect::<Result<_>>()?;
    }
    let mut others = Vec::new();
    for task in held_out {
        match copies.get_mut(&digest(task)?) {
            Some(left @ 1..) => *left -= 1,
            _ => others.push(task),
        }
    }
    if others.is_empty() {
        return Ok(Vec::new());
    }
    let sample = others.iter().take(SAMPLE).map(|task| Ok((*task).clone()));
    let mut index = Index::new(sample.chain(tasks.iter().take(SAMPLE)))?;
    for task in &others {
        index.add(task);
    }
    let origins = HashSet::<_>::from_iter(others.iter().filter_map(|task| origin(task)));
    let mut found = Vec::new();
    for (number, task) in tasks.iter().enumerate() {
        let task = task?;
        let is_same = |other: usize| is_same_problem(&task, others[other]);
        if origin(&task).is_some_and(|origin| origins.contains(&origin))
            || index.find(&task).into_iter().any(is_same)
        {
            found.push(number);
        }
    }
    Ok(found)
}

/// For two tasks with like statements. Tasks in different workspaces may share their whole statement.
fn is_same_problem(task: &Task, other: &Task) -> bool {
    let has_workspace = shell::is_shell_task(task) || shell::is_shell_task(other);
    !has_workspace || task.id == other.id || task.spec == other.spec
}

/// The set that first published a task, and its number there. Editions and translations keep the
/// number, however they reword the statement.
fn origin(task: &Task) -> Option<(&'static str, u32)> {
    let set = match task.benchmark()? {
        "mbpp" | "mbpp+" | "mbxp" => "mbpp",
        "multipl-e" if task.id.to_lowercase().contains("mbpp") => "mbpp",
        "humaneval" | "humaneval+" | "humaneval-x" | "multipl-e" => "humaneval",
        _ => return None,
    };
    let mut numbers = task.id.split(|c: char| !c.is_ascii_digit());
    Some((set, numbers.find(|digits| !digits.is_empty())?.parse().ok()?))
}

fn digest(task: &Task) -> Result<blake3::Hash> {
    Ok(blake3::hash(&serde_json::to_vec(task)?))
}

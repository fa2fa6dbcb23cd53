//! Playing groups: their order, faults, rewards and baselines.

use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use async_trait::async_trait;
use rlcore::*;
use serde_json::json;
use tokio::sync::watch;

use crate::fakes::{Scripted, config, refusal, runner, task};

/// Plays what the task's id says.
struct ById;

#[async_trait]
impl Env for ById {
    async fn run(&self, cx: &Rollout<'_>, task: &Task) -> Result<Episode> {
        let trace = |role, parent| cx.chat(role, parent).finish();
        Ok(Episode::new(match task.id.as_str() {
            "outage" => bail!("the sandbox is down"),
            "panic" => panic!("a slip in the env"),
            "nan" => return Err(anyhow::Error::new(NotFinite("logits".into())).context("turn 1")),
            "plan" => vec![
                trace("planner", None),
                trace("coder", Some(0)),
                trace("coder", Some(0)),
                cx.chat("coder", Some(0)).frozen().finish(),
            ],
            _ => vec![trace("solver", None)],
        }))
    }

    fn prepare(&self, _: &Rollout<'_>, task: Task) -> Result<Task> {
        anyhow::ensure!(task.id != "unready", "it cannot be prepared");
        Ok(task)
    }

    fn check(&self, _: &Rollout<'_>, task: &Task) -> Result<Vec<Message>> {
        Ok(vec![Message::user(&task.prompt)])
    }
}

/// A leaf scores its index, and a parent the sum of its children's rewards.
struct Children;

#[async_trait]
impl Reward for Children {
    async fn score(
        &self,
        _: &Rollout<'_>,
        _: &Task,
        episode: &Episode,
        index: usize,
    ) -> Result<Option<f32>> {
        let children = episode.traces.iter().filter(|trace| trace.parent == Some(index));
        Ok(children.map(|child| child.reward).sum::<Option<f32>>().map(|sum| sum + index as f32))
    }
}

/// Lets the episodes finish only in the reverse of the order in which they started.
struct Backwards {
    started: Mutex<usize>,
    unfinished: watch::Sender<usize>,
}

#[async_trait]
impl Env for Backwards {
    async fn run(&self, cx: &Rollout<'_>, task: &Task) -> Result<Episode> {
        let place = {
            let mut started = self.started.lock().unwrap();
            *started += 1;
            *started
        };
        self.unfinished.subscribe().wait_for(|left| *left == place).await?;
        self.unfinished.send_replace(place - 1);
        Ok(Episode::new(vec![cx.chat(&format!("{} {}", task.id, cx.seed().0), None).finish()]))
    }
}

fn by_id() -> Runner {
    runner(ById, Arc::new(Scripted::default()))
}

async fn groups(runner: &Runner, ids: &[&str]) -> Result<Vec<Group>> {
    let mut sampling = Sampling::default();
    sampling.group_size = 2;
    let tasks = (0..).zip(ids).map(|(slot, id)| (task(id), Seed(slot))).collect();
    runner.groups(tasks, &sampling, &|| ()).await
}

/// Each set of peers, as episode, trace and reward.
fn peers(group: &Group) -> Vec<Vec<(usize, usize, f32)>> {
    let flat = |(id, reward): (TraceId, f32)| (id.episode, id.trace, reward);
    group.peers().into_iter().map(|set| set.into_iter().map(flat).collect()).collect()
}

#[tokio::test]
async fn results_stand_by_slot_whatever_order_they_finish_in() {
    let env = Backwards { started: Mutex::new(0), unfinished: watch::Sender::new(4) };
    let groups = groups(&runner(env, Arc::new(Scripted::default())), &["x", "y"]).await.unwrap();
    for (slot, group) in (0..).zip(&groups) {
        let role = |index| format!("{} {}", group.task.id, Seed(slot).child("episode", index).0);
        let roles = Vec::from_iter(group.traces().map(|(_, trace)| trace.role.clone()));
        assert_eq!(roles, [role(0), role(1)]);
    }
    assert_eq!([&groups[0].task.id, &groups[1].task.id], ["x", "y"]);
}

#[tokio::test]
async fn a_failing_env_loses_only_its_own_episodes() {
    let groups = groups(&by_id(), &["outage", "fine"]).await.unwrap();
    assert_eq!(groups[0].episodes, vec![Err(Fault::new("the sandbox is down")); 2]);
    assert_eq!(groups[1].traces().count(), 2);
}

#[tokio::test]
async fn a_nan_in_the_model_ends_the_step() {
    assert!(groups(&by_id(), &["fine", "nan"]).await.unwrap_err().is::<NotFinite>());
}

#[tokio::test]
async fn rewards_are_weighted_and_one_missing_score_leaves_a_trace_unscored() {
    let config = config("", &[]).unwrap();
    let play = async |second: Json| {
        let constant = |scale| config.build_named("pass", json!({"scale": scale})).unwrap();
        let mut runner = by_id();
        runner.rewards =
            vec![("a".into(), 2.0, constant(json!(0.5))), ("b".into(), -0.5, constant(second))];
        let mut group = groups(&runner, &["fine"]).await.unwrap().remove(0);
        group.episodes.remove(0).map(|episode| episode.traces[0].reward)
    };
    assert_eq!(play(json!(1.0)).await, Ok(Some(0.5)));
    assert_eq!(play(Json::Null).await, Ok(None));
    assert_eq!(play(json!(1e300)).await, Err(Fault::new("reward `b` gave inf")));
}

#[test]
fn faults_and_unscored_traces_are_in_no_baseline() {
    let episode = |reward| {
        let mut trace = Trace::default();
        trace.reward = reward;
        Ok(Episode::new(vec![trace]))
    };
    let episodes = vec![episode(Some(1.0)), Err(Fault::new("")), episode(None), episode(Some(0.0))];
    let mut group = Group::new(task("t"), episodes);
    assert_eq!(peers(&group), [[(0, 0, 1.0), (3, 0, 0.0)]]);
    assert!(!group.has_zero_variance());
    group.episodes.pop();
    assert!(group.has_zero_variance());
}

#[tokio::test]
async fn planners_are_peers_across_the_group_and_coders_among_siblings() {
    let mut runner = by_id();
    runner.rewards.push(("children".into(), 1.0, Box::new(Children)));
    let group = groups(&runner, &["plan"]).await.unwrap().remove(0);
    let planners = [(0, 0, 6.0), (1, 0, 6.0)];
    assert_eq!(peers(&group), [planners, [(0, 1, 1.0), (0, 2, 2.0)], [(1, 1, 1.0), (1, 2, 2.0)]]);
}

#[tokio::test]
async fn a_prompt_that_fills_the_context_is_refused() {
    let of_length = |len| [Task::new("long", "test", "c".repeat(len), Json::Null)];
    by_id().check(&of_length(12)).await.unwrap();
    insta::assert_snapshot!(refusal(by_id().check(&of_length(13)).await), @"task `long`: its prompt has 16 tokens, which leaves no room for a completion in the model's context of 16. Shorten or remove the task");
}

#[tokio::test]
async fn an_episode_that_panics_or_cannot_be_prepared_is_lost_alone() {
    let groups = groups(&by_id(), &["panic", "unready", "sound"]).await.unwrap();
    let lost = |group: &Group| group.episodes.iter().filter(|episode| episode.is_err()).count();
    assert_eq!(Vec::from_iter(groups.iter().map(lost)), [2, 2, 0]);
}

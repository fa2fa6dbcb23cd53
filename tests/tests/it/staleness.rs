//! Sampling ahead of the learner.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use rlcore::{Adapter, Env, Episode, Json, Rollout, Runner, Seed, Stateful, Task, TaskSource};
use rltrain::{AdamW, Algorithm, Datum, Loss, LossInputs, Needs, Policy, Step, accumulate};
use tempfile::TempDir;
use tests::rows;
use tokio::sync::Semaphore;

use crate::training::{LowTokens, Shape, mean, toy, train, trainer};

/// The logs of a run: its metrics, and its episodes.
fn logs(settings: &[&str], shape: Shape) -> [Vec<Json>; 2] {
    let out = TempDir::new().unwrap();
    trainer(&toy(settings), shape, &out).run().unwrap();
    ["metrics.jsonl", "rollouts.jsonl"].map(|log| rows(&out.path().join(log)))
}

fn turns(episode: &Json) -> impl Iterator<Item = &Json> {
    let segments = episode["segments"].as_array().unwrap().iter();
    segments.flat_map(|segment| segment["turns"].as_array().unwrap())
}

#[test]
fn staleness_0_equals_a_loop_that_rolls_out_and_learns_in_turn() {
    let config = toy(&["train.steps=3", "train.staleness=0"]);
    let out = TempDir::new().unwrap();
    trainer(&config, Shape::Agent, &out).run().unwrap();

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut policy = config.build::<dyn Policy>().unwrap();
    let mut algorithm = config.build::<dyn Algorithm>().unwrap();
    let mut source = config.build::<dyn TaskSource>().unwrap();
    let mut runner = Runner::new(&config, policy.sampler(), policy.template()).unwrap();
    runner.env = Box::new(Shape::Agent);
    runner.rewards.push(("low".into(), 1.0, Box::new(LowTokens)));
    for step in 0..3 {
        let seed = Seed(config.seed).child("step", step);
        let groups = runtime.block_on(async {
            policy.sampler().load(&policy.adapter().unwrap(), step).await.unwrap();
            let mut tasks = Vec::new();
            for slot in 0..config.train.tasks_per_step() as u64 {
                let task = source.next(seed.child("task", slot)).await.unwrap().unwrap();
                tasks.push((task, seed.child("slot", slot)));
            }
            runner.groups(tasks, &config.sampling, &|| {}).await.unwrap()
        });
        let mut data = algorithm.credit(&Step::new(&groups, &config, policy.as_ref())).unwrap();
        let metrics = &mut Default::default();
        accumulate(policy.as_mut(), &*algorithm, &groups, &mut data, &config, metrics).unwrap();
        policy.step(&AdamW::at_step(&config.train, step)).unwrap();
    }
    assert!(Adapter::read(out.path()).unwrap().weights == policy.adapter().unwrap().weights);
}

#[test]
fn every_turn_is_sampled_by_the_weights_that_it_names() {
    let [metrics, episodes] = logs(&["train.steps=6", "train.staleness=2"], Shape::Agent);
    assert_eq!(Vec::from_iter(metrics.iter().map(|row| &row["staleness"])), [0, 1, 2, 2, 2, 2]);
    for episode in &episodes {
        let version = episode["step"].as_u64().unwrap().saturating_sub(3);
        assert!(turns(episode).all(|turn| turn["policy_version"] == version), "{episode}");
    }
    // The first three steps are rolled out by the initial weights, and the fourth is not.
    let [_, frozen] = logs(&["train.steps=4", "train.lr=1e-30"], Shape::Agent);
    let drawn = |episodes: &[Json], step: u64| {
        let of_step = episodes.iter().filter(|episode| episode["step"] == step);
        Vec::from_iter(of_step.flat_map(turns).map(|turn| turn["logprobs"].clone()))
    };
    let same = [1, 2, 3, 4].map(|step| drawn(&episodes, step) == drawn(&frozen, step));
    assert_eq!(same, [true, true, true, false]);
}

#[test]
fn older_completions_get_importance_weights_unless_those_are_turned_off() {
    let stale = ["train.steps=2", "train.staleness=1"];
    let weighted = train(&stale, Shape::Single);
    let plain = train(&[&stale[..], &["algorithm.importance.mode=none"]].concat(), Shape::Single);
    let change = |step: usize| {
        (mean(&weighted[step..=step], "grad_norm") / mean(&plain[step..=step], "grad_norm")).ln()
    };
    assert!(change(0).abs() < 1e-4 && change(1).abs() > 1e-3, "{} {}", change(0), change(1));
    assert!(weighted[1]["importance_cut"].is_number() && plain[1]["importance_cut"].is_null());
}

#[test]
fn the_policy_learns_one_step_behind() {
    for shape in [Shape::Single, Shape::Agent] {
        let steps = train(&["train.staleness=1"], shape);
        let (before, after) = (mean(&steps[..3], "reward"), mean(&steps[35..], "reward"));
        assert!(before < 0.35 && after > before + 0.25, "{shape:?}: from {before} to {after}");
    }
}

/// The second step's first episode starts only once the first step is learning, and that learning
/// ends only once the episode has.
#[derive(Clone)]
struct Handshake {
    learning: Arc<Semaphore>,
    rolled_out: Arc<Semaphore>,
}

struct Waiting(Box<dyn Algorithm>, Handshake);

#[async_trait]
impl Env for Handshake {
    async fn run(&self, cx: &Rollout<'_>, task: &Task) -> Result<Episode> {
        if cx.seed() != Seed(0).child("step", 1).child("slot", 0).child("episode", 0) {
            return Shape::Single.run(cx, task).await;
        }
        self.learning.acquire().await?.forget();
        let episode = Shape::Single.run(cx, task).await;
        self.rolled_out.add_permits(1);
        episode
    }
}

impl Algorithm for Waiting {
    fn needs(&self) -> Needs {
        self.0.needs()
    }

    fn credit(&mut self, step: &Step<'_>) -> Result<Vec<Datum>> {
        self.0.credit(step)
    }

    fn normalize(&self, update: &mut [Datum]) {
        self.1.learning.add_permits(1);
        let has_rolled_out = |_| {
            std::thread::sleep(Duration::from_millis(10));
            self.1.rolled_out.available_permits() > 0
        };
        assert!((0..6000).any(has_rolled_out), "nothing was sampled while the learner worked");
        self.0.normalize(update);
    }

    fn loss(&self, inputs: &LossInputs) -> Loss {
        self.0.loss(inputs)
    }
}

impl Stateful for Waiting {
    fn save(&self) -> Result<Json> {
        self.0.save()
    }

    fn restore(&mut self, state: Json) -> Result<()> {
        self.0.restore(state)
    }
}

#[test]
fn sampling_goes_on_while_the_learner_steps() {
    let config = toy(&["train.steps=2", "train.staleness=1"]);
    let out = TempDir::new().unwrap();
    let [learning, rolled_out] = [0, 0].map(|permits| Arc::new(Semaphore::new(permits)));
    let handshake = Handshake { learning, rolled_out };
    let waiting = Waiting(config.build().unwrap(), handshake.clone());
    let run = trainer(&config, Shape::Single, &out).env(Box::new(handshake));
    assert_eq!(run.algorithm(Box::new(waiting)).run().unwrap().steps, 2);
}

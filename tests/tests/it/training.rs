//! The one loop, with every kind of episode.

use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use rlcore::{Config, Env, Episode, Json, Message, Reward, Rollout, Stateful, Task};
use rltrain::{Algorithm, Datum, Loss, LossInputs, Needs, Step, Trainer, TrainerBuilder};
use tempfile::TempDir;
use tests::{config, golden, rows};

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Single,
    Agent,
    PlannerAndCoders,
    /// Loses this share of its episodes.
    Faulty(f64),
}

/// The share of a trace's tokens that are in the first quarter of the vocabulary.
pub struct LowTokens;

/// GRPO, which asks for one more group, and notes the groups and total weight of each update.
struct Watched(Box<dyn Algorithm>, Arc<Mutex<Updates>>);

type Updates = Vec<(Vec<usize>, f32)>;

#[async_trait]
impl Env for Shape {
    async fn run(&self, cx: &Rollout<'_>, task: &Task) -> Result<Episode> {
        let mut chat = cx.chat("root", None);
        chat.send(&[Message::user(&task.id)]).await?;
        let mut children = Vec::new();
        match self {
            Self::Single => {}
            Self::Agent => {
                chat.send(&[Message::new("tool", "ok")]).await?;
                chat.restart();
                chat.send(&[Message::user("again")]).await?;
            }
            Self::PlannerAndCoders => {
                for mut coder in [
                    cx.chat("coder", Some(0)),
                    cx.chat("coder", Some(0)),
                    cx.chat("judge", Some(0)).frozen(),
                ] {
                    coder.send(&[Message::user("code")]).await?;
                    children.push(coder.finish());
                }
            }
            Self::Faulty(share) => ensure!(cx.seed().uniform() >= *share, "the sandbox is down"),
        }
        Ok(Episode::new([vec![chat.finish()], children].concat()))
    }
}

#[async_trait]
impl Reward for LowTokens {
    async fn score(
        &self,
        _: &Rollout<'_>,
        _: &Task,
        episode: &Episode,
        trace: usize,
    ) -> Result<Option<f32>> {
        let tokens: Vec<_> = episode.traces[trace].turns().flat_map(|turn| &turn.sampled).collect();
        Ok(Some(tokens.iter().filter(|token| ***token < 68).count() as f32 / tokens.len() as f32))
    }
}

impl Algorithm for Watched {
    fn needs(&self) -> Needs {
        self.0.needs()
    }

    fn more_groups(&mut self, step: &Step<'_>) -> Result<usize> {
        Ok(usize::from(step.groups.len() < 3))
    }

    fn credit(&mut self, step: &Step<'_>) -> Result<Vec<Datum>> {
        self.0.credit(step)
    }

    fn normalize(&self, update: &mut [Datum]) {
        self.0.normalize(update);
        let mut groups: Vec<_> = update.iter().map(|datum| datum.segment.group).collect();
        groups.dedup();
        self.1.lock().unwrap().push((groups, update.iter().flat_map(|datum| &datum.weights).sum()));
    }

    fn loss(&self, inputs: &LossInputs) -> Loss {
        self.0.loss(inputs)
    }
}

impl Stateful for Watched {
    fn save(&self) -> Result<Json> {
        self.0.save()
    }

    fn restore(&mut self, state: Json) -> Result<()> {
        self.0.restore(state)
    }
}

pub fn toy(settings: &[&str]) -> Config {
    let own = [
        "rewards.pass.weight=0",
        "sampling.max_new_tokens=6",
        "train.lr=3e-3",
        "train.steps=40",
        "train.save_every=0",
    ];
    config(&golden("qwen2/model"), &[&own, settings].concat())
}

pub fn trainer(config: &Config, shape: Shape, out: &TempDir) -> TrainerBuilder {
    Trainer::builder(config).out(out.path()).env(Box::new(shape)).reward(
        "low",
        1.0,
        Box::new(LowTokens),
    )
}

pub fn train(settings: &[&str], shape: Shape) -> Vec<Json> {
    let out = TempDir::new().unwrap();
    trainer(&toy(settings), shape, &out).run().unwrap();
    rows(&out.path().join("metrics.jsonl"))
}

pub fn mean(rows: &[Json], key: &str) -> f64 {
    rows.iter().map(|row| row[key].as_f64().unwrap()).sum::<f64>() / rows.len() as f64
}

#[test]
fn every_kind_of_episode_learns() {
    for shape in [Shape::Single, Shape::Agent, Shape::PlannerAndCoders] {
        let steps = train(&[], shape);
        let (before, after) = (mean(&steps[..3], "reward"), mean(&steps[35..], "reward"));
        assert!(before < 0.35 && after > before + 0.25, "{shape:?}: from {before} to {after}");
        assert!(steps.iter().all(|step| step["logprob_gap"].as_f64().unwrap() < 1e-5), "{shape:?}");
    }
}

#[test]
#[cfg(all(feature = "gpu", target_os = "linux"))]
#[ignore = "needs the emulator"]
fn a_model_in_nf4_learns_on_the_tensor_core_kernels() {
    tests::on_emulator(|| {
        let steps = train(&["device=cuda", "model.quant=nf4"], Shape::Single);
        let (before, after) = (mean(&steps[..3], "reward"), mean(&steps[35..], "reward"));
        println!("from {before} to {after}, with a gap of {}", mean(&steps, "logprob_gap"));
        assert!(before < 0.35 && after > before + 0.25);
        assert!(steps.iter().all(|step| step["logprob_gap"].as_f64().unwrap() < 0.02));
    });
}

/// Only a micro-batch of more than one chunk saves activations.
#[test]
#[cfg(all(feature = "gpu", target_os = "linux"))]
#[ignore = "needs the emulator"]
fn kept_activations_and_logits_give_the_gradient_of_a_replay() {
    tests::on_emulator(|| {
        let step = |prompt_tokens: &str| {
            let settings =
                ["device=cuda", "train.steps=1", "memory.chunk_tokens=128", prompt_tokens];
            let mut config = toy(&settings);
            let out = TempDir::new().unwrap();
            config.memory.learns = true;
            trainer(&config, Shape::Agent, &out).run().unwrap();
            let adapter = std::fs::read(out.path().join("adapter/adapter_model.safetensors"));
            (models::plan(&config).unwrap().sizes.activation_bytes, adapter.unwrap())
        };
        let [recomputed, saved] = ["memory.prompt_tokens=1", "memory.prompt_tokens=500"].map(step);
        assert!(recomputed.0 == 0 && saved.0 > 0 && recomputed.1 == saved.1);
    });
}

/// All but `sft` and `distill`, which need solutions or a teacher, and have tests of their own.
#[test]
fn every_algorithm_learns() {
    let names = rlcore::registry::names("algorithm")
        .into_iter()
        .filter(|name| !["sft", "distill"].contains(name));
    let learn = |name: &'static str| {
        let chosen = format!("algorithm.use={name}");
        let mut settings = vec![&chosen, "train.minibatches=2", "train.steps=60"];
        // RLOO's own penalty is summed over tokens, and would drown so small a reward.
        settings.extend((name == "rloo").then_some("algorithm.rloo.kl_coef=0.005"));
        let steps = train(&settings, Shape::Single);
        (name, mean(&steps[..3], "reward"), mean(&steps[55..], "reward"))
    };
    let results = Vec::from_iter(names.map(learn));
    println!("{results:?}");
    assert!(results.iter().all(|(_, before, after)| *after > before + 0.25));
}

#[test]
fn an_entropy_bonus_keeps_the_entropy_up() {
    let entropy = |bonus| mean(&train(&["train.steps=20", bonus], Shape::Single)[15..], "entropy");
    let [without, with] = ["algorithm.entropy_coef=0", "algorithm.entropy_coef=3"].map(entropy);
    assert!(with > without + 0.1, "{with} against {without}");
}

/// A single run drifts, and may collapse onto a low token by chance.
#[test]
fn shuffled_rewards_teach_nothing() {
    let last = |seed| {
        let steps = train(&["train.shuffle_rewards=true", &format!("seed={seed}")], Shape::Single);
        mean(&steps[30..], "reward")
    };
    let rewards = Vec::from_iter((0..8).map(last));
    assert!(rewards.iter().sum::<f64>() / 8.0 < 0.4, "{rewards:?}");
}

#[test]
fn the_clip_acts_only_after_the_first_update() {
    assert_eq!(mean(&train(&["train.steps=2"], Shape::Single), "clip_fraction"), 0.0);
    for several in ["train.epochs=3", "train.minibatches=2"] {
        let steps = train(&["train.steps=2", several], Shape::Single);
        assert!(
            mean(&steps, "clip_fraction") > 0.01 && mean(&steps, "logprob_gap") < 1e-5,
            "{several}"
        );
    }
}

#[test]
fn each_update_of_a_step_has_its_own_denominator() {
    let run = |split: &str| {
        let config = toy(&[
            "train.steps=1",
            "train.minibatches=2",
            "algorithm.grpo.reduction=token_mean",
            split,
        ]);
        let out = TempDir::new().unwrap();
        let updates = Arc::default();
        let watched = Watched(config.build().unwrap(), Arc::clone(&updates));
        trainer(&config, Shape::Agent, &out).algorithm(Box::new(watched)).run().unwrap();
        let (groups, weights): (Vec<_>, Vec<_>) = updates.lock().unwrap().drain(..).unzip();
        assert_eq!(groups, [vec![0], vec![1, 2]]);
        tests::assert_close(&weights, &[1.0, 1.0], 1e-5);
        mean(&rows(&out.path().join("metrics.jsonl")), "grad_norm")
    };
    let whole = run("train.micro_batch_tokens=2048");
    assert!((run("train.micro_batch_tokens=1") / whole - 1.0).abs() < 1e-3);
}

#[test]
fn faults_are_logged_and_too_many_end_the_run() {
    let out = TempDir::new().unwrap();
    trainer(&toy(&["train.steps=3"]), Shape::Faulty(0.2), &out).run().unwrap();
    let lost: Vec<_> = rows(&out.path().join("rollouts.jsonl"))
        .into_iter()
        .filter(|row| row["fault"].is_string())
        .collect();
    assert!(
        !lost.is_empty()
            && lost.iter().all(|row| row["reward"].is_null() && row["advantage"].is_null())
    );
    assert_eq!(3.0 * mean(&rows(&out.path().join("metrics.jsonl")), "faults"), lost.len() as f64);

    // Some step soon loses more than this share. The steps before it are kept.
    let out = TempDir::new().unwrap();
    let strict = toy(&["train.max_fault_rate=0.2", "seed=1"]);
    let error = trainer(&strict, Shape::Faulty(0.1), &out).run().unwrap_err();
    let done = rows(&out.path().join("metrics.jsonl")).len();
    assert!(
        done > 0 && out.path().join(format!("checkpoints/step-{done:06}")).is_dir(),
        "{error:#}"
    );
    let message = format!("{error:#}");
    assert!(
        message.contains("`train.max_fault_rate`") && message.contains("the sandbox is down"),
        "{message}"
    );
}

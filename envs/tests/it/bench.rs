//! The timed workload's tasks, prompts and reward.

use rlcore::{Json, Sampling, Seed, TaskSource};

use crate::fakes::{ADD, config, decode, refusal, roll_out, runner, task};

const BENCH: [&str; 3] = [
    "tasks.use=bench",
    "env.use=bench",
    "rewards={random.weight=1, pass.weight=0, compile.weight=0, format.weight=0}",
];

fn source() -> Box<dyn TaskSource> {
    config(&BENCH).unwrap().build().unwrap()
}

/// The text that the baseline script tokenizes.
fn baseline_text() -> String {
    let prompt = |line| {
        let row: Json = serde_json::from_str(line).unwrap();
        format!("{} Reply with only the code.", row["prompt"].as_str().unwrap())
    };
    Vec::from_iter(include_str!("../../tasks/train.jsonl").lines().map(prompt)).join(" ")
}

#[tokio::test]
async fn twelve_windows_cycle_in_order_across_a_resume() {
    let (text, mut tasks) = (baseline_text(), source());
    for index in 0..14 {
        let task = tasks.next(Seed(0)).await.unwrap().unwrap();
        let trace = roll_out(&BENCH, &task, "x").await;
        assert_eq!(decode(&trace.segments[0].turns[0].context), text[index % 12 * 128..][..128]);
        assert_eq!(trace.verdict, None);
        let state = tasks.save().unwrap();
        tasks = source();
        tasks.restore(state).unwrap();
    }
}

#[tokio::test]
async fn long_windows_wrap_around_the_text() {
    let settings = [&BENCH[..], &["env.bench.prompt_tokens=2000"]].concat();
    let trace = roll_out(&settings, &source().known().nth(11).unwrap().unwrap(), "x").await;
    let expected = &baseline_text().repeat(5)[22_000..24_000];
    assert_eq!(decode(&trace.segments[0].turns[0].context), expected);
}

#[tokio::test]
async fn random_rewards_differ_within_a_group_and_repeat_with_the_seed() {
    let group = async || {
        let tasks = vec![(source().known().next().unwrap().unwrap(), Seed(1))];
        runner(&BENCH, "x").groups(tasks, &Sampling::default(), &|| ()).await.unwrap().remove(0)
    };
    let first = group().await;
    assert!(!first.has_zero_variance());
    assert!(first.traces().all(|(_, trace)| (0.0..=1.0).contains(&trace.reward.unwrap())));
    assert_eq!(first, group().await);
}

#[tokio::test]
async fn what_cannot_be_timed_is_refused() {
    let long = [&BENCH[..], &["env.bench.prompt_tokens=2048"]].concat();
    let errors = [
        runner(&BENCH, "").check(&[task(ADD)]).await.unwrap_err(),
        runner(&long, "")
            .check(&source().known().map(Result::unwrap).collect::<Vec<_>>())
            .await
            .unwrap_err(),
        config(&["env.use=bench", "env.bench.prompt_tokens=0"]).err().unwrap(),
    ];
    insta::assert_snapshot!(errors.map(refusal).join("\n"), @r"
    task `add`: the `bench` env runs only its own tasks. Set `tasks.use` to `bench`
    12 of 12 tasks are refused. The first: task `bench-0`: `env.bench.prompt_tokens` is 2048, but must be below the model's context of 2048
    in `env.bench`: `prompt_tokens` is 0, but must be from 1 to 1048576
    ");
}

//! Whole steps: what they launch, read and reserve.

use std::process::Command;

use rlcore::Json;
use serde_json::json;

use super::{rows, set};
use crate::Project;

const GIB: f64 = (1u64 << 30) as f64;

/// The metrics of one step of the `bench` profile in NF4, and the emulator's report.
fn bench(project: &Project, settings: &str) -> (Json, Json) {
    let settings = set(&format!("device=cuda model.quant=nf4 {settings}"));
    let train = format!("train --profile bench --model model --steps 1 --json {settings}");
    (rows(project.emulate(&train, &[])).remove(0), project.json("report.json"))
}

/// The bytes that the 7B's shape reserves at the peak, and those that are planned.
fn reserved_and_planned(settings: &str) -> [f64; 2] {
    let doctor = format!("doctor --gpu --device cuda --only memory --json {}", set(settings));
    let found = rows(Project::new().emulate(&doctor, &[("EMULATOR_DRY", "1")])).pop().unwrap();
    let bytes = ["peak_bytes", "planned_bytes"].map(|key| found[key].as_f64().unwrap());
    println!("{found}");
    assert!((0.95..=1.0).contains(&(bytes[0] / bytes[1])), "{found}");
    bytes
}

#[test]
#[ignore = "needs the emulator"]
fn a_step_at_the_7bs_depth_makes_few_launches_and_reads() {
    let project = Project::new();
    let shape = json!({
        "num_hidden_layers": 28, "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 4,
        "num_key_value_heads": 1, "layer_types": null,
    });
    tests::edit_json(&project.path("model/config.json"), &shape);
    let settings =
        "model.decoder.random_weights=true sampling.group_size=32 sampling.max_new_tokens=16";
    let (step, report) = bench(&project, settings);
    let [launches, reads] = ["launches", "reads"].map(|key| report[key].as_u64().unwrap());
    println!("{launches} launches and {reads} reads");
    assert!(launches <= 6000 && reads <= 200);
    assert_eq!(report["replays"], 15);
    // Each prompt stands once.
    assert!(step["trained_rows"].as_u64() <= Some(2 * (128 + 32 * 15)), "{step}");
    assert!(
        step["grad_norm"].as_f64() > Some(0.0) && step["logprob_gap"].as_f64() < Some(0.02),
        "{step}"
    );
}

#[test]
#[ignore = "needs the emulator"]
fn a_token_is_one_replay_while_256_answers_end_one_by_one() {
    let (project, endings) = (Project::new(), json!(Vec::from_iter('a'..='z')));
    let settings = format!(
        "sampling.group_size=128 train.concurrency=256 env.bench.prompt_tokens=16 sampling.max_new_tokens=48
         sampling.stop={endings} algorithm.grpo.kl_coef=0"
    );
    let (step, report) = bench(&project, &settings);
    assert!(
        step["truncated"].as_f64() < Some(0.05) && step["logprob_gap"].as_f64() < Some(0.02),
        "{step}"
    );
    let events = report["events"].as_str().unwrap();
    let decoding = &events[events.find('G').unwrap()..=events.rfind('G').unwrap() + 1];
    assert_eq!(decoding, "GR".repeat(decoding.len() / 2));
    assert!((20..48).contains(&(decoding.len() / 2)), "{decoding}");
    assert_eq!(report["recordings"], 5);
}

/// The tiny model soon repeats itself when it is greedy.
#[test]
#[ignore = "needs the emulator"]
fn drafts_save_replays_and_give_the_tokens_that_the_model_ranks_first() {
    let project = Project::new();
    let settings = set("device=cuda sampling.temperature=0 sampling.ignore_stop_tokens=true");
    let generate = format!("generate --model model --max-new-tokens 100 {settings} --json hi");
    let answer = rows(project.emulate(&generate, &[])).remove(0);
    assert_eq!(answer["completion_ids"].as_array().unwrap().len(), 100);
    let replays = project.json("report.json")["replays"].as_u64().unwrap();
    assert!(replays < 90, "{replays}");

    // On the CPU, and so cold that any other token would have next to no chance.
    project.write("answer.jsonl", &answer.to_string());
    let scored = project
        .run("score --model model --set device=cpu --set sampling.temperature=0.05 answer.jsonl");
    let logprobs = tests::floats(&scored[0]["logprobs"]);
    assert!(logprobs.iter().all(|logprob| *logprob > -2.5), "{logprobs:?}");
}

/// Each page that a cube fetches costs the same products, for one answer or for eight.
#[test]
#[ignore = "needs the emulator"]
fn decoding_attention_takes_a_groups_prompt_once() {
    let project = Project::new();
    let products = |answers: usize| {
        let settings = "train.batch_size=1 env.bench.prompt_tokens=480 sampling.max_new_tokens=2";
        bench(&project, &format!("{settings} sampling.group_size={answers}"));
        let merges = &project.kernels("merge_splits")[0]["launches"];
        let decoding =
            project.kernels("flash_forward").into_iter().filter(|one| one["launches"] == *merges);
        decoding.map(|kernel| kernel["mma"].as_u64().unwrap()).min().unwrap()
    };
    // The prompt has 15 pages, and each answer one.
    assert_eq!(products(8) * (15 + 2), products(2) * (15 + 8));
}

#[test]
#[ignore = "needs the emulator"]
fn eight_short_answers_of_a_7b_model_stay_under_7_5_gb() {
    let [_, planned] = reserved_and_planned("model.lora.rank=32");
    assert!(planned + 450e6 < 7.5e9);
}

/// All but the prompt is each answer's own.
#[test]
#[ignore = "needs the emulator"]
fn four_answers_that_fill_the_context_stay_within_22_gib() {
    let [_, planned] = reserved_and_planned(
        "model.lora.rank=64 sampling.group_size=4 sampling.max_new_tokens=32768 sampling.max_repeated_tokens=0",
    );
    assert!(planned + 450e6 <= 22.0 * GIB);
}

#[test]
#[ignore = "needs the emulator and scripts/peers.sh"]
fn the_gpu_benchmark_runs_to_its_end() {
    let project = Project::new();
    let mut run = Command::new(concat!(env!("CARGO_TARGET_TMPDIR"), "/peers/bin/python"));
    run.arg(tests::golden("../../benches/gpu/run.py")).args(["--rehearse", "--out", "gpu.json"]);
    let output =
        project.emulated(run.args(["--temper", env!("CARGO_BIN_EXE_temper")])).output().unwrap();
    let found = project.json("gpu.json");
    assert!(output.status.success() && found["finished"] == true, "{found:#}");
    let needed =
        ["values", "step", "speed", "kernels", "sampler_bf16", "learner_peft", "peer_kernels"];
    assert!(needed.iter().all(|stage| found["stages"][stage]["status"] == "passed"), "{found:#}");
    let verdict = &found["verdict"];
    assert!(verdict["step"]["ratio"].is_number() && verdict["decoding"]["share"].is_number());
    assert_eq!(verdict["result"], "undecided");
}

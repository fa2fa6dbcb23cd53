//! The defaults that depend on the model, the tasks and the length of a run.

use std::fs;

use rlcore::Json;
use serde_json::json;

use crate::Project;

const KEYS: [&str; 3] = ["sampling.max_new_tokens", "eval.tasks", "train.decay_steps"];

fn shown(project: &Project, flags: &str) -> Json {
    let rows = project.run(format!("train --show-config {flags}").trim());
    KEYS.iter()
        .map(|key| rows.iter().find(|row| row["key"] == *key).unwrap()["value"].clone())
        .collect()
}

fn stored_limit(project: &Project, run: &str) -> Json {
    shown(project, &format!("{run}/config.toml"))[0].take()
}

#[test]
fn the_toys_settings_apply_to_the_toy_alone() {
    let project = Project::new();
    project.write("my.toml", "[default]\nseed = 1\n");
    for (flags, expected) in [
        ("", json!([64, "bundled:heldout", 58])),
        ("--profile terminal", json!([32, "bundled:terminal-heldout", 14])),
        ("--model model", json!([2048, "", 58])),
        ("--tasks tasks.jsonl --steps 1000", json!([2048, "", 998])),
        ("--profile terminal --model model --steps 100", json!([2048, "", 98])),
        ("--set tasks.use=teacher --steps -1", json!([2048, "", 0])),
        (
            "--steps 1000 --set train.decay_steps=58 --max-new-tokens 9",
            json!([9, "bundled:heldout", 58]),
        ),
        ("my.toml", json!([2048, "", 0])),
        // Its schedule does not end with its last step.
        ("tiny.toml --steps 1000", json!([12, "", 4])),
    ] {
        assert_eq!(shown(&project, flags), expected, "{flags}");
    }
    let rows = project.run("train --show-config --lr 3e-6");
    assert!(rows.iter().any(|row| row["key"] == "train.lr" && row["value"] == 3e-6));
}

#[test]
fn real_tasks_get_the_settings_that_do_not_pay_for_brevity() {
    let project = Project::new();
    let learning = |flags: &str| {
        let rows = project.run(&format!("train --show-config --tasks tasks.jsonl{flags}"));
        let value = |key| rows.iter().find(|row| row["key"] == key).map(|row| &row["value"]);
        json!(
            [
                "rewards.compile.weight",
                "rewards.format.weight",
                "algorithm.grpo.reduction",
                "algorithm.grpo.kl_coef",
                "sampling.temperature",
                "train.lr",
            ]
            .map(value)
        )
    };
    assert_eq!(learning(""), json!([null, null, "token_mean", 0.0, 0.6, 5e-5]));
    assert_eq!(learning(" --profile shaped"), json!([0.3, 0.1, "sequence_mean", 0.005, 1.0, 2e-4]));
}

#[test]
fn a_run_from_the_toy_on_other_tasks_leaves_its_settings_behind() {
    let project = Project::new();
    let toy = "--max-new-tokens 2 --set eval.tasks=bundled:heldout --set eval.samples=1 --set eval.greedy=false";
    project.run(&format!("train --model model --set device=cpu --steps 0 {toy} --out toy"));
    assert_eq!(shown(&project, "--from toy"), json!([2, "bundled:heldout", 0]));
    assert_eq!(shown(&project, "--from toy --tasks tasks.jsonl"), json!([2048, "", 0]));
}

#[test]
fn the_default_token_limit_suits_the_model_and_a_resume_keeps_it() {
    let project = Project::new();
    let file = "[default]\ndevice = 'cpu'\nmodel.name = 'model'\ntasks.dataset.path = 'tasks.jsonl'\n\
        train = { steps = 10, decay_steps = 10 }\n";
    project.write("my.toml", file);
    let limit = |run: &str, flags: &str| {
        project.run(format!("train my.toml --steps 0 --out {run} {flags}").trim());
        stored_limit(&project, run)
    };
    // The context has 512 tokens, and the plan assumes prompts of 256.
    assert_eq!(limit("short", ""), 256);
    // The file states no limit, and its schedule would now have ten steps.
    assert_eq!(limit("earlier", "--max-new-tokens 3"), 3);
    project.run("train my.toml --steps 1 --out earlier --resume");
    assert_eq!(shown(&project, "earlier/config.toml"), json!([3, "", 0]));
    let reply = project.run("generate --adapter earlier --set sampling.ignore_stop_tokens=true Hi");
    assert_eq!(tests::ids(&reply[0]["completion_ids"]).len(), 256);

    tests::edit_json(
        &project.path("model/config.json"),
        &json!({ "max_position_embeddings": 32768 }),
    );
    assert_eq!(limit("plain", ""), 2048);
    let tokenizer = project.path("model/tokenizer.json");
    fs::write(
        &tokenizer,
        fs::read_to_string(&tokenizer).unwrap().replace("<|endoftext|>", "</think>"),
    )
    .unwrap();
    assert_eq!(limit("reasoning", ""), 16384);
    // With too little memory for that, it is halved.
    let least = |tokens: u32| {
        let plan = project.run(&format!(
            "plan my.toml --max-new-tokens {tokens} --memory-gib 0.001 --set device=cpu"
        ));
        plan[0]["peak_bytes"].as_f64().unwrap() / f64::from(1 << 30)
    };
    let between = (least(8192) + least(16384)) / 2.0;
    assert_eq!(limit("tight", &format!("--set memory.limit_gib={between}")), 8192);
}

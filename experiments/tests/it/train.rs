//! Run folders, resuming, and starting from a checkpoint.

use std::fs;

use serde_json::json;

use crate::{Project, succeeded};

#[test]
fn a_run_folder_holds_what_the_manual_says() {
    let project = Project::new();
    let printed = project.run("train tiny.toml --set eval.tasks=tasks.jsonl --set eval.samples=2");
    let run = "runs/run-1";
    let files = [
        ".lock",
        "adapter",
        "checkpoints",
        "config.toml",
        "eval.jsonl",
        "eval_samples.jsonl",
        "metrics.jsonl",
        "rollouts.jsonl",
        "run.json",
        "tensorboard",
    ];
    assert_eq!(project.listing(run), files);
    assert_eq!(project.listing("runs/run-1/checkpoints"), ["step-000003", "step-000004"]);
    let steps: Vec<_> = printed
        .iter()
        .map(|row| (row["step"].as_u64().unwrap(), row.get("pass@1").is_some()))
        .collect();
    assert_eq!(
        steps,
        [
            (0, true),
            (0, true),
            (1, false),
            (2, false),
            (3, false),
            (4, false),
            (4, true),
            (4, true)
        ]
    );

    let numbers = "version step reward pass_rate loss kl entropy clip_fraction grad_norm logprob_gap completion_tokens \
        truncated flat_groups faults seconds/sample seconds/execute seconds/learn seconds/total";
    for key in numbers.split(' ') {
        assert!(printed[3].pointer(&format!("/{key}")).unwrap().is_number(), "{key}");
    }
    let rollouts = project.log(run, "rollouts.jsonl");
    assert_eq!(rollouts.len(), 4 * 2 * 3);
    for key in "version step task_id messages/1/content segments/0/turns/0/sampled/0 verdict/status reward advantage".split(' ') {
        assert!(!rollouts[0].pointer(&format!("/{key}")).unwrap().is_null(), "{key}");
    }
}

#[test]
fn a_run_repeats_from_its_own_config_whatever_the_threads_and_the_working_folder() {
    let project = Project::new();
    project.run("train tiny.toml --profile twice --set train.micro_batch_tokens=100 --out a");
    let mut again = project.command("train config.toml --set train.concurrency=1 --out ../b");
    succeeded(again.current_dir(project.path("a")).env("RAYON_NUM_THREADS", "5").output().unwrap());
    project.assert_same_runs("a", "b");
    project.run("train a/config.toml --set seed=1 --out c");
    assert!(project.adapter("a") != project.adapter("c"));

    let record = project.json("a/run.json");
    assert!(record == project.json("b/run.json") && record["code"][0]["program"].is_string());
    project.write("tasks.jsonl", &crate::TASKS.replace("Print 1", "Print one"));
    tests::edit_json(&project.path("model/generation_config.json"), &json!({ "eos_token_id": 7 }));
    project.run("train tiny.toml --steps 0 --out d");
    let hashes = [&record, &project.json("d/run.json")].map(|record| record["hashes"].clone());
    let differs = ["weights", "tokenizer", "tasks"].map(|name| hashes[0][name] != hashes[1][name]);
    assert!(differs == [false, true, true] && hashes[0]["weights"].is_string(), "{hashes:?}");
}

#[test]
fn a_resume_on_an_epoch_boundary_equals_an_unbroken_run() {
    let project = Project::new();
    project.run("train tiny.toml --out whole");
    project.run("train tiny.toml --steps 2 --out broken");
    let resumed = project.run("train --out broken --resume --steps 4 --set train.save_every=3");
    assert_eq!(resumed.iter().map(|row| &row["step"]).collect::<Vec<_>>(), [3, 4]);
    project.assert_same_runs("whole", "broken");
    assert!(project.run("train --out broken --resume").is_empty());
    project.assert_same_runs("whole", "broken");
}

#[test]
fn a_run_that_samples_ahead_resumes_to_the_same_bits() {
    let project = Project::new();
    let labelled = crate::TASKS.replace(r#"{"id":"sum""#, r#"{"difficulty":"hard","id":"sum""#);
    project.write("tasks.jsonl", &labelled);
    // The curriculum draws by what it has seen, and so by how far the learner has come.
    let train = "train tiny.toml --set train.staleness=2 --set tasks.dataset.curriculum=true";
    project.run(&format!("{train} --steps 6 --out whole"));
    project.run(&format!("{train} --steps 1 --out broken"));
    assert_eq!(project.listing("broken/checkpoints/step-000001/ahead").len(), 2);
    for steps in [4, 6] {
        project.run(&format!("train --out broken --resume --steps {steps}"));
    }
    project.assert_same_runs("whole", "broken");
    let ahead = project.listing("whole/checkpoints/step-000006/ahead");
    assert_eq!(ahead, ["adapter-000004", "adapter-000005", "steps.json"]);
    let change = project.fail(2, "train --out broken --resume --set train.staleness=1");
    assert!(change.contains("train.staleness: 2 -> 1"), "{change}");
}

#[test]
fn step_logs_stay_within_their_limit_and_follow_a_resume_back() {
    let project = Project::new();
    let train = "train tiny.toml --steps 9 --set train.log_mib=0.03 --set train.keep_checkpoints=9";
    let steps = |run: &str| {
        let logs = ["rollouts.old.jsonl", "rollouts.jsonl"].map(|log| format!("{run}/{log}"));
        let rows = logs
            .iter()
            .filter(|log| project.path(log).exists())
            .flat_map(|log| tests::rows(&project.path(log)));
        Vec::from_iter(rows.map(|row| row["step"].as_u64().unwrap()))
    };
    project.run(&format!("{train} --out run"));
    let (adapter, kept) = (project.adapter("run"), steps("run"));
    assert!((2..=7).contains(&kept[0]), "{kept:?}");
    assert_eq!(kept, Vec::from_iter((kept[0]..=9).flat_map(|step| [step; 6])));
    // Back to a step whose rows are in the older half.
    for step in kept[0] + 1..=9 {
        fs::remove_dir_all(project.path(&format!("run/checkpoints/step-{step:06}"))).unwrap();
    }
    project.run("train --out run --resume");
    assert!(project.adapter("run") == adapter && steps("run") == kept);
}

#[test]
fn a_mix_with_a_curriculum_resumes_to_the_same_bits() {
    let project = Project::new();
    let train = "train tiny.toml --set tasks.use=mix --set tasks.mix.a.dataset.path=tasks.jsonl \
        --set tasks.mix.b.dataset.path=tasks.jsonl --set tasks.mix.b.dataset.curriculum=true \
        --set tasks.mix.b.weight=3";
    let whole = project.run(&format!("{train} --steps 6 --out whole"));
    assert_eq!(whole[5]["tasks"]["b"]["pass_rates"]["language"]["python"], 0.0);
    project.run(&format!("{train} --steps 3 --out broken"));
    fs::rename(project.path("tasks.jsonl"), project.path("moved.jsonl")).unwrap();
    project.run(
        "train --out broken --resume --steps 6 --set tasks.mix.a.dataset.path=moved.jsonl \
         --set tasks.mix.b.dataset.path=moved.jsonl",
    );
    project.assert_same_runs("whole", "broken");
}

#[test]
fn the_starting_adapter_is_the_reference_also_after_a_resume() {
    let project = Project::new();
    project.run("train tiny.toml --out first");
    let from =
        "train --from first/checkpoints/step-000003 --set model.lora.rank=6 --set train.lr=3e-3";
    let whole = project.run(&format!("{from} --out whole"));
    assert!(whole[0]["kl"] == 0.0 && whole[3]["kl"].as_f64().unwrap() > 1e-4);
    project.run(&format!("{from} --out broken --steps 2"));
    fs::remove_dir_all(project.path("first")).unwrap();
    project.run("train --out broken --resume --steps 4");
    project.assert_same_runs("whole", "broken");
    project.run("train whole/config.toml --out again");
    project.assert_same_runs("whole", "again");
}

#[test]
fn the_ratio_starts_at_one_and_dropout_is_refused() {
    let project = Project::new();
    let mut command = project.command("train tiny.toml --steps 1 --json --from");
    let row: rlcore::Json =
        succeeded(command.arg(tests::golden("qwen2/adapter")).output().unwrap()).parse().unwrap();
    assert!(
        row["kl"] == 0.0
            && row["clip_fraction"] == 0.0
            && row["logprob_gap"].as_f64().unwrap() < 1e-5
    );
    assert!(
        project
            .fail(2, "train tiny.toml --set model.lora.dropout=0.1")
            .contains("`model.lora.dropout` is 0.1")
    );
}

#[test]
fn a_resume_refuses_other_settings_weights_or_tasks_and_loses_nothing() {
    let project = Project::new();
    project.run("train tiny.toml --out whole");
    project.run("train tiny.toml --out run --steps 2");
    insta::assert_snapshot!(project.fail(2, "train tiny.toml --out run --resume --set train.lr=0.5 --profile twice"), @r"
    a resume cannot change settings that decide the result:
      train.epochs: 1 -> 2
      train.lr: 0.01 -> 0.5
    Leave them as they were, or start a new run from these weights with --from run
    ");
    project.write("other.jsonl", &crate::TASKS.replace("Print 1", "Print one"));
    assert!(
        project.fail(2, "train --out run --resume --tasks other.jsonl").contains("other.jsonl")
    );
    let config = project.path("model/config.json");
    tests::edit_json(&config, &json!({ "rms_norm_eps": 1e-5 }));
    assert!(
        project
            .fail(2, "train --out run --resume")
            .contains("not those that run/checkpoints/step-000002 was trained with")
    );
    tests::edit_json(&config, &json!({ "rms_norm_eps": 1e-6 }));
    let state = project.path("run/checkpoints/step-000002/state.json");
    // A checkpoint need not have this list, and with it an edit would count as damage.
    fs::remove_file(state.with_file_name("checksums.json")).unwrap();
    tests::edit_json(&state, &json!({ "version": 2 }));
    assert!(project.fail(2, "train --out run --resume").contains("format version 2"));
    tests::edit_json(&state, &json!({ "version": 1 }));

    // The same files in another place are welcome.
    fs::rename(project.path("tasks.jsonl"), project.path("moved.jsonl")).unwrap();
    fs::rename(project.path("model"), project.path("moved")).unwrap();
    project.run("train --out run --resume --steps 4 --tasks moved.jsonl --model moved");
    project.assert_same_runs("whole", "run");
}

#[test]
fn an_existing_folder_is_never_overwritten() {
    let project = Project::new();
    project.run("train tiny.toml --out run --steps 1");
    let (adapter, model) = (project.adapter("run"), project.listing("model"));
    assert!(project.fail(2, "train tiny.toml --out run").contains("already holds a run"));
    assert!(project.fail(2, "train tiny.toml --out model --resume").contains("is not empty"));
    assert!(project.fail(2, "train tiny.toml --out tiny.toml").contains("is a file"));
    assert!(project.adapter("run") == adapter && project.listing("model") == model);
}

#[test]
fn a_nan_stops_the_run_and_keeps_the_last_good_checkpoint() {
    let project = Project::new();
    // Weight decay multiplies the adapter by about a million each step, until the model overflows.
    let train = "train tiny.toml --set train.weight_decay=1e8 --set train.keep_checkpoints=1";
    for (run, steps, lr) in [("slowly", 20, 1e-2), ("at-the-last-step", 1, 1e25)] {
        project.run(&format!("{train} --set train.lr={lr:e} --steps 0 --out {run}"));
        let message = project.fail(1, &format!("train --out {run} --resume --steps {steps}"));
        assert!(message.contains("NaN or infinity"), "{message}");
        assert_eq!(project.listing(&format!("{run}/checkpoints")).len(), 1);
        assert_eq!(
            project.run(&format!("generate --adapter {run} --max-new-tokens 2 hi")).len(),
            1
        );
    }
}

#[test]
fn a_resume_never_starts_over_on_top_of_a_trained_adapter_or_in_a_mistyped_folder() {
    let project = Project::new();
    project.run(
        "train tiny.toml --out run --steps 1 --set eval.tasks=tasks.jsonl --set eval.samples=1",
    );
    project.run("train --out run --resume");
    assert_eq!(project.log("run", "eval.jsonl").len(), 4);
    let adapter = project.adapter("run");
    fs::remove_dir_all(project.path("run/checkpoints")).unwrap();
    assert!(
        project.fail(2, "train --out run --resume").contains("has an adapter but no checkpoint")
    );
    assert!(project.adapter("run") == adapter && project.log("run", "metrics.jsonl").len() == 1);
    assert!(
        project.fail(2, "train --out rnu --resume --steps 9").contains("holds no run to resume")
    );
}

#[test]
fn an_adapter_brings_its_model_and_its_runs_prompt() {
    let project = Project::new();
    project.run("train tiny.toml --out run --steps 1 --set prompt.system=Brief.");
    let explicit =
        "generate --model model --adapter bare --set prompt.system=Brief. --max-new-tokens 12 hi";
    fs::rename(tests::copy_of(&project.path("run/adapter")).keep(), project.path("bare")).unwrap();
    for adapter in ["run", "run/adapter", "run/checkpoints/step-000001"] {
        assert_eq!(
            project.run(&format!("generate --adapter {adapter} --max-new-tokens 12 hi")),
            project.run(explicit)
        );
    }
    let shown = project.run("train --from bare --show-config");
    let value = |key: &str| &shown.iter().find(|row| row["key"] == key).unwrap()["value"];
    assert!(
        value("model.name").as_str().unwrap().ends_with("/model") && value("model.lora.rank") == 4
    );
    for (key, value) in [("init_lora_weights", json!("pissa")), ("lora_alpha", json!(0))] {
        tests::edit_json(&project.path("bare/adapter_config.json"), &json!({ key: value }));
        assert!(project.fail(2, explicit).contains(key));
    }
}

#[test]
fn show_config_names_each_source_and_trains_nothing() {
    let project = Project::new();
    project.write(".env", "TEMPER_TRAIN__LR=0.9\nTEMPER_TRAIN__LR=0.5\n");
    let rows = project.run("train tiny.toml --profile twice --steps 9 --show-config");
    let shown = |key: &str| {
        rows.iter()
            .find(|row| row["key"] == key)
            .map(|row| (row["value"].clone(), row["source"].as_str().unwrap()))
    };
    assert_eq!(shown("train.steps"), Some((json!(9), "--steps")));
    assert_eq!(shown("train.epochs"), Some((json!(2), "tiny.toml [twice]")));
    assert_eq!(shown("train.lr"), Some((json!(0.5), "TEMPER_TRAIN__LR in .env")));
    assert_eq!(shown("algorithm.grpo.kl_coef"), Some((json!(0.04), "built-in defaults")));
    assert!(!project.path("runs").exists());
}

#[test]
fn the_quick_start_runs_on_the_real_model() {
    let project = Project::new();
    let rows =
        project.run("train --steps 1 --set train.batch_size=2 --set eval.tasks= --out quick");
    assert!(
        rows[0]["reward"].as_f64().unwrap() > 0.0 && rows[0]["grad_norm"].as_f64().unwrap() > 0.0
    );
    assert!(rows[0]["logprob_gap"].as_f64().unwrap() < 1e-3);
}

#[test]
fn the_benchmarks_prompts_and_completions_have_exact_lengths() {
    let project = Project::new();
    let rows = project.run("train --profile bench --model model --steps 1 --out bench");
    assert!(rows[0]["completion_tokens"] == 64.0 && rows[0]["flat_groups"] == 0.0);
    let rollouts = project.log("bench", "rollouts.jsonl");
    let prompts: Vec<_> = rollouts
        .iter()
        .map(|row| tests::ids(&row["segments"][0]["turns"][0]["context"]).len())
        .collect();
    assert_eq!(prompts, [128; 16]);
}

#[test]
fn a_step_keeps_to_its_token_budget() {
    let project = Project::new();
    let settings = "--set sampling.ignore_stop_tokens=true --set sampling.max_new_tokens=200 --set train.step_tokens=60";
    let rows = project.run(&format!("train tiny.toml --steps 2 {settings}"));
    for row in rows {
        assert!((10.0..20.0).contains(&row["completion_tokens"].as_f64().unwrap()), "{row}");
        assert_eq!(row["truncated"], 1.0);
    }
}

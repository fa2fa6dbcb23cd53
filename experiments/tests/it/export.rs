//! Adapters and merged models, as Temper, transformers and PEFT load them.

use std::collections::BTreeMap;
use std::fs;

use rlcore::{Adapter, Json};
use serde_json::json;
use tests::{FAMILIES, assert_close, copy_of, floats, golden};

use crate::Project;

const ROWS: &str = r#"{"messages":[{"role":"user","content":"Print 1."}],"completion_ids":[112,114,105,110,116,40,49,41,258]}
{"messages":[{"role":"system","content":"Brief."},{"role":"user","content":"héllo"}],"completion_ids":[7,200,31,258]}
"#;

/// Has a run of each `(name, settings)`.
fn trained(runs: &[(&str, &str)]) -> Project {
    let project = Project::new();
    project.write("rows.jsonl", ROWS);
    for family in FAMILIES {
        fs::rename(copy_of(&golden(&format!("{family}/model"))).keep(), project.path(family))
            .unwrap();
    }
    for (name, settings) in runs {
        project.run(&format!("train tiny.toml --steps 2 --out {name} {settings}"));
    }
    project
}

fn logprobs(rows: &[Json]) -> Vec<f32> {
    rows.iter().flat_map(|row| floats(&row["logprobs"])).collect()
}

fn score(project: &Project, flags: &str) -> Vec<f32> {
    logprobs(&project.run(&format!("score --device cpu {flags} rows.jsonl")))
}

fn gap(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).fold(0.0, |most, (a, b)| (a - b).abs().max(most))
}

#[test]
#[ignore = "needs transformers and PEFT"]
fn transformers_and_peft_load_both_exports_and_give_our_logprobs() {
    let real =
        "--model HuggingFaceTB/SmolLM2-135M-Instruct --set train.lr=1e-3 --set train.batch_size=1";
    let runs = [
        ("a", "--model llama"),
        ("b", "--model qwen2"),
        ("c", "--model qwen3"),
        ("real", real),
        ("nf4", "--model qwen3 --set model.quant=nf4"),
    ];
    let (project, mut exports) = (trained(&runs), Vec::new());
    for (run, _) in runs {
        let shard = if run == "real" { 200.0 } else { 0.3 };
        let merged =
            project.run(&format!("export {run} --merge --shard-mib {shard} --to {run}-merged"));
        assert!(merged[0]["shards"].as_u64().unwrap() > 1 && merged[0]["step"] == 2);
        project.run(&format!("export {run} --to {run}-adapter"));
        exports.push((run, format!("{run}-merged")));
        // PEFT would need bitsandbytes for that base.
        exports.extend((run != "nf4").then(|| (run, format!("{run}-adapter"))));
    }
    let folders = Vec::from_iter(exports.iter().map(|(_, folder)| folder.as_str())).join(" ");
    let loaded = project.peer("logprobs.py", &format!("rows.jsonl {folders}"));
    assert_eq!(loaded.len(), 9);
    let scored = BTreeMap::from(runs.map(|(run, _)| {
        (run, project.run(&format!("score --device cpu --adapter {run} rows.jsonl")))
    }));
    for ((run, folder), theirs) in exports.iter().zip(&loaded) {
        let ours = &scored[run];
        let rows = theirs["rows"].as_array().unwrap();
        assert!(rows.iter().zip(ours).all(|(a, b)| a["prompt_ids"] == b["prompt_ids"]), "{folder}");
        println!("{folder}: {:e}", gap(&logprobs(rows), &logprobs(ours)));
        assert_close(&logprobs(rows), &logprobs(ours), 2e-3);
        let base = (*run == "real").then_some("HuggingFaceTB/SmolLM2-135M-Instruct");
        assert!(
            theirs["dtype"] == "float32" && theirs["card"]["base_model"] == json!(base),
            "{theirs}"
        );
    }
    // Training moved them by far more than that.
    for (run, model) in [("a", "llama"), ("real", "HuggingFaceTB/SmolLM2-135M-Instruct")] {
        let before = score(&project, &format!("--model {model}"));
        assert!(gap(&logprobs(&scored[run]), &before) > 0.05, "{run}");
    }
}

#[test]
fn an_nf4_run_merges_onto_the_weights_that_it_trained_with() {
    let project = trained(&[("run", "--set model.quant=nf4")]);
    let (in_nf4, dense) =
        (score(&project, "--adapter run"), score(&project, "--adapter run --quant none"));
    assert!(gap(&in_nf4, &dense) > 0.01);
    for (flags, base, expected, words) in [
        ("--to trained", "nf4", &in_nf4, "rounded to NF4, and decoded"),
        (
            "--base original --to original",
            "original",
            &dense,
            "although it was trained on them in NF4",
        ),
    ] {
        let row = &project.run(&format!("export run --merge {flags}"))[0];
        let folder = row["out"].as_str().unwrap();
        assert_eq!(row["base"], base);
        assert_close(&score(&project, &format!("--model {folder}")), expected, 1e-4);
        assert!(
            fs::read_to_string(project.path(folder).join("README.md")).unwrap().contains(words)
        );
    }

    project.run("export run --to bare");
    assert_eq!(project.run("export bare --merge --to later")[0]["base"], "nf4");
    assert_eq!(score(&project, "--adapter bare"), in_nf4);

    // A base that bitsandbytes saved has only those.
    for file in ["config.json", "model.safetensors"] {
        fs::copy(golden("bitsandbytes/nested").join(file), project.path("llama").join(file))
            .unwrap();
    }
    project.run("train tiny.toml --steps 1 --model llama --out saved");
    assert_eq!(project.run("export saved --merge --to dense")[0]["base"], "nf4");
    assert_close(&score(&project, "--model dense"), &score(&project, "--adapter saved"), 1e-4);
    assert!(project.json("dense/config.json").get("quantization_config").is_none());
    assert!(
        project
            .fail(2, "export saved --merge --base original --to no")
            .contains("has no original weights")
    );
}

#[test]
fn a_small_update_survives_in_f32_and_rounding_is_never_silent() {
    let project = trained(&[]);
    let mut adapter = Adapter::read(&golden("qwen2/adapter")).unwrap();
    // Each weight gains 12 / 4 * 4 * 0.01 * x = 1e-4.
    for (name, matrix) in &mut adapter.weights.0 {
        matrix.values.fill(if name.contains("lora_A") { 0.01 } else { 1e-4 / 0.12 });
    }
    adapter.write(&project.path("small")).unwrap();
    adapter.weights.0.values_mut().for_each(|matrix| matrix.values.fill(0.0));
    adapter.write(&project.path("zero")).unwrap();
    let weights = |adapter: &str, dtype: &str| {
        let to = format!("{adapter}-{dtype}");
        let said = project
            .said(&format!("export {adapter} --model qwen2 --merge --dtype {dtype} --to {to}"));
        let file = fs::read(project.path(&to).join("model.safetensors")).unwrap();
        let tensors = safetensors::SafeTensors::deserialize(&file).unwrap();
        let bytes = tensors.tensor("model.layers.1.mlp.up_proj.weight").unwrap().data();
        (Vec::from_iter(bytes.as_chunks().0.iter().map(|four| f32::from_le_bytes(*four))), said)
    };
    let ((before, _), (after, said)) = (weights("zero", "f32"), weights("small", "f32"));
    assert_close(&after, &Vec::from_iter(before.iter().map(|weight| weight + 1e-4)), 1e-7);
    assert!(
        !said.contains("rounding") && weights("small", "bf16").1.contains("rounding to bfloat16")
    );
    assert!(!weights("zero", "bf16").1.contains("rounding"));
    assert_eq!(score(&project, "--model zero-bf16"), score(&project, "--model qwen2"));
}

#[test]
fn an_adapter_has_pefts_names_and_one_that_matches_nothing_is_refused() {
    let project = trained(&[("run", "--model qwen2")]);
    project.run("export run --to out");
    let (mut adapter, hidden) = (
        Adapter::read(&project.path("out")).unwrap(),
        project.json("qwen2/config.json")["hidden_size"].take(),
    );
    let first =
        &adapter.weights.0["base_model.model.model.layers.0.self_attn.q_proj.lora_A.weight"];
    assert_eq!(json!(first.shape), json!([4, hidden]));
    let renamed = adapter
        .weights
        .0
        .into_iter()
        .map(|(name, matrix)| (name.replacen(".model", "", 1), matrix));
    adapter.weights.0 = renamed.collect();
    adapter.write(&project.path("short")).unwrap();
    for command in ["export short --merge --to no", "train tiny.toml --from short"] {
        assert!(project.fail(2, command).contains("matches no linear layer"), "{command}");
    }
}

#[test]
fn an_export_overwrites_nothing_and_takes_no_other_weights_or_damaged_checkpoint() {
    let project = trained(&[("run", "--model qwen2 --set prompt.system=`<b>`")]);
    let before = project.listing("");
    assert!(project.fail(2, "export run --to model").contains("is no empty folder"));
    tests::edit_json(&project.path("qwen2/config.json"), &json!({ "rms_norm_eps": 1e-5 }));
    assert!(project.fail(2, "export run --merge --to out").contains("are not those of the run"));
    assert!(project.fail(2, "export run/adapter --merge --to out").contains("are not those"));
    assert_eq!(project.listing(""), before);

    project.write("run/checkpoints/step-000002/optimizer.json", "");
    assert!(project.fail(2, "export run/checkpoints/step-000002 --to out").contains("is damaged"));
    assert!(project.fail(2, "train --from run/checkpoints/step-000002").contains("is damaged"));
    fs::create_dir(project.path("out")).unwrap();
    assert_eq!(project.run("export run --merge --model model --to out")[0]["step"], 1);
    let files = "README.md chat_template.jinja config.json generation_config.json model.safetensors tokenizer.json tokenizer_config.json";
    assert_eq!(project.listing("out").join(" "), files);
    let card = fs::read_to_string(project.path("out/README.md")).unwrap();
    assert!(
        card.contains("`` prompt.system = \"`<b>`\" ``")
            && !card.contains(project.0.path().to_str().unwrap()),
        "{card}"
    );
}

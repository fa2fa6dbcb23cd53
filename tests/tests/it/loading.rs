//! Model folders and adapters, good and bad.

use std::fs;
use std::path::Path;

use half::{bf16, f16};
use rlcore::{Adapter, BadInput, Config, Weights};
use rltrain::Policy;
use safetensors::{Dtype, SafeTensors};
use serde_json::json;
use tempfile::TempDir;
use tests::{assert_close, config, copy_of, edit_json, golden, rows};

use crate::reference::{adapted, column, score};
use crate::scripted::{Tensors, write_tensors};

#[track_caller]
fn assert_refused(config: &Config, words: &[&str]) {
    let error = config.build::<dyn Policy>().err().unwrap();
    let message = format!("{error:#}");
    assert!(error.is::<BadInput>() && words.iter().all(|word| message.contains(word)), "{message}");
}

fn check_llama(config: &Config, temperature: f64, key: &str) {
    let rows = rows(&golden("llama/logprobs.jsonl"));
    let policy = config.build::<dyn Policy>().unwrap();
    assert_close(
        &score(policy.as_ref(), &rows, temperature, Weights::Current),
        &column(&rows, key),
        2e-4,
    );
}

fn with_adapter(folder: &Path, settings: &[&str]) -> Config {
    let adapter = format!("model.adapter={}", folder.display());
    config(&golden("llama/model"), &[&[adapter.as_str()], settings].concat())
}

#[test]
fn f16_and_f32_weights_give_the_same_logprobs() {
    for dtype in [Dtype::F16, Dtype::F32] {
        let model = copy_of(&golden("llama/model"));
        let path = model.path().join("model.safetensors");
        let bytes = fs::read(&path).unwrap();
        let mut tensors = Tensors::new();
        for (name, view) in SafeTensors::deserialize(&bytes).unwrap().tensors() {
            let values =
                view.data().as_chunks().0.iter().map(|pair| bf16::from_le_bytes(*pair).to_f32());
            let data = match dtype {
                Dtype::F16 => values.flat_map(|value| f16::from_f32(value).to_le_bytes()).collect(),
                _ => values.flat_map(f32::to_le_bytes).collect(),
            };
            tensors.insert(name, (dtype, view.shape().to_vec(), data));
        }
        write_tensors(&path, &tensors);
        check_llama(&config(model.path(), &[]), 1.0, "base");
    }
}

#[test]
fn files_saved_on_windows_read_like_clean_ones() {
    let model = copy_of(&golden("llama/model"));
    for file in [
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "chat_template.jinja",
    ] {
        let path = model.path().join(file);
        fs::write(
            &path,
            format!("\u{feff}{}", fs::read_to_string(&path).unwrap().replace('\n', "\r\n")),
        )
        .unwrap();
    }
    let fingerprint =
        |folder: &Path| config(folder, &[]).build::<dyn Policy>().unwrap().fingerprint();
    assert_eq!(fingerprint(model.path()), fingerprint(&golden("llama/model")));
    assert_ne!(fingerprint(model.path()), fingerprint(&golden("qwen3/model")));
}

#[test]
fn a_config_that_cannot_be_honoured_is_refused_by_its_key() {
    let cases = [
        (
            json!({ "model_type": "qwen2_moe" }),
            &["unsupported architecture", "Did you mean `qwen2`?"][..],
        ),
        (
            json!({ "model_type": "gpt2", "hidden_size": null }),
            &["unsupported architecture", "llama, qwen2, qwen3"],
        ),
        (json!({ "hidden_size": null }), &["config.json", "missing field `hidden_size`"]),
        (json!({ "num_attention_heads": 0 }), &["`num_attention_heads` is 0"]),
        (json!({ "num_key_value_heads": 3 }), &["must divide"]),
        (json!({ "hidden_act": "gelu" }), &["`hidden_act` is gelu"]),
        (json!({ "use_sliding_window": true }), &["`use_sliding_window`"]),
        (json!({ "quantization_config": {} }), &["`quantization_config`"]),
        (json!({ "rope_scaling": { "type": "longrope" } }), &["unknown RoPE scaling `longrope`"]),
        (json!({ "rope_scaling": { "type": "linear" } }), &["needs a positive `factor`"]),
        (
            json!({ "intermediate_size": 64 }),
            &["gate_proj.weight` is [192, 128], but config.json calls for [64, 128]"],
        ),
        (json!({ "num_hidden_layers": 3 }), &["have no `model.layers.2."]),
        (json!({ "num_hidden_layers": 1 }), &["`model.layers.1.", "has no place"]),
    ];
    for (change, words) in cases {
        let model = copy_of(&golden("qwen2/model"));
        edit_json(&model.path().join("config.json"), &change);
        assert_refused(&config(model.path(), &[]), words);
    }
}

#[test]
fn a_truncated_or_missing_file_is_refused_by_name() {
    let model = copy_of(&golden("qwen2/model"));
    for file in ["model-00002-of-00002.safetensors", "tokenizer.json", "config.json"] {
        let path = model.path().join(file);
        let whole = fs::read(&path).unwrap();
        for len in [whole.len() - 2, 100, 5, 0] {
            fs::write(&path, &whole[..len]).unwrap();
            assert_refused(&config(model.path(), &[]), &[file]);
        }
        fs::remove_file(&path).unwrap();
        assert_refused(&config(model.path(), &[]), &["has no", file]);
        fs::write(&path, whole).unwrap();
    }
    assert_refused(&config(&model.path().join("absent"), &[]), &["neither a folder nor a Hub id"]);
}

#[test]
fn an_adapter_computes_the_same_at_a_higher_rank_and_another_alpha() {
    check_llama(
        &with_adapter(&golden("llama/adapter"), &["model.lora.rank=9", "model.lora.alpha=5"]),
        0.7,
        "adapter",
    );
    assert_refused(
        &with_adapter(&golden("llama/adapter"), &["model.lora.rank=2"]),
        &["rank 4", "`model.lora.rank`"],
    );
}

#[test]
fn an_adapter_comes_back_under_pefts_names() {
    let written = adapted(&golden("qwen3"), &[]).build::<dyn Policy>().unwrap().adapter().unwrap();
    assert!(written.weights == Adapter::read(&golden("qwen3/adapter")).unwrap().weights);
}

#[test]
fn an_adapter_that_does_not_fit_is_refused() {
    assert_refused(
        &with_adapter(&golden("qwen3/adapter"), &[]),
        &["q_proj.lora_B.weight` is [192, 4]", "another model"],
    );
    let mut adapter = Adapter::read(&golden("llama/adapter")).unwrap();
    let folder = TempDir::new().unwrap();
    adapter.weights.0 = adapter
        .weights
        .0
        .into_iter()
        .map(|(name, m)| (name.replacen(".model", "", 1), m))
        .collect();
    adapter.write(folder.path()).unwrap();
    assert_refused(
        &with_adapter(folder.path(), &[]),
        &["`base_model.model.layers.0.", "matches no linear layer"],
    );
}

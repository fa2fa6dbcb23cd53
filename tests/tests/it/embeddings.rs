//! Heads that differ from a tied embedding, and adapters that bring their own.

use std::fs;
use std::path::Path;

use rlcore::{Adapter, BadInput, Config, Json, Weights, text};
use rltrain::Policy;
use safetensors::SafeTensors;
use serde_json::json;
use tempfile::TempDir;
use tests::{assert_close, case, config, copy_of, edit_json, floats, golden, rows};

use crate::reference::{column, score};
use crate::scripted::{Tensors, write_tensors};

const EMBEDDING: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";
const OWN_HEAD: [f32; 5] = [-6.2157, -5.1337, -4.8145, -7.6342, -5.6313];

/// The tensors of all of a folder's files.
fn tensors(folder: &Path) -> Tensors {
    let mut tensors = Tensors::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().is_some_and(|extension| extension == "safetensors") {
            for (name, view) in SafeTensors::deserialize(&fs::read(path).unwrap()).unwrap().iter() {
                tensors
                    .insert(name.into(), (view.dtype(), view.shape().into(), view.data().into()));
            }
        }
    }
    tensors
}

fn logprobs(config: &Config, rows: &[Json]) -> Vec<f32> {
    score(config.build::<dyn Policy>().unwrap().as_ref(), rows, 1.0, Weights::Current)
}

fn with_adapter(model: &Path, adapter: &Path) -> Config {
    config(model, &[&format!("model.adapter={}", adapter.display())])
}

/// The model with `adapter` merged in, whose config must say whether its head is tied.
fn merged(config: &Config, adapter: &Adapter) -> TempDir {
    let to = TempDir::new().unwrap();
    let layout = models::Layout::Safetensors { folder: to.path(), shard_bytes: u64::MAX };
    let done = models::merge(&config.model, adapter, models::Format::F32, layout).unwrap();
    assert_eq!(done.fingerprint, config.build::<dyn Policy>().unwrap().fingerprint());
    let stated: Json = text::read_json(&to.path().join("config.json")).unwrap();
    assert_eq!(stated["tie_word_embeddings"], !tensors(to.path()).contains_key(HEAD));
    to
}

/// Qwen2's weights under a config that says that they are tied.
fn falsely_tied() -> TempDir {
    let model = copy_of(&golden("qwen2/model"));
    edit_json(&model.path().join("config.json"), &json!({ "tie_word_embeddings": true }));
    model
}

/// An adapter of a row of `embeddings.jsonl`, with no update.
fn negating(row: &Json) -> TempDir {
    let family = golden(row["family"].as_str().unwrap());
    let base = tensors(&family.join("model"));
    let mut saved = Tensors::new();
    for name in row["saved"].as_array().unwrap().iter().map(|name| name.as_str().unwrap()) {
        let own = base.get(name.trim_start_matches("base_model.model."));
        let (dtype, shape, mut bytes) = own.unwrap_or(&base[EMBEDDING]).clone();
        bytes.iter_mut().skip(1).step_by(2).for_each(|high| *high ^= 0x80);
        saved.insert(name.into(), (dtype, shape, bytes));
    }
    let adapter = copy_of(&family.join("adapter"));
    write_tensors(&adapter.path().join("adapter_model.safetensors"), &saved);
    edit_json(&adapter.path().join("adapter_config.json"), &row["options"]);
    adapter
}

#[test]
fn a_head_that_differs_from_a_tied_embedding_is_used_planned_and_merged() {
    let model = falsely_tied();
    let rows = rows(&case("tied-flag-with-own-head/row.jsonl"));
    assert_close(&logprobs(&config(model.path(), &[]), &rows), &OWN_HEAD, 2e-4);
    for quant in ["model.quant=none", "model.quant=nf4"] {
        let tied = config(model.path(), &[quant]);
        let untied = config(&golden("qwen2/model"), &[quant]);
        let expected = logprobs(&untied, &rows);
        assert_eq!(logprobs(&tied, &rows), expected);
        let [plan, right] = [&tied, &untied].map(|config| models::plan(config).unwrap());
        assert_eq!(json!(plan.phases), json!(right.phases));
        let whole = merged(&tied, &tied.build::<dyn Policy>().unwrap().adapter().unwrap());
        assert_close(&logprobs(&config(whole.path(), &[]), &rows), &expected, 2e-4);
    }
}

#[test]
#[cfg(all(feature = "gpu", target_os = "linux"))]
#[ignore = "needs the emulator"]
fn a_gpu_uses_that_head_too() {
    tests::on_emulator(|| {
        let config = |model: &Path| config(model, &["device=cuda", "model.precision=bf16"]);
        let rows = rows(&case("tied-flag-with-own-head/row.jsonl"));
        let expected = logprobs(&config(&golden("qwen2/model")), &rows);
        assert_eq!(logprobs(&config(falsely_tied().path()), &rows), expected);
    });
}

#[test]
fn a_tied_matrix_may_be_stored_twice_or_as_the_head_alone() {
    let fingerprint =
        |model: &Path| config(model, &[]).build::<dyn Policy>().unwrap().fingerprint();
    let model = copy_of(&golden("llama/model"));
    let mut weights = tensors(model.path());
    weights.insert(HEAD.into(), weights[EMBEDDING].clone());
    for _ in 0..2 {
        write_tensors(&model.path().join("model.safetensors"), &weights);
        assert_eq!(fingerprint(model.path()), fingerprint(&golden("llama/model")));
        weights.remove(EMBEDDING);
    }
}

#[test]
fn a_head_that_the_config_ties_stays_out_of_the_fingerprint_that_stored_runs_have() {
    let fingerprint =
        |model: &Path| config(model, &[]).build::<dyn Policy>().unwrap().fingerprint();
    let model = falsely_tied();
    let with_head = fingerprint(model.path());
    let mut weights = tensors(model.path());
    weights.remove(HEAD).unwrap();
    write_tensors(&model.path().join("model.safetensors"), &weights);
    assert_eq!(with_head, fingerprint(model.path()));
}

#[test]
fn unchanged_embeddings_in_an_adapter_change_nothing_and_are_not_carried_on() {
    let config =
        with_adapter(&golden("qwen2/model"), &case("adapter-with-saved-embeddings/adapter"));
    let found = logprobs(&config, &rows(&case("adapter-with-saved-embeddings/row.jsonl")));
    assert_close(&found, &[-5.5959, -4.8769, -5.4792, -7.1491, -5.2239], 2e-4);
    assert_eq!(config.build::<dyn Policy>().unwrap().adapter().unwrap().embeddings, None);
}

#[test]
fn changed_embeddings_match_peft_and_reach_checkpoints_and_merges() {
    for row in rows(&golden("embeddings.jsonl")) {
        let model = golden(row["family"].as_str().unwrap()).join("model");
        let check = |config: &Config| {
            let found = logprobs(config, std::slice::from_ref(&row));
            assert_close(&found, &floats(&row["logprobs"]), 2e-4);
        };
        let initial = negating(&row);
        let start = with_adapter(&model, initial.path());
        check(&start);
        let mut policy = start.build::<dyn Policy>().unwrap();
        let saved = TempDir::new().unwrap();
        policy.adapter().unwrap().write(saved.path()).unwrap();
        check(&with_adapter(&model, saved.path()));
        let adapter = Adapter::read(saved.path()).unwrap();
        policy.load(&adapter).unwrap();
        check(&config(merged(&start, &adapter).path(), &[]));
    }
}

#[tokio::test]
async fn a_sampler_refuses_an_adapter_that_needs_other_embeddings() {
    let rows = rows(&golden("embeddings.jsonl"));
    let model = golden("qwen2/model");
    let initial = negating(&rows[0]);
    let policies = [config(&model, &[]), with_adapter(&model, initial.path())]
        .map(|config| config.build::<dyn Policy>().unwrap());
    for (own, other) in [(&policies[0], &policies[1]), (&policies[1], &policies[0])] {
        own.sampler().load(&own.adapter().unwrap(), 1).await.unwrap();
        let refusal = own.sampler().load(&other.adapter().unwrap(), 2).await.unwrap_err();
        assert!(refusal.is::<BadInput>() && refusal.to_string().contains(EMBEDDING), "{refusal}");
    }
    let found = score(policies[1].as_ref(), &rows[..1], 1.0, Weights::Reference);
    assert_close(&found, &column(&rows[..1], "logprobs"), 2e-4);
}

#[test]
fn a_resized_embedding_and_other_saved_modules_are_refused() {
    let base = tensors(&golden("qwen2/model"));
    let others = [
        (EMBEDDING, "model.layers.0.mlp.up_proj.weight", "tokens were added"),
        ("model.norm.weight", "model.norm.weight", "only the embedding and the head"),
        ("model.layers.0.mlp.up_proj.weight", EMBEDDING, "matches no linear layer"),
    ];
    for (name, like, words) in others {
        let adapter = copy_of(&golden("qwen2/adapter"));
        let saved = [(format!("base_model.model.{name}"), base[like].clone())].into();
        write_tensors(&adapter.path().join("adapter_model.safetensors"), &saved);
        let config = with_adapter(&golden("qwen2/model"), adapter.path());
        let refusal = config.build::<dyn Policy>().err().unwrap();
        assert!(refusal.is::<BadInput>() && format!("{refusal:#}").contains(words), "{refusal:#}");
    }
}

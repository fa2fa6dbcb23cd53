//! Parity with transformers, PEFT and TRL.

use rlcore::Weights;
use rltrain::Policy;
use serde_json::json;
use tests::{assert_close, config, copy_of, edit_json, floats, golden, rows};

use crate::reference;

#[test]
fn logprobs_match_transformers_and_peft() {
    reference::check_logprobs(&golden(""), &[]);
}

#[test]
fn grpo_loss_and_gradients_match_trl() {
    reference::check_grpo(&golden(""), &[]);
}

#[test]
fn the_variants_losses_and_gradients_match_trl() {
    reference::check_variants(&golden(""));
}

#[test]
fn nf4_bytes_match_bitsandbytes() {
    reference::check_nf4_bytes(&golden(""));
}

#[test]
fn checkpoints_saved_by_bitsandbytes_load() {
    for (name, quant) in [("nested", "model.quant=none"), ("plain", "model.quant=nf4")] {
        let model = copy_of(&golden("llama/model"));
        let saved = golden(&format!("bitsandbytes/{name}"));
        for file in ["config.json", "model.safetensors"] {
            std::fs::copy(saved.join(file), model.path().join(file)).unwrap();
        }
        let rows = rows(&saved.join("logprobs.jsonl"));
        let policy = config(model.path(), &[quant]).build::<dyn Policy>().unwrap();
        let found = reference::score(policy.as_ref(), &rows, 1.0, Weights::Current);
        assert_close(&found, &reference::column(&rows, "base"), 2e-4);
    }
}

#[tokio::test]
async fn smollm2_from_the_hub_matches_transformers() {
    reference::check_smollm2(&golden("")).await;
}

#[test]
fn rope_scalings_in_the_older_spelling_match_transformers() {
    for row in rows(&golden("rope.jsonl")) {
        let model = copy_of(&golden("qwen2/model"));
        let older = json!({ "rope_parameters": null, "rope_theta": 1e6, "rope_scaling": row["rope_scaling"] });
        edit_json(&model.path().join("config.json"), &older);
        let policy = config(model.path(), &[]).build::<dyn Policy>().unwrap();
        let found =
            reference::score(policy.as_ref(), std::slice::from_ref(&row), 1.0, Weights::Current);
        assert_close(&found, &floats(&row["base"]), 2e-4);
    }
}

#[test]
fn chunks_change_neither_logprobs_nor_gradients() {
    reference::check_logprobs(&golden(""), &["memory.chunk_tokens=16"]);
    reference::check_grpo(&golden(""), &["memory.chunk_tokens=16"]);
}

#[test]
#[cfg(feature = "gpu")]
#[ignore = "needs a Vulkan device"]
fn the_gpu_kernels_match_transformers_peft_and_trl() {
    reference::check_logprobs(&golden(""), &["device=wgpu"]);
    reference::check_grpo(&golden(""), &["device=wgpu"]);
}

#[test]
#[cfg(all(feature = "gpu", target_os = "linux"))]
#[ignore = "needs the emulator and scripts/peers.sh"]
fn the_tensor_core_kernels_are_within_twice_pytorchs_error_in_bf16() {
    tests::on_emulator(|| reference::check_bf16(&golden("")));
}

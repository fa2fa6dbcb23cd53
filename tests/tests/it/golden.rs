//! Parity with transformers, PEFT and TRL.

use rlcore::Weights;
use rltrain::Policy;
use serde_json::json;
use tests::{assert_close, config, copy_of, edit_json, floats, golden, rows};

use crate::reference;

#[test]
fn logprobs_match_transformers_and_peft() {
    reference::check_logprobs(&golden(""));
}

#[test]
fn grpo_loss_and_gradients_match_trl() {
    reference::check_grpo(&golden(""));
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

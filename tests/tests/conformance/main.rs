//! Conformance with the reference material in `../shared`, which is not part of the repository.

#[path = "../it/reference.rs"]
mod reference;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use experiments as _;
use rlcore::{Json, Message, Program, Sandbox, Status, Template, text};
use serde_json::json;
use tests::{config, copy_of, golden, rows};

fn shared(path: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared").join(path);
    assert!(path.exists(), "{} is missing", path.display());
    path
}

/// A Qwen model's real config, template and vocabulary. The two releases share their merges.
fn qwen(name: &str) -> Arc<dyn Template> {
    let (model, older) = (
        copy_of(&shared(&format!("public/model-configs/{name}"))),
        shared("public/model-configs/qwen2.5-7b"),
    );
    let mut tokenizer: Json = text::read_json(&golden("qwen2/model/tokenizer.json")).unwrap();
    let merges = text::read(&older.join("merges.txt")).unwrap();
    tokenizer["model"]["merges"] =
        merges.lines().filter(|line| !line.starts_with("#version")).collect();
    tokenizer["model"]["vocab"] = text::read_json(&older.join("vocab.json")).unwrap();
    let settings: Json = text::read_json(&model.path().join("tokenizer_config.json")).unwrap();
    let added = settings["added_tokens_decoder"].as_object().unwrap().iter().map(|(id, token)| {
        let mut token = token.clone();
        token["id"] = json!(id.parse::<u32>().unwrap());
        token
    });
    tokenizer["added_tokens"] = added.collect();
    fs::write(model.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
    models::template(&config(model.path(), &[]).model).unwrap()
}

#[test]
fn logprobs_match_transformers_and_peft() {
    reference::check_logprobs(&shared("golden"), &[]);
}

#[test]
fn grpo_loss_and_gradients_match_trl() {
    reference::check_grpo(&shared("golden"), &[]);
}

#[test]
#[cfg(all(feature = "gpu", target_os = "linux"))]
fn the_tensor_core_kernels_are_within_twice_pytorchs_error_in_bf16() {
    tests::on_emulator(|| reference::check_bf16(&shared("golden")));
}

#[test]
fn the_variants_losses_and_gradients_match_trl() {
    reference::check_variants(&shared("golden"));
}

#[test]
fn nf4_bytes_match_bitsandbytes() {
    reference::check_nf4_bytes(&shared("golden"));
}

#[tokio::test]
async fn smollm2_matches_transformers() {
    reference::check_smollm2(&shared("golden")).await;
}

#[test]
fn qwens_templates_keep_the_prefix_and_the_newline_over_turns() {
    for (name, context) in [("qwen2.5-7b", 32_768), ("qwen3-4b", 40_960)] {
        let template = qwen(name);
        assert_eq!(template.context_len(), context);
        let chat = [
            Message::new("system", "s"),
            Message::user("hi"),
            Message::assistant("<think>x</think>y"),
        ];
        let opening = "<|im_start|>system\ns<|im_end|>\n<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n";
        assert_eq!(template.render(&chat[..2]).unwrap(), template.encode(opening).unwrap());
        let sampled = template.encode("<think>x</think>y<|im_end|>").unwrap();
        assert_eq!(
            (template.parse(&sampled).unwrap(), sampled.last()),
            (chat[2].clone(), Some(&151_645))
        );
        for (role, text) in [("user", "z"), ("tool", "<tool_response>\nz\n</tool_response>")] {
            let added = template.extend(&chat, &sampled, &[Message::new(role, "z")]).unwrap();
            assert_eq!(added[..2], [198, 151_644]);
            let expected = format!("\n<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n");
            assert_eq!(added, template.encode(&expected).unwrap(), "{name}");
        }
    }
}

#[test]
fn qwens_templates_show_tools_and_their_calls_survive_decoding() {
    for template in ["qwen2.5-7b", "qwen3-4b"].map(qwen) {
        let tool = json!({ "type": "function", "function": { "name": "bash" } });
        let ids = template.render_with_tools(&[Message::user("hi")], &[tool]).unwrap();
        let shown = template.parse(&ids).unwrap().content;
        let listed =
            "<tools>\n{\"type\": \"function\", \"function\": {\"name\": \"bash\"}}\n</tools>";
        assert!(template.knows_tools() && shown.contains(listed), "{shown}");
        assert!(ids.contains(&151_657) && shown.contains("<tool_call>"));
    }
}

#[test]
fn qwen3_can_be_told_not_to_think() {
    let kwargs = [("enable_thinking".into(), json!(false))].into();
    let template = qwen("qwen3-4b").with_kwargs(&kwargs).unwrap().unwrap();
    let ids = template.render(&[Message::user("hi")]).unwrap();
    assert!(ids.ends_with(&[151_667, 271, 151_668, 271]));
    assert_eq!(template.opened_reasoning(&ids).unwrap(), None);
}

#[test]
fn a_long_text_that_fits_is_tokenized_as_one() {
    let template = qwen("qwen3-4b");
    let word = template.encode(" conversation").unwrap();
    assert_eq!(template.encode(&" conversation".repeat(8000)).unwrap(), word.repeat(8000));
}

#[tokio::test]
async fn the_bundled_tasks_are_the_benchmarks_and_their_solutions_pass() {
    let config = config(&golden("llama/model"), &[]);
    let sandbox = config.build::<dyn Sandbox>().unwrap();
    let python = config.executors().unwrap().remove(0).1;
    for name in ["train", "heldout"] {
        let path = shared(&format!("bench/{name}.jsonl"));
        let tasks = rltrain::load_tasks(&config, &path.to_string_lossy()).unwrap();
        assert_eq!(tasks.len(), rows(&path).len());
        assert_eq!(tasks, rltrain::load_tasks(&config, &format!("bundled:{name}")).unwrap());
        for task in tasks {
            let tests = serde_json::from_value(task.spec["tests"].clone()).unwrap();
            let program =
                Program::new(task.spec["solution"].as_str().unwrap(), &tests, &config.limits);
            assert_eq!(
                python.run(sandbox.as_ref(), &program).await.unwrap().status,
                Status::Ok,
                "{}",
                task.id
            );
        }
    }
}

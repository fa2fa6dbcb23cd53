//! On-policy distillation, from a teacher in the process or on a server.

use rlcore::Json;
use serde_json::json;

use crate::Project;
use crate::teacher::server::{Request, Response, Server};

const TRAIN: &str =
    "train tiny.toml --set algorithm.use=distill --set algorithm.distill.teacher=teacher";

fn with_teacher() -> Project {
    let project = Project::new();
    std::fs::rename(tests::copy_of(&tests::golden("qwen3/model")).keep(), project.path("teacher"))
        .unwrap();
    project
}

fn divergence(steps: &[Json]) -> f64 {
    steps.iter().map(|step| step["divergence"].as_f64().unwrap()).sum::<f64>() / steps.len() as f64
}

/// vLLM's reply for a teacher that is half sure of token 7 everywhere. Its other choice is an id
/// that only its padded output layer has.
fn vllm(request: &Request, tokenize: impl Fn(&str) -> Vec<u32>) -> Option<Response> {
    let Request { path, body, .. } = request;
    assert!(path == "/v1/completions" && body["model"] == "teacher" && body["max_tokens"] == 1);
    let choice = match body["prompt"].as_str() {
        Some(text) => json!({ "prompt_token_ids": tokenize(text) }),
        None => {
            assert_eq!(body["prompt_logprobs"], 2);
            let position = |(at, id): (usize, &Json)| {
                let mut scored = json!({ id.to_string(): { "logprob": -6.5, "rank": 9 } });
                scored["7"] = json!({ "logprob": -0.7, "rank": 1, "decoded_token": "(" });
                scored["300"] = json!({ "logprob": -3.0, "rank": 2, "decoded_token": "" });
                Some(scored).filter(|_| at > 0)
            };
            let positions = body["prompt"].as_array().unwrap().iter().enumerate().map(position);
            json!({ "prompt_logprobs": Vec::from_iter(positions) })
        }
    };
    Some(Response::Http(200, "", json!({ "choices": [choice] }).to_string()))
}

fn on(server: &Server) -> String {
    let url = server.url();
    format!(
        "{TRAIN} --set algorithm.distill.top_k=2 --set scorer.use=vllm --set scorer.vllm.urls=['{url}']"
    )
}

#[test]
fn the_student_nears_its_teacher_with_groups_of_one() {
    let settings =
        "--steps 40 --set sampling.group_size=1 --set train.batch_size=4 --set train.decay_steps=0";
    let steps = with_teacher().run(&format!("{TRAIN} {settings} --set train.save_every=0"));
    let (before, after) = (divergence(&steps[..3]), divergence(&steps[35..]));
    assert!(after < 0.8 * before, "{before} to {after}");
}

#[test]
fn a_run_that_adds_the_rewards_resumes_to_the_same_bits() {
    let project = with_teacher();
    let train = format!("{TRAIN} --set algorithm.distill.reward_coef=0.5");
    project.run(&format!("{train} --out whole"));
    project.run(&format!("{train} --out broken --steps 2 --set train.decay_steps=4"));
    project.run("train --out broken --resume --steps 4");
    project.assert_same_runs("whole", "broken");
    project.run(&format!("{TRAIN} --out plain"));
    assert!(project.adapter("plain") != project.adapter("whole"));
}

#[test]
fn a_teacher_with_another_vocabulary_or_no_name_is_refused() {
    let project = with_teacher();
    let mut tokenizer = project.json("teacher/tokenizer.json");
    let vocabulary = &mut tokenizer["model"]["vocab"];
    (vocabulary["a"], vocabulary["b"]) = (vocabulary["b"].clone(), vocabulary["a"].clone());
    project.write("teacher/tokenizer.json", &tokenizer.to_string());
    let refusal = project.fail(2, TRAIN);
    assert!(
        refusal.contains("another vocabulary: its token 64 is `b`, and the student's is `a`"),
        "{refusal}"
    );
    assert!(
        project
            .fail(2, "train tiny.toml --set algorithm.use=distill")
            .contains("`teacher` is empty")
    );
    assert!(!project.path("runs").exists());
}

#[test]
fn a_vllm_server_teaches_unless_it_tokenizes_otherwise() {
    let project = Project::new();
    let model = tests::config(&project.path("model"), &[]).model.clone();
    let template = models::template(&model).unwrap();
    let server =
        Server::hooked([], move |_, request| vllm(request, |text| template.encode(text).unwrap()));
    let steps = project.run(&format!("{} --steps 20 --set train.decay_steps=0", on(&server)));
    assert!(divergence(&steps[17..]) < 0.8 * divergence(&steps[..2]), "{steps:?}");

    let warm = format!("{} --set sampling.temperature=0.7", on(&server));
    assert!(project.fail(2, &warm).contains("vLLM scores a prompt only at 1"));
    let other = Server::hooked([], |_, request| {
        vllm(request, |text| text.bytes().map(u32::from).collect())
    });
    assert!(project.fail(2, &on(&other)).contains("another vocabulary"));
}

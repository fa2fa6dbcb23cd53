//! What particular services ask of a client.

use serde_json::json;

use super::good;
use super::server::{Response, Server};
use crate::Project;

#[test]
fn a_model_that_refuses_a_temperature_is_asked_without() {
    let server = Server::hooked(good(1), |_, request| {
        let message = "Unsupported value: 'temperature' does not support 0.8 with this model.";
        let error = json!({ "message": message, "code": "unsupported_value" });
        request.body.get("temperature").map(|_| Response::error(400, error))
    });
    let (report, log, _) = Project::taught_by(&server.url()).synth(1, "");
    assert!(report["kept"] == 1 && !log.contains("takes no JSON schema"), "{log}");
    assert_eq!(server.requests().len(), 3);
}

#[test]
fn ollama_is_asked_for_a_context_that_holds_the_prompt() {
    let server = Server::hooked([], |_, request| {
        let body = match &*request.path {
            "/api/version" => json!({ "version": "0.24.0" }),
            "/api/chat" => {
                json!({ "message": { "content": "No." }, "done_reason": "stop", "eval_count": 7, "prompt_eval_count": 2 })
            }
            _ => json!({ "system_fingerprint": "fp_ollama", "choices": [] }),
        };
        Some(Response::Http(200, "", body.to_string()))
    });
    let settings =
        "--set tasks.teacher.max_misses=1 --set oai.max_tokens=100 --set tasks.teacher.prompt=";
    let project = Project::taught_by(&server.url());
    let (report, log, _) = project.synth(1, &format!("{settings}{}", "a1.".repeat(7000)));
    assert!(report["dropped"]["unreadable"].is_u64(), "{report} {log}");
    let asked = server.requests().pop().unwrap().body;
    assert_eq!(json!([asked["truncate"], asked["options"]["num_predict"]]), json!([false, 100]));
    assert!(
        asked["options"]["num_ctx"].as_u64() > Some(7000) && asked["format"].is_object(),
        "{asked}"
    );
}

//! The endpoint, with the real clients.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use rlcore::Json;
use serde_json::json;
use tests::{edit_json, golden};

use crate::{Project, findings, succeeded};

const AGENTS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/agents");

pub struct Running(pub Child);

/// Starts the `temper serve` that `command` runs. The row has its URL and token.
pub fn start(mut command: Command) -> (Running, Json) {
    command.args(["--model", "model", "--device", "cpu", "--listen", "127.0.0.1:0", "--json"]);
    command.env_remove("TEMPER_SERVE_TOKEN").stdout(Stdio::piped());
    let mut server = Running(command.spawn().unwrap());
    let line = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (server, line.parse().unwrap())
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
#[ignore = "needs OpenAI's client"]
fn openais_client_gets_the_same_reply_whole_and_streamed_and_a_stranger_gets_none() {
    let project = Project::new();
    let (_server, ready) = start(project.command("serve --set sampling.ignore_stop_tokens=true"));
    let mut client = Command::new(format!("{AGENTS}/bin/python"));
    client.env_clear().arg("-I").arg(golden("../peers/client.py"));
    client.env("OPENAI_BASE_URL", ready["url"].as_str().unwrap());
    let output = client.env("OPENAI_API_KEY", ready["token"].as_str().unwrap()).output().unwrap();
    succeeded(output.clone());
    let found = findings(&output).remove(0);

    let (whole, chunks) = (&found["whole"], found["chunks"].as_array().unwrap());
    let pieces = chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str());
    assert!(pieces.clone().count() > 2);
    assert_eq!(whole["choices"][0]["message"]["content"], pieces.collect::<String>());
    assert_eq!(whole["choices"][0]["finish_reason"], "length");
    assert_eq!(whole["usage"]["completion_tokens"], 24);
    assert_eq!(whole["usage"], chunks[chunks.len() - 1]["usage"]);
    assert_eq!(found["stranger"], json!([401, "invalid_api_key"]));
    assert_eq!(found["long"], json!([400, "context_length_exceeded"]));
    assert_eq!(found["long_stream"], found["long"]);

    let [first, second, third] = &found["several"]["choices"].as_array().unwrap()[..] else {
        panic!()
    };
    assert!(
        first["message"] == whole["choices"][0]["message"] && second["message"] != first["message"]
    );
    assert_eq!(
        (&third["index"], &found["several"]["usage"]["completion_tokens"]),
        (&json!(2), &json!(72))
    );
    let tokens = third["logprobs"]["content"].as_array().unwrap();
    assert!(
        tokens.len() == 24 && tokens.iter().all(|token| token["logprob"].as_f64().unwrap() < 0.0)
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_reply_is_held_to_its_response_format() {
    let project = Project::new();
    let (_server, ready) = start(project.command("serve"));
    let ask = |format: Json, tools: Json| {
        let messages = json!([{ "role": "user", "content": "hi" }]);
        let body = json!({ "messages": messages, "response_format": format, "tools": tools, "max_tokens": 300 });
        crate::size::post(&ready, "chat/completions", &body.to_string())
    };
    let of = |schema: Json| json!({ "type": "json_schema", "json_schema": { "name": "x", "schema": schema } });
    let text =
        |reply: &Json| reply["choices"][0]["message"]["content"].as_str().unwrap().to_owned();

    let properties = json!({ "ok": { "type": "boolean" } });
    let schema = json!({ "properties": properties, "required": ["ok"], "type": "object", "additionalProperties": false });
    let (_, reply) = ask(of(schema.clone()), Json::Null);
    assert!(text(&reply).parse::<Json>().unwrap()["ok"].is_boolean());
    assert_eq!(reply["choices"][0]["finish_reason"], "stop");
    assert!(text(&ask(json!({ "type": "json_object" }), Json::Null).1).starts_with('{'));
    for (format, tools, expected) in [
        (of(json!({ "type": "no such" })), Json::Null, "cannot be enforced"),
        (of(Json::Null), Json::Null, "must be an object"),
        (json!({ "type": "yaml" }), Json::Null, "must be text, json_object or json_schema"),
        (
            of(schema),
            json!([{ "type": "function", "function": { "name": "f" } }]),
            "no room for a tool call",
        ),
    ] {
        let (status, reply) = ask(format, tools);
        assert!(status == 400 && reply.to_string().contains(expected), "{reply}");
    }
}

/// The episodes of one training step with the agent that `command` runs.
#[cfg(target_os = "linux")]
fn step_with(command: &str) -> Vec<Json> {
    let project = Project::new();
    edit_json(&project.path("model/config.json"), &json!({ "max_position_embeddings": 16384 }));
    project.write("jobs.jsonl", r#"{"id":"a","prompt":"Don't `stop`.","verify":"test -f a"}"#);
    let mut readable: Vec<Json> =
        rlcore::text::read_json(format!("{AGENTS}/readable.json").as_ref()).unwrap();
    readable.push(json!(golden("../peers").canonicalize().unwrap()));
    let config = format!(
        "{}[outside]\nsampling.group_size = 2\ntrain.batch_size = 1\nenv.use = 'outside'\n\
         sandbox = {{ use = 'container', container = {{ warm = 0 }} }}\n\
         env.outside = {{ image = 'localhost/temper-test:latest', command = {}, readable = {} }}",
        crate::CONFIG,
        json!(command),
        json!(readable)
    );
    project.write("outside.toml", &config);
    let step = project
        .run("train outside.toml --profile outside --tasks jobs.jsonl --steps 1 --out run")
        .remove(0);
    assert!(step["faults"] == 0 && step["grad_norm"].as_f64().unwrap() > 0.0, "{step}");
    assert!(step["logprob_gap"].as_f64().unwrap() < 1e-5, "{step}");
    project.log("run", "rollouts.jsonl")
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs OpenAI's client"]
fn an_agent_on_openais_client_is_trained_on_the_tokens_that_were_sampled() {
    let script = golden("../peers/chatter.py").canonicalize().unwrap();
    for episode in step_with(&format!("'{AGENTS}/bin/python' -I '{}'", script.display())) {
        // The tiny model's bytes are no UTF-8, so its replies could not be tokenized again.
        let segments = episode["segments"].as_array().unwrap();
        assert_eq!((segments.len(), segments[0]["turns"].as_array().unwrap().len()), (1, 3));
        assert_eq!(episode["messages"][0]["content"], "Don't `stop`.");
        assert_eq!(episode["notes"]["exit"], "submitted");
    }
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs mini-swe-agent"]
fn mini_swe_agent_is_trained() {
    let command = format!(
        "MSWEA_CONFIGURED=1 MSWEA_COST_TRACKING=ignore_errors MSWEA_GLOBAL_CONFIG_DIR=.mini \
         LITELLM_LOCAL_MODEL_COST_MAP=True '{AGENTS}/bin/mini' --agent-class default \
         -m openai/policy -t \"$TEMPER_TASK\""
    );
    for episode in step_with(&command) {
        // It drops each reply that calls no tool, and gives up after the third.
        assert_eq!(episode["segments"].as_array().unwrap().len(), 3);
        assert_eq!(episode["notes"]["exit"], "submitted");
    }
}

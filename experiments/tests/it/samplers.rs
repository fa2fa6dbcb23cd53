//! Training that samples on `temper serve`, through vLLM's routes.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Stdio};

use rlcore::Json;
use serde_json::json;

use crate::{Project, succeeded};

const TOKEN: (&str, &str) = ("TEMPER_SERVE_TOKEN", "a-token-for-tests");
const REMOTE: &str =
    "--set sampler.use=vllm --set sampler.vllm.urls_file=urls --set sampler.vllm.folder=shared";

struct Running(Child);

struct Server {
    _process: Running,
    url: String,
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

impl Server {
    fn start(project: &Project, flags: &str) -> Self {
        let mut command = project.command(&format!("serve --listen 127.0.0.1:0 --json {flags}"));
        let command = command.envs([TOKEN]).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = Running(command.spawn().unwrap());
        let line = BufReader::new(process.0.stdout.take().unwrap()).lines().next().unwrap();
        let ready: Json = line.unwrap().parse().unwrap();
        Self { _process: process, url: ready["url"].as_str().unwrap().into() }
    }

    /// The status and the body. With a null `body`, it is a GET.
    fn ask(&self, token: &str, route: &str, body: &Json) -> (u16, Json) {
        let url = format!("{}{route}", self.url.trim_end_matches("/v1"));
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let client = reqwest::Client::builder().no_proxy().build().unwrap();
            let request =
                if body.is_null() { client.get(url) } else { client.post(url).json(body) };
            let reply = request.bearer_auth(token).send().await.unwrap();
            (reply.status().as_u16(), reply.json().await.unwrap_or_default())
        })
    }
}

fn list(project: &Project, servers: &[&Server]) {
    let lines = Vec::from_iter(servers.iter().map(|server| server.url.as_str()));
    project.write("urls.new", &lines.join("\n"));
    std::fs::rename(project.path("urls.new"), project.path("urls")).unwrap();
}

#[test]
fn a_run_on_servers_that_come_and_go_equals_the_local_run() {
    let (project, train) = (Project::new(), "train tiny.toml --steps 12 --set seed=3");
    project.run(&format!("{train} --out local"));
    let start = || Server::start(&project, "--config tiny.toml --adapters shared");
    let (first, second) = (start(), start());
    list(&project, &[&first, &second]);
    let mut command = project.command(&format!("{train} --out remote --json {REMOTE}"));
    let command = command.envs([TOKEN]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut learner = Running(command.spawn().unwrap());
    let mut rows = BufReader::new(learner.0.stdout.take().unwrap()).lines();
    rows.next().unwrap().unwrap();
    drop((first, second));
    // A learner that found the new list first would never meet the outage.
    let (mut log, mut said) = (BufReader::new(learner.0.stderr.take().unwrap()), String::new());
    while !said.contains("is down") {
        assert!(log.read_line(&mut said).unwrap() > 0, "{said}");
    }
    let restarted = start();
    list(&project, &[&restarted]);

    log.read_to_string(&mut said).unwrap();
    assert!(learner.0.wait().unwrap().success(), "{said}");
    project.assert_same_runs("local", "remote");
    assert_eq!(project.listing("shared"), [""; 0]);
    let (_, models) = restarted.ask(TOKEN.1, "/v1/models", &Json::Null);
    assert_eq!(models["data"].as_array().unwrap().len(), 1, "{models}");
}

#[test]
fn turns_that_end_in_every_way_equal_the_local_ones_also_after_a_resume() {
    let project = Project::new();
    let servers = [(); 2].map(|()| Server::start(&project, "--config tiny.toml --adapters shared"));
    list(&project, &servers.each_ref());
    let train = "train tiny.toml --set sampling.group_size=8 --set sampling.max_new_tokens=128 \
                 --set sampling.temperature=0.2 --set sampling.top_k=2 --set sampling.top_p=0.9 \
                 --set sampling.max_repeated_tokens=16 --set sampling.stop=['a','e','1','2','x','y']";
    project.run(&format!("{train} --steps 3 --out local"));
    for flags in ["--steps 1", "--steps 3 --resume"] {
        let mut command = project.command(&format!("{train} {flags} --out remote {REMOTE}"));
        succeeded(command.envs([TOKEN]).output().unwrap());
    }
    project.assert_same_runs("local", "remote");
    let episodes = project.log("remote", "rollouts.jsonl");
    let stops = Vec::from_iter(episodes.iter().map(|row| &row["segments"][0]["turns"][0]["stop"]));
    for stop in ["token", "text", "length", "repetition"] {
        assert!(stops.contains(&&json!(stop)), "no {stop} in {stops:?}");
    }
}

#[test]
fn a_server_holds_the_several_versions_of_an_asynchronous_run() {
    let (project, train) = (Project::new(), "train tiny.toml --steps 5 --set train.staleness=2");
    let server = Server::start(&project, "--config tiny.toml --adapters shared");
    list(&project, &[&server]);
    project.run(&format!("{train} --out local"));
    let mut command = project.command(&format!("{train} --out remote {REMOTE}"));
    succeeded(command.envs([TOKEN]).output().unwrap());
    project.assert_same_runs("local", "remote");
    assert_eq!(project.listing("shared"), [""; 0]);
}

#[test]
fn adapters_are_loaded_by_name_with_the_token_and_only_from_the_folder() {
    let project = Project::new();
    project.run("train tiny.toml --steps 1 --set train.warmup_steps=0 --out shared/run");
    std::fs::rename(
        tests::copy_of(&project.path("shared/run/adapter")).keep(),
        project.path("outside"),
    )
    .unwrap();
    std::os::unix::fs::symlink(project.path("outside"), project.path("shared/link")).unwrap();
    let server = Server::start(&project, "--config tiny.toml --adapters shared");
    let ask = |route: &str, body: Json| server.ask(TOKEN.1, &format!("/v1/{route}"), &body);
    let load = |name: &str, path: &str| {
        ask("load_lora_adapter", json!({ "lora_name": name, "lora_path": project.path(path) })).0
    };
    let complete = |model: Json| {
        let body = json!({ "model": model, "prompt": "Hi", "seed": -7, "logprobs": 0, "ignore_eos": true });
        let (status, reply) = ask("completions", body);
        (status, reply["choices"][0]["logprobs"]["token_logprobs"].clone())
    };

    assert_eq!(server.ask("", "/health", &Json::Null).0, 200);
    for route in ["/v1/completions", "/v1/load_lora_adapter", "/v1/unload_lora_adapter"] {
        assert_eq!(["", "wrong"].map(|token| server.ask(token, route, &json!({})).0), [401; 2]);
    }
    for path in ["outside", "shared/../outside", "shared/link", "shared/none"] {
        assert_eq!(load("a", path), 400, "{path}");
    }
    let base = complete(Json::Null);
    assert_eq!((base.0, base.1.as_array().unwrap().len(), complete(json!("a")).0), (200, 16, 404));
    assert_eq!([(); 2].map(|()| load("a", "shared/run/adapter")), [200, 400]);
    let adapted = complete(json!("a"));
    assert!(adapted.0 == 200 && adapted != base && complete(Json::Null) == base);

    // The one in use outlasts any number of others.
    for index in 0..20 {
        assert_eq!(load(&index.to_string(), "shared/run/adapter"), 200);
        assert_eq!(complete(json!("a")), adapted);
    }
    assert_eq!(ask("models", Json::Null).1["data"].as_array().unwrap().len(), 1 + 16);
    assert_eq!(
        [(); 2].map(|()| ask("unload_lora_adapter", json!({ "lora_name": "a" })).0),
        [200, 404]
    );

    for (key, value) in [
        ("prompt", json!([])),
        ("prompt", json!([1_000_000])),
        ("max_tokens", json!(u64::MAX)),
        ("temperature", json!(-1)),
        ("stream", json!(true)),
        ("min_p", json!(0.1)),
        ("stop_token_ids", json!([5])),
    ] {
        let mut body = json!({ "prompt": [1] });
        body[key] = value;
        assert_eq!(ask("completions", body.clone()).0, 400, "{body}");
    }
}

#[test]
fn a_server_that_would_give_other_weights_is_refused() {
    let project = Project::new();
    project.run("train tiny.toml --steps 1 --out run");
    let server = Server::start(&project, "--device cpu --adapter run");
    let plain = Server::start(&project, "--config tiny.toml");
    for (server, command, fix) in [
        (&plain, "train tiny.toml --out other", "`temper serve` needs --adapters"),
        (&server, "generate Hi --config tiny.toml", "Start it without an adapter"),
    ] {
        list(&project, &[server]);
        let output =
            project.command(&format!("{command} {REMOTE}")).envs([TOKEN]).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains(fix), "{said}");
    }
}

#[test]
fn a_server_with_unquantised_weights_turns_importance_weights_on() {
    let project = Project::new();
    let server = Server::start(&project, "--config tiny.toml --adapters shared");
    list(&project, &[&server]);
    for (quant, mode) in [("none", "none"), ("nf4", "truncate")] {
        let train = format!("train tiny.toml --steps 1 --set model.quant={quant} --out {quant}");
        succeeded(project.command(&format!("{train} {REMOTE}")).envs([TOKEN]).output().unwrap());
        let stored = std::fs::read_to_string(project.path(quant).join("config.toml")).unwrap();
        let stored: Json = toml::from_str(&stored).unwrap();
        assert_eq!(stored["default"]["algorithm"]["importance"]["mode"], mode);
    }
}

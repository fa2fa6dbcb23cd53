//! GGUF exports, as real llama.cpp and Ollama load them.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rlcore::Json;
use serde_json::json;
use tests::{assert_close, copy_of, floats, golden};

use crate::{Port, Project, succeeded};

const TOOLS: &str = env!("CARGO_TARGET_TMPDIR");
const SMOL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const PROMPT: &str = "Write a Python function that doubles 12345, isn't slow, and says \"hello\".";
const TOKENS: usize = 16;

struct Server {
    child: Child,
    port: Port,
}

impl Server {
    /// Waits until `route` succeeds.
    fn start(mut command: Command, port: Port, route: &str) -> Self {
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let mut server = Self { child, port };
        while server.request(route, None).is_err() {
            assert!(server.child.try_wait().unwrap().is_none(), "this has failed: {command:?}");
            std::thread::sleep(Duration::from_millis(50));
        }
        server
    }

    fn llama(model: &Path) -> Self {
        let port = Port::reserve();
        let mut command = Command::new(format!("{TOOLS}/llama/bin/llama-server"));
        let options = "--host 127.0.0.1 -t 1 -c 512 -np 1 -ctk f32 -ctv f32 -fa off --no-warmup";
        command.arg("-m").arg(model).args(options.split(' '));
        command.args(["--port", &port.number.to_string()]);
        Self::start(command, port, "health")
    }

    fn request(&self, route: &str, body: Option<Json>) -> reqwest::Result<Json> {
        let client = reqwest::Client::builder().no_proxy().build()?;
        let url = format!("http://127.0.0.1:{}/{route}", self.port.number);
        let request = body.map_or(client.get(&url), |body| client.post(&url).json(&body));
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.block_on(async { request.send().await?.error_for_status()?.json().await })
    }

    fn post(&self, route: &str, body: Json) -> Json {
        self.request(route, Some(body)).unwrap()
    }

    /// The ids of [`PROMPT`], through the file's own template and tokenizer.
    fn prompt_ids(&self) -> Json {
        let messages = json!([{ "role": "user", "content": PROMPT }]);
        let text = &self.post("apply-template", json!({ "messages": messages }))["prompt"];
        self.post("tokenize", json!({ "content": text, "add_special": true }))["tokens"].take()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn generate(project: &Project, flags: &str) -> Json {
    let fixed = format!("--device cpu --temperature 0 --max-new-tokens {TOKENS} --json");
    let mut command = project.command(&format!("generate {flags} {fixed}"));
    succeeded(command.arg(PROMPT).output().unwrap()).parse().unwrap()
}

fn edit(project: &Project, file: &str, change: impl FnOnce(&mut Json)) {
    let mut json = project.json(file);
    change(&mut json);
    project.write(file, &json.to_string());
}

/// llama.cpp fails a request whose reply is not UTF-8, as a random model's bytes seldom are.
fn decode_to_ascii(tokenizer: &mut Json) {
    let vocabulary = &mut tokenizer["model"]["vocab"];
    let renamed = vocabulary.as_object().unwrap().iter().map(|(text, id)| {
        let is_ascii = text.is_ascii() || text.starts_with(['Ġ', 'Ċ']);
        (if is_ascii { text.clone() } else { format!("t{id}") }, id.clone())
    });
    *vocabulary = Json::from_iter(renamed);
}

/// Returns the log-probs of the greedy reply: llama.cpp's, and then ours.
#[track_caller]
fn assert_same_reply(project: &Project, adapter: &str, file: &str) -> [Vec<f32>; 2] {
    let ours = generate(project, &format!("--adapter {adapter}"));
    let server = Server::llama(&project.path(file));
    assert_eq!(server.prompt_ids(), ours["prompt_ids"], "{file}");
    let mut request =
        json!({ "prompt": ours["prompt_ids"], "n_predict": TOKENS, "temperature": 0 });
    (request["return_tokens"], request["stream"]) = (true.into(), false.into());
    assert_eq!(server.post("completion", request)["tokens"], ours["completion_ids"], "{file}");

    let row = json!({ "prompt_ids": ours["prompt_ids"], "completion_ids": ours["completion_ids"] });
    project.write("row.jsonl", &row.to_string());
    let scored = project.run(&format!("score --device cpu --adapter {adapter} row.jsonl"));
    let mut prompt = ours["prompt_ids"].as_array().unwrap().clone();
    let theirs = ours["completion_ids"].as_array().unwrap().iter().map(|id| {
        let request = json!({ "prompt": prompt, "n_predict": 1, "temperature": 0, "n_probs": 1 });
        prompt.push(id.clone());
        let reply = server.post("completion", request);
        reply["completion_probabilities"][0]["logprob"].as_f64().map_or(f32::NAN, |one| one as f32)
    });
    [theirs.collect(), floats(&scored[0]["logprobs"])]
}

#[test]
#[ignore = "needs llama.cpp"]
fn llama_cpp_gives_our_greedy_reply_for_each_family_and_scaling() {
    let yarn =
        json!({ "rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64 });
    let mut tuned = yarn.clone();
    (tuned["beta_fast"], tuned["attention_factor"]) = (4.0.into(), 1.3.into());
    let linear = json!({ "rope_type": "linear", "factor": 2.0 });
    let none = Json::Null;
    for (family, scaling) in [
        ("llama", &none),
        ("qwen2", &none),
        ("qwen3", &none),
        ("qwen2", &yarn),
        ("qwen3", &linear),
        ("llama", &tuned),
    ] {
        let project = Project::new();
        let model = copy_of(&golden(&format!("{family}/model"))).keep();
        fs::rename(model, project.path("base")).unwrap();
        edit(&project, "base/config.json", |config| config["rope_scaling"] = scaling.clone());
        edit(&project, "base/tokenizer.json", decode_to_ascii);
        project.run("train tiny.toml --steps 2 --model base --out run");
        project.run("export run --to f32.gguf --dtype f32");
        let [theirs, ours] = assert_same_reply(&project, "run", "f32.gguf");
        assert_close(&theirs, &ours, 2e-3);
    }
}

#[test]
#[ignore = "needs llama.cpp and Ollama"]
fn a_real_model_replies_alike_in_llama_cpp_and_ollama() {
    let project = Project::new();
    let small = "--steps 2 --lr 1e-3 --set train.batch_size=1";
    project.run(&format!("train tiny.toml --model {SMOL} {small} --out run"));
    assert_eq!(project.run("export run --to out/my.model.gguf")[0]["dtype"], "float16");
    assert!(project.said("export run --to q8.gguf --dtype Q8_0").contains("rounding to Q8_0"));
    assert_same_reply(&project, "run", "out/my.model.gguf");
    assert_same_reply(&project, "run", "q8.gguf");

    let port = Port::reserve();
    let host = format!("127.0.0.1:{}", port.number);
    let ollama = |arguments: &str| {
        let mut command = project.command_of(&format!("{TOOLS}/ollama/bin/ollama"), arguments);
        command.env("OLLAMA_HOST", &host).env("HOME", project.path(""));
        command.env("OLLAMA_NO_CLOUD", "1").env_remove("OLLAMA_MODELS");
        command
    };
    let server = Server::start(ollama("serve"), port, "api/version");
    succeeded(ollama("create mine -f out/my.model.Modelfile").output().unwrap());
    let say = |role: &str, content: &str| json!({ "role": role, "content": content });
    let chat = |messages: &Json, debug: bool| {
        let options =
            json!({ "temperature": 0, "num_predict": TOKENS, "num_thread": 1, "num_ctx": 512 });
        let mut request = json!({ "model": "mine", "messages": messages, "options": options });
        (request["stream"], request["_debug_render_only"]) = (false.into(), debug.into());
        server.post("api/chat", request)
    };
    let reply = chat(&json!([say("user", PROMPT)]), false);
    assert_eq!(reply["message"]["content"], generate(&project, "--adapter run")["text"]);
    let turns =
        json!([say("system", "S"), say("user", "1"), say("assistant", "2"), say("user", "3")]);
    let rendered = chat(&turns, true);
    // Its runner is a process of its own, which a killed server would leave.
    succeeded(ollama("stop mine").output().unwrap());
    let llama = Server::llama(&project.path("q8.gguf"));
    let by_jinja = llama.post("apply-template", json!({ "messages": turns }));
    assert_eq!(rendered["_debug_info"]["rendered_template"], by_jinja["prompt"]);
}

#[test]
#[ignore = "needs llama.cpp"]
fn llama_cpp_splits_text_as_qwens_and_llamas_tokenizers_do() {
    let pattern = |digits: &str| {
        let words = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+";
        format!(r"{words}|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+")
    };
    let mut lengths = Vec::new();
    for (digits, has_bos) in [("", false), ("{1,3}", true)] {
        let project = Project::new();
        edit(&project, "model/tokenizer.json", |tokenizer| {
            let mut bytes = tokenizer["pre_tokenizer"].take();
            bytes["use_regex"] = false.into();
            let split = json!({
                "type": "Split", "pattern": { "Regex": pattern(digits) }, "behavior": "Isolated", "invert": false,
            });
            tokenizer["pre_tokenizer"] =
                json!({ "type": "Sequence", "pretokenizers": [split, bytes] });
            // Two bytes that the prompt lacks give their ids to merged tokens.
            for (lost, pair) in [("~", ["1", "2"]), ("^", ["3", "4"])] {
                let vocabulary = tokenizer["model"]["vocab"].as_object_mut().unwrap();
                let id = vocabulary.remove(lost).unwrap();
                vocabulary.insert(pair.concat(), id);
                tokenizer["model"]["merges"].as_array_mut().unwrap().push(json!(pair));
            }
            if has_bos {
                let bos = "<|endoftext|>";
                let processor = &mut tokenizer["post_processor"];
                let first = json!({ "SpecialToken": { "id": bos, "type_id": 0 } });
                processor["single"].as_array_mut().unwrap().insert(0, first);
                processor["special_tokens"][bos] =
                    json!({ "id": bos, "ids": [256], "tokens": [bos] });
            }
        });
        if has_bos {
            edit(&project, "model/tokenizer_config.json", |settings| {
                settings["bos_token"] = "<|endoftext|>".into();
            });
            let template = fs::read_to_string(project.path("model/chat_template.jinja")).unwrap();
            project.write("model/chat_template.jinja", &format!("{{{{ bos_token }}}}{template}"));
        }
        project.run("train tiny.toml --steps 1 --out run");
        project.run("export run --to out.gguf");
        let ours = generate(&project, "--adapter run")["prompt_ids"].take();
        assert_eq!(Server::llama(&project.path("out.gguf")).prompt_ids(), ours);
        lengths.push(ours.as_array().unwrap().len() - usize::from(has_bos));
    }
    assert_eq!(lengths[0], lengths[1] + 1, "only Llama's merges 1 and 2, and neither 3 and 4");
}

#[test]
fn what_gguf_cannot_hold_is_refused_and_nothing_is_overwritten() {
    let project = Project::new();
    edit(&project, "model/tokenizer.json", |tokenizer| {
        tokenizer["pre_tokenizer"]["add_prefix_space"] = true.into();
    });
    project.run("train tiny.toml --steps 1 --out run");
    project.write("mine.Modelfile", "FROM mine");
    let before = project.listing("");
    for (flags, words) in [
        ("--to new.gguf", "convert_hf_to_gguf.py"),
        ("--to mine.gguf", "mine.Modelfile exists"),
        ("--to new.gguf --push me/model", "hf upload"),
        ("--to new --dtype f16", "Add --merge"),
        ("--to new --merge --dtype q8_0", "only GGUF has Q8_0"),
    ] {
        assert!(project.fail(2, &format!("export run {flags}")).contains(words), "{flags}");
    }
    assert_eq!(project.listing(""), before);
}

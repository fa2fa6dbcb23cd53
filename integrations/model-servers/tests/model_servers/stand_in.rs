//! A server that keeps to the source of vLLM 0.36.0 or of SGLang 1.0.1: its routes, fields, defaults,
//! statuses and the words of its errors. Its model recites a script.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use rlcore::{Adapter, Json};
use serde_json::json;

use crate::END;

/// The base model's log-prob of every token. An adapter's is its first weight.
pub const BASE: f32 = -9.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Vllm,
    Sglang,
}

pub struct StandIn {
    pub url: String,
    state: Arc<Mutex<ServerState>>,
}

pub struct ServerState {
    kind: Kind,
    pub model: &'static str,
    pub context: usize,
    /// The tokens that SGLang's cache holds, which `/v1/models` does not show.
    pub cache: usize,
    pub script: Vec<u32>,
    pub gives_raw_logprobs: bool,
    pub loads_adapters: bool,
    pub max_rank: usize,
    pub token: Option<&'static str>,
    /// Responses to the next requests for samples, in place of the true ones.
    pub injected: Vec<(u16, Json)>,
    /// It takes connections and answers none.
    pub is_frozen: bool,
    pub adapters: BTreeMap<String, f32>,
    /// The names that it was asked to load.
    pub loads: Vec<String>,
    /// The requests that it sampled for, but for the client's probe.
    pub sampled: Vec<Json>,
}

impl StandIn {
    pub async fn start(kind: Kind) -> Self {
        let state = Arc::new(Mutex::new(ServerState {
            kind,
            model: "/models/Tiny/",
            context: 64,
            cache: 1000,
            script: crate::ids("hello$"),
            gives_raw_logprobs: false,
            loads_adapters: true,
            max_rank: 16,
            token: None,
            injected: Vec::new(),
            is_frozen: false,
            adapters: BTreeMap::new(),
            loads: Vec::new(),
            sampled: Vec::new(),
        }));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = axum::Router::new().fallback(handle).with_state(state.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { url, state }
    }

    pub fn state(&self) -> MutexGuard<'_, ServerState> {
        self.state.lock().unwrap()
    }
}

async fn handle(
    State(state): State<Arc<Mutex<ServerState>>>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    if state.lock().unwrap().is_frozen {
        std::future::pending::<()>().await;
    }
    let mut state = state.lock().unwrap();
    let body = body.parse().unwrap_or(Json::Null);
    let given = headers.get("authorization").map(|value| value.to_str().unwrap().to_owned());
    let is_stranger = state.token.is_some_and(|token| given != Some(format!("Bearer {token}")));
    let (status, reply) = match (state.kind, uri.path(), state.loads_adapters) {
        _ if is_stranger => (401, json!({ "error": "Unauthorized" })),
        (_, "/v1/models", _) => state.models(),
        (Kind::Vllm, "/v1/completions", _) => state.vllm_sample(&body),
        (Kind::Vllm, "/v1/load_lora_adapter", true) => state.vllm_load(&body),
        (Kind::Sglang, "/server_info", _) => {
            (200, json!({ "max_req_input_len": state.context.min(state.cache) - 6 }))
        }
        (Kind::Sglang, "/generate", _) => state.sglang_sample(&body),
        (Kind::Sglang, "/load_lora_adapter", _) => state.sglang_load(&body),
        (Kind::Vllm, "/v1/unload_lora_adapter", true)
        | (Kind::Sglang, "/unload_lora_adapter", _) => {
            state.adapters.remove(body["lora_name"].as_str().unwrap());
            (200, json!("Success"))
        }
        _ => (404, json!({ "detail": "Not Found" })),
    };
    // vLLM's successes with adapters are plain text.
    let text = reply.as_str().map_or_else(|| reply.to_string(), String::from);
    (StatusCode::from_u16(status).unwrap(), text).into_response()
}

pub fn error(status: u16, message: &str) -> (u16, Json) {
    (status, json!({ "error": { "message": message } }))
}

impl ServerState {
    fn models(&self) -> (u16, Json) {
        let base = json!({ "id": self.model, "root": self.model, "parent": null, "max_model_len": self.context });
        let entry = |name| json!({ "id": name, "parent": self.model, "max_model_len": null });
        let data = Vec::from_iter([base].into_iter().chain(self.adapters.keys().map(entry)));
        (200, json!({ "object": "list", "data": data }))
    }

    fn vllm_load(&mut self, body: &Json) -> (u16, Json) {
        match self.load(body) {
            Ok(name) => (200, json!(format!("Success: LoRA adapter '{name}' added successfully."))),
            Err("taken") => error(400, "The lora adapter has already been loaded."),
            Err("rank") => error(500, "LoRA rank 2 is greater than max_lora_rank 1."),
            Err(_) => error(404, "No adapter found"),
        }
    }

    fn sglang_load(&mut self, body: &Json) -> (u16, Json) {
        let message = match self.load(body) {
            Ok(_) => return (200, json!({ "success": true, "error_message": "" })),
            Err("taken") => "Failed to load LoRA adapter because it is already loaded",
            Err(why) => why,
        };
        (400, json!({ "success": false, "error_message": message }))
    }

    fn load(&mut self, body: &Json) -> Result<String, &'static str> {
        let name = body["lora_name"].as_str().unwrap().to_owned();
        self.loads.push(name.clone());
        let path = Path::new(body["lora_path"].as_str().unwrap());
        let adapter = Adapter::read(path).ok().filter(|_| path.is_absolute()).ok_or("missing")?;
        let faults = [
            (!self.loads_adapters, "LoRA is not enabled"),
            (self.adapters.contains_key(&name), "taken"),
            (adapter.rank > self.max_rank, "rank"),
        ];
        faults.into_iter().try_for_each(|(holds, why)| if holds { Err(why) } else { Ok(()) })?;
        self.adapters.insert(name.clone(), adapter.weights.0.values().next().unwrap().values[0]);
        Ok(name)
    }

    fn vllm_sample(&mut self, body: &Json) -> (u16, Json) {
        let name = body["model"].as_str().unwrap();
        let Some(weight) =
            self.adapters.get(name).copied().or((name == self.model).then_some(BASE))
        else {
            return error(404, &format!("The model `{name}` does not exist."));
        };
        let (prompt, most) = (&body["prompt"], body["max_tokens"].as_u64().unwrap_or(16) as usize);
        if prompt.as_array().unwrap().len() + most > self.context {
            return error(400, "This model's maximum context length is exceeded");
        } else if body["stop"].as_array().unwrap().len() > 4 {
            return error(400, "Too many stop strings");
        } else if !body["seed"].is_i64() {
            return error(400, "seed: Input should be less than or equal to 9223372036854775807");
        } else if let Some(injected) = self.admit(body, prompt) {
            return injected;
        }
        let (ids, finish) = self.generate(body, most);
        let logprobs = self.logprobs(&ids, (body["top_k"] == 1).then_some(0.0), weight);
        let choice = json!({
            "index": 0,
            "text": "",
            "token_ids": (body["return_token_ids"] == true).then_some(ids),
            "logprobs": body["logprobs"].is_u64().then_some(json!({ "token_logprobs": logprobs })),
            "finish_reason": finish,
        });
        (200, json!({ "object": "text_completion", "choices": [choice] }))
    }

    fn sglang_sample(&mut self, body: &Json) -> (u16, Json) {
        let (fields, prompt) = (&body["sampling_params"], &body["input_ids"]);
        let found = body["lora_path"].as_str().map(|name| self.adapters.get(name).copied());
        let Some(weight) = found.unwrap_or(Some(BASE)) else {
            return error(400, "Got LoRA adapter that has never been loaded");
        };
        let known = "max_new_tokens stop stop_token_ids temperature top_p top_k min_p n ignore_eos \
                     frequency_penalty presence_penalty repetition_penalty skip_special_tokens sampling_seed";
        let is_known = |key: &String| known.split(' ').any(|name| name == key);
        let len = prompt.as_array().unwrap().len();
        let most = fields["max_new_tokens"].as_u64().unwrap_or(128) as usize;
        if !fields.as_object().unwrap().keys().all(is_known) || !fields["sampling_seed"].is_i64() {
            return error(400, "Unexpected keyword argument, or a seed out of range");
        } else if fields["top_k"] == 0 {
            return error(400, "top_k must be -1 (disable) or at least 1, got 0.");
        } else if len + most.max(6) > self.context.min(self.cache) {
            return error(400, "Requested token count exceeds the model's maximum context length.");
        } else if let Some(injected) = self.admit(fields, prompt) {
            return injected;
        }
        let (ids, finish) = self.generate(fields, most);
        let is_hot = fields["temperature"].as_f64().unwrap() > 1e4;
        let logprobs = self.logprobs(&ids, is_hot.then_some(-256f32.ln()), weight);
        let mut info = json!({ "finish_reason": { "type": finish } });
        if body["return_logprob"] == true {
            let entries = logprobs.iter().zip(&ids).map(|(value, id)| json!([value, id, null]));
            info["output_token_logprobs"] = entries.collect();
        }
        (200, json!({ "text": "", "output_ids": ids, "meta_info": info }))
    }

    fn admit(&mut self, fields: &Json, prompt: &Json) -> Option<(u16, Json)> {
        if *prompt == json!([0]) {
            return None;
        }
        self.injected.pop().or_else(|| {
            self.sampled.push(fields.clone());
            None
        })
    }

    fn generate(&self, fields: &Json, most: usize) -> (Vec<u32>, &'static str) {
        let (mut ids, ignores) = (Vec::new(), fields["ignore_eos"] == true);
        let listed = fields["stop_token_ids"].as_array().unwrap();
        for &id in self.script.iter().cycle().take(most) {
            ids.push(id);
            let text = crate::text(&ids);
            let mut stops = fields["stop"].as_array().unwrap().iter();
            // Only vLLM heeds the listed tokens in spite of `ignore_eos`.
            let is_listed = listed.contains(&json!(id)) && (self.kind == Kind::Vllm || !ignores);
            if is_listed
                || (id == END && !ignores)
                || stops.any(|stop| text.contains(stop.as_str().unwrap()))
            {
                return (ids, "stop");
            }
        }
        (ids, "length")
    }

    /// `forced` is what the sampling settings leave of any model's log-probs.
    fn logprobs(&self, ids: &[u32], forced: Option<f32>, weight: f32) -> Vec<f32> {
        let value = |at: usize| {
            if self.gives_raw_logprobs { -0.3 * (at + 1) as f32 } else { forced.unwrap_or(weight) }
        };
        (0..ids.len()).map(value).collect()
    }
}

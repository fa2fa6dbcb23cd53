//! The routes and wire formats of vLLM 0.36 and SGLang 1.0.

use std::ops::RangeInclusive;

use anyhow::{Result, anyhow};
use rlcore::{Json, NotFinite, Request, Sampling, Seed, ensure_input};
use serde::Deserialize;
use serde_json::json;
use temper_http::AttemptError;

use crate::http::Response;

/// vLLM refuses more stop strings than this. The completion is cut at the others afterwards.
const VLLM_STOP_STRINGS: usize = 4;
/// vLLM refuses a higher temperature, and quietly raises a lower one, but for 0.
const VLLM_TEMPERATURES: RangeInclusive<f64> = 0.01..=2.0;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    Vllm,
    Sglang,
}

/// An entry of `/v1/models`.
#[derive(Clone, Deserialize)]
pub(super) struct ModelInfo {
    pub id: String,
    /// The path or Hub id behind the name.
    pub root: Option<String>,
    /// Set on an adapter.
    pub parent: Option<String>,
    /// The most tokens that the server lets a sequence have.
    pub max_model_len: Option<usize>,
    owned_by: Option<String>,
    /// The adapter that `temper serve` was started with, and serves under the model's name.
    pub adapter: Option<String>,
}

/// What SGLang's `/server_info` says.
#[derive(Deserialize)]
pub(super) struct ServerInfo {
    /// A little less than the model's context, or than the cache if that is smaller.
    pub max_req_input_len: usize,
}

/// Tokens as a server gave them.
#[derive(Default)]
pub(super) struct RawCompletion {
    pub ids: Vec<u32>,
    pub logprobs: Vec<f32>,
    /// Whether it met a stop token or a stop string.
    pub has_stopped: bool,
}

#[derive(Deserialize)]
struct VllmResponse {
    choices: [VllmChoice; 1],
}

#[derive(Deserialize)]
struct VllmChoice {
    token_ids: Vec<u32>,
    logprobs: VllmLogprobs,
    finish_reason: String,
}

#[derive(Deserialize)]
struct VllmLogprobs {
    token_logprobs: Vec<Option<f64>>,
}

#[derive(Deserialize)]
struct SglangResponse {
    meta_info: SglangInfo,
}

#[derive(Deserialize)]
struct SglangInfo {
    /// Each token's log-prob, id and text. An aborted request may have none.
    #[serde(default)]
    output_token_logprobs: Vec<(Option<f64>, u32, Json)>,
    finish_reason: SglangFinish,
}

#[derive(Deserialize)]
struct SglangFinish {
    r#type: String,
}

impl ModelInfo {
    fn is_temper(&self) -> bool {
        self.owned_by.as_deref() == Some("temper")
    }
}

impl Dialect {
    pub fn table(self) -> &'static str {
        self.either("sampler.vllm", "sampler.sglang")
    }

    pub fn sample_route(self) -> &'static str {
        self.either("/v1/completions", "/generate")
    }

    pub fn load_route(self) -> &'static str {
        self.either("/v1/load_lora_adapter", "/load_lora_adapter")
    }

    pub fn unload_route(self) -> &'static str {
        self.either("/v1/unload_lora_adapter", "/unload_lora_adapter")
    }

    /// What a server needs in order to load adapters.
    pub fn load_flags(self) -> &'static str {
        self.either(
            "vLLM needs VLLM_ALLOW_RUNTIME_LORA_UPDATING=True, --enable-lora and --max-lora-rank; \
             `temper serve` needs --adapters",
            "SGLang needs --enable-lora, --max-lora-rank and --lora-target-modules all",
        )
    }

    /// What makes a server give log-probs at the sampling temperature.
    pub fn logprob_flags(self) -> &'static str {
        self.either(
            "with --logprobs-mode processed_logprobs",
            "without SGLANG_RETURN_ORIGINAL_LOGPROB",
        )
    }

    /// Refuses a temperature at which the server would not sample.
    pub fn check_temperature(self, info: &ModelInfo, sampling: &Sampling) -> Result<()> {
        let temperature = sampling.temperature;
        let is_limited = self == Self::Vllm && !info.is_temper() && temperature > 0.0;
        ensure_input!(
            !is_limited || VLLM_TEMPERATURES.contains(&temperature),
            "the temperature is {temperature}, but vLLM samples only from {} to {}, or at 0",
            VLLM_TEMPERATURES.start(),
            VLLM_TEMPERATURES.end()
        );
        Ok(())
    }

    /// Every field that shapes the distribution is sent, since the model's `generation_config.json`
    /// fills those that are not.
    pub fn body(
        self,
        info: &ModelInfo,
        adapter: Option<&str>,
        request: &Request,
        max_tokens: usize,
        stop_tokens: &[u32],
    ) -> Json {
        let sampling = &request.sampling;
        let mut fields = json!({
            "n": 1,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "top_k": if sampling.top_k == 0 { json!(self.either(0, -1)) } else { json!(sampling.top_k) },
            "min_p": 0.0,
            "repetition_penalty": 1.0,
            "frequency_penalty": 0.0,
            "presence_penalty": 0.0,
            "stop": Vec::from_iter(sampling.stop.iter().take(self.either(VLLM_STOP_STRINGS, usize::MAX))),
            "stop_token_ids": if sampling.ignore_stop_tokens { &[] } else { stop_tokens },
            "ignore_eos": sampling.ignore_stop_tokens,
            "skip_special_tokens": true,
        });
        fields[self.either("max_tokens", "max_new_tokens")] = max_tokens.into();
        fields[self.either("seed", "sampling_seed")] = request.seed.0.cast_signed().into();
        if self == Self::Sglang {
            return json!({
                "input_ids": request.ids,
                "sampling_params": fields,
                "return_logprob": true,
                "lora_path": adapter,
            });
        }
        fields["model"] = adapter.unwrap_or(&info.id).into();
        fields["prompt"] = json!(request.ids);
        fields["logprobs"] = 0.into();
        fields["return_token_ids"] = true.into();
        fields["return_tokens_as_token_ids"] = true.into();
        if info.is_temper() {
            fields["max_repeated_tokens"] = sampling.max_repeated_tokens.into();
        }
        fields
    }

    /// Whether the server says that it does not have the adapter, as after a restart.
    pub fn lacks_adapter(self, response: &Response) -> bool {
        let says = |words| response.message.contains(words);
        self.either(response.status == 404, says("never been loaded") || says("are not loaded"))
    }

    pub fn read(self, response: &Response) -> Result<RawCompletion, AttemptError> {
        let (ids, logprobs, finish): (Vec<_>, Vec<_>, _) = match self {
            Self::Vllm => {
                let VllmResponse { choices: [choice] } = response.read()?;
                (choice.token_ids, choice.logprobs.token_logprobs, choice.finish_reason)
            }
            Self::Sglang => {
                let SglangResponse { meta_info: info } = response.read()?;
                let pairs = info.output_token_logprobs.iter().map(|(value, id, _)| (*id, *value));
                let (ids, logprobs) = pairs.unzip();
                (ids, logprobs, info.finish_reason.r#type)
            }
        };
        if !["stop", "length", "repetition"].contains(&finish.as_str()) {
            let finish = rlcore::text::excerpt(&finish);
            return Err(AttemptError::Down(anyhow!("it aborted a request (`{finish}`)")));
        }
        let (tokens, values) = (ids.len(), logprobs.len());
        let has_stopped = finish == "stop";
        if tokens != values || (has_stopped && tokens == 0) {
            return Err(anyhow!("it gave {tokens} tokens and {values} log-probs").into());
        }
        // JSON has no NaN, so that comes as null.
        let finite = |value: Option<f64>| Some(value? as f32).filter(|value| value.is_finite());
        let logprobs = logprobs.into_iter().map(finite).collect::<Option<_>>();
        let logprobs = logprobs.ok_or_else(|| anyhow!(NotFinite("its log-probs".into())))?;
        Ok(RawCompletion { ids, logprobs, has_stopped })
    }

    /// A request whose log-probs are known beforehand, if they are those of the sampling settings.
    pub fn probe(self) -> Request {
        let mut sampling = Sampling::default();
        sampling.max_new_tokens = 4;
        sampling.ignore_stop_tokens = true;
        (sampling.temperature, sampling.top_k) = self.either((1.0, 1), (1e6, 0));
        Request::new(vec![0], sampling, Seed(0))
    }

    pub fn passes_probe(self, logprobs: &[f32]) -> bool {
        let expected = |value: &f32| match self {
            // Only the likeliest token is left, and those that tie with it.
            Self::Vllm => (1..=16u8).any(|ties| (value + f32::from(ties).ln()).abs() < 1e-4),
            // So hot that all tokens are as likely.
            Self::Sglang => (value - logprobs[0]).abs() < 1e-2,
        };
        logprobs.iter().all(expected)
    }

    fn either<T>(self, vllm: T, sglang: T) -> T {
        if self == Self::Vllm { vllm } else { sglang }
    }
}

//! Models that have a shape and no weights, and work to give them.

use std::fs;

use anyhow::Result;
use futures::executor::block_on;
use futures::future::try_join_all;
use rlcore::{Completion, Json, Request, Sampling, Seed};
use rltrain::{Batch, Policy, Scores, Sequence};
use serde_json::json;
use tempfile::TempDir;

/// Prompts and completions use this many tokens, which any vocabulary must have.
const TOKENS: u64 = 256;

pub fn qwen_7b() -> Json {
    json!({
        "model_type": "qwen2", "num_hidden_layers": 28, "hidden_size": 3584, "intermediate_size": 18944,
        "num_attention_heads": 28, "num_key_value_heads": 4, "vocab_size": 152064,
        "max_position_embeddings": 32768, "rope_theta": 1e6, "dtype": "bfloat16",
    })
}

pub fn tiny() -> Json {
    json!({
        "model_type": "qwen3", "num_hidden_layers": 2, "hidden_size": 192, "intermediate_size": 320,
        "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 64, "vocab_size": 1000,
        "max_position_embeddings": 512, "dtype": "bfloat16",
    })
}

/// One of the 7B's key heads with its queries. Its random keys have large biases, as Qwen2.5's do.
pub fn biased() -> Json {
    json!({
        "model_type": "qwen2", "num_hidden_layers": 2, "hidden_size": 192, "intermediate_size": 320,
        "num_attention_heads": 7, "num_key_value_heads": 1, "head_dim": 128, "vocab_size": 1000,
        "max_position_embeddings": 512, "dtype": "bfloat16",
    })
}

/// A model folder with this `config.json`, and a tokenizer that is never asked anything.
pub fn folder(config: &Json) -> Result<TempDir> {
    let folder = TempDir::new()?;
    let words = json!({ "type": "WordLevel", "vocab": { "?": 0 }, "unk_token": "?" });
    fs::write(folder.path().join("config.json"), config.to_string())?;
    fs::write(folder.path().join("tokenizer.json"), json!({ "model": words }).to_string())?;
    Ok(folder)
}

/// Tokens that start with one of their own for each `index`, so that no two share a prefix.
pub fn tokens(name: &str, index: usize, len: usize) -> Vec<u32> {
    let seed = Seed(index as u64).child(name, 0);
    let token = |at: usize| if at == 0 { index as u64 } else { seed.child("token", at as u64).0 };
    (0..len).map(|at| (token(at) % TOKENS) as u32).collect()
}

/// Samples `sampling.group_size` completions to each prompt, all at once.
pub fn sample(
    policy: &dyn Policy,
    prompts: &[Vec<u32>],
    sampling: &Sampling,
) -> Result<Vec<Completion>> {
    let sampler = policy.sampler();
    let prompts = prompts.iter().flat_map(|prompt| vec![prompt; sampling.group_size]);
    let request = |(seed, prompt): (u64, &Vec<u32>)| {
        Request::new(prompt.clone(), sampling.clone(), Seed(seed))
    };
    block_on(try_join_all((0..).zip(prompts).map(|entry| sampler.sample(request(entry)))))
}

/// A batch of `count` completions of `len` tokens to one prompt.
pub fn group(prompt: &[u32], count: usize, len: usize) -> Result<Batch> {
    let completions = (0..count).map(|index| Sequence::new(prompt, &tokens("answer", index, len)));
    Ok(Batch::new(&completions.collect::<Result<Vec<_>>>()?, 1.0))
}

/// Adds the gradient of a loss that weighs each token differently, and has an entropy term.
pub fn learn(policy: &mut dyn Policy, batch: &Batch) -> Result<()> {
    policy.backward(batch, &mut |scores| {
        let weights = scores.logprobs.ones_like().cumsum(0).sin();
        Ok(Scores { logprobs: weights.clone(), entropy: weights * 0.1 })
    })
}

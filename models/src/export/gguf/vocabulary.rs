//! A byte-level BPE tokenizer and its chat template, as llama.cpp reads them.

use anyhow::{Context, Result, anyhow};
use rlcore::{Json, bad_input};

use super::container::Metadata;
use crate::template::{CHAT, Source};

const DIGIT: &str = r"\p{N}";
/// Stands for the pattern that is built into the `ByteLevel` pre-tokenizer.
const GPT2: &str = "GPT-2's";
const QWEN2: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const LLAMA3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
/// llama.cpp knows a pre-tokenizer only by name. Each is here with the patterns that it splits by.
const PRE_TOKENIZERS: [(&str, &[&str]); 4] =
    [("gpt-2", &[GPT2]), ("smollm", &[DIGIT, GPT2]), ("qwen2", &[QWEN2]), ("llama-bpe", &[LLAMA3])];

/// `llama_token_type`.
#[derive(Clone, Copy)]
enum TokenType {
    Normal = 1,
    Control = 3,
    UserDefined = 4,
    Unused = 5,
}

/// `rows` is the number of embeddings, which often exceeds that of the tokens.
pub(super) fn describe(source: &Source, rows: usize, metadata: &mut Metadata) -> Result<()> {
    let definition = serde_json::to_value(&source.tokenizer)?;
    let pre_tokenizer = pre_tokenizer(&definition).ok_or_else(|| {
        bad_input!(
            "GGUF export takes the tokenizers of GPT-2, SmolLM, Qwen and Llama 3, and this model \
             has another. Export it with --merge, and convert that folder with llama.cpp's \
             convert_hf_to_gguf.py"
        )
    })?;
    metadata.set("tokenizer.ggml.model", "gpt2");
    metadata.set("tokenizer.ggml.pre", pre_tokenizer);

    let added = source.tokenizer.get_added_tokens_decoder();
    let token = |id: u32| match (added.get(&id), source.tokenizer.id_to_token(id)) {
        (Some(token), _) if token.special => (token.content.clone(), TokenType::Control),
        (Some(token), _) => (token.content.clone(), TokenType::UserDefined),
        (None, Some(text)) => (text, TokenType::Normal),
        (None, None) => (format!("[PAD{id}]"), TokenType::Unused),
    };
    let tokens = Vec::from_iter((0..rows as u32).map(token));
    metadata.set("tokenizer.ggml.tokens", Vec::from_iter(tokens.iter().map(|(text, _)| &**text)));
    let types = tokens.iter().map(|(_, kind)| *kind as i32);
    metadata.set("tokenizer.ggml.token_type", Vec::from_iter(types));
    let merges: Vec<[String; 2]> = serde_json::from_value(definition["model"]["merges"].clone())
        .context("the tokenizer's merges")?;
    let merges = Vec::from_iter(merges.iter().map(|pair| pair.join(" ")));
    metadata.set("tokenizer.ggml.merges", Vec::from_iter(merges.iter().map(String::as_str)));

    let named = |name: &str| source.tokenizer.token_to_id(source.named_tokens.get(name)?);
    let eos = named("eos_token");
    let others = source.stop_tokens.iter().copied().filter(|id| Some(*id) != eos);
    let stops = ["eos", "eot", "eom"].into_iter().zip(eos.into_iter().chain(others));
    for (role, id) in stops.chain(named("bos_token").map(|id| ("bos", id))) {
        metadata.set(&format!("tokenizer.ggml.{role}_token_id"), id);
    }
    metadata.set("tokenizer.ggml.add_bos_token", added_bos(source)?.is_some());
    for (name, template) in &source.templates {
        let suffix = if *name == CHAT { String::new() } else { format!(".{name}") };
        metadata.set(&format!("tokenizer.chat_template{suffix}"), template.as_str());
    }
    Ok(())
}

/// The token with which both the tokenizer and the template begin a text. A server then adds it.
pub(super) fn added_bos(source: &Source) -> Result<Option<&str>> {
    let empty = source.tokenizer.encode("", true).map_err(|error| anyhow!(error))?;
    let bos = source.named_tokens.get("bos_token").map(String::as_str);
    Ok(bos.filter(|bos| {
        let is_in_template = source.mentions("bos_token") || source.mentions(bos);
        is_in_template && empty.get_tokens().first().is_some_and(|first| first == bos)
    }))
}

fn pre_tokenizer(definition: &Json) -> Option<&'static str> {
    let whole = &definition["pre_tokenizer"];
    let steps = whole["pretokenizers"].as_array().map_or(std::slice::from_ref(whole), |all| all);
    if definition["model"]["type"] != "BPE" || steps.last()?["type"] != "ByteLevel" {
        return None;
    }
    let mut patterns = Vec::new();
    for step in steps {
        match step["type"].as_str()? {
            "Digits" if step["individual_digits"] == true => patterns.push(DIGIT),
            "Split" => patterns.push(step["pattern"]["Regex"].as_str()?),
            "ByteLevel" if step["add_prefix_space"] == false => {
                patterns.extend((step["use_regex"] == true).then_some(GPT2));
            }
            _ => return None,
        }
    }
    PRE_TOKENIZERS.iter().find(|(_, known)| *known == patterns).map(|(name, _)| *name)
}

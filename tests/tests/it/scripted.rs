//! A real Llama checkpoint whose logits are set by hand, by the last token alone.

use std::collections::BTreeMap;
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::json;
use tempfile::TempDir;
use tests::{copy_of, edit_json, golden};

const HIDDEN: usize = 16;

/// A tensor's type, shape and bytes, by name.
pub type Tensors = BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>;

pub fn write_tensors(path: &Path, tensors: &Tensors) {
    let views = tensors.iter().map(|(name, (dtype, shape, bytes))| {
        (name, TensorView::new(*dtype, shape.clone(), bytes).unwrap())
    });
    std::fs::write(path, safetensors::serialize(views, None).unwrap()).unwrap();
}

/// Each rule is a token, and the logits of what may follow it. Other logits are -1000.
pub fn model(vocabulary: usize, rules: &[(u32, &[(u32, f32)])]) -> TempDir {
    let folder = copy_of(&golden("llama/model"));
    let shape = json!({
        "vocab_size": vocabulary, "hidden_size": HIDDEN, "intermediate_size": HIDDEN, "num_hidden_layers": 1,
        "num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": HIDDEN, "tie_word_embeddings": false,
        "rms_norm_eps": 1e-12,
    });
    edit_json(&folder.path().join("config.json"), &shape);
    // The block adds nothing, so each rule's token reaches the head as its own unit vector.
    let (mut embedding, mut head) =
        (vec![0.0; vocabulary * HIDDEN], vec![-1000.0; vocabulary * HIDDEN]);
    for (axis, (token, next)) in rules.iter().enumerate() {
        embedding[*token as usize * HIDDEN + axis] = 1.0;
        next.iter().for_each(|(token, logit)| head[*token as usize * HIDDEN + axis] = *logit);
    }
    let mut tensors = Tensors::new();
    let mut add = |name: &str, shape: &[usize], values: Vec<f32>| {
        let bytes = values.into_iter().flat_map(f32::to_le_bytes).collect();
        tensors.insert(format!("{name}.weight"), (Dtype::F32, shape.to_vec(), bytes));
    };
    add("model.embed_tokens", &[vocabulary, HIDDEN], embedding);
    add("lm_head", &[vocabulary, HIDDEN], head);
    for norm in ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"] {
        add(&format!("model.{norm}"), &[HIDDEN], vec![1.0 / (HIDDEN as f32).sqrt(); HIDDEN]);
    }
    for linear in [
        "self_attn.q",
        "self_attn.k",
        "self_attn.v",
        "self_attn.o",
        "mlp.gate",
        "mlp.up",
        "mlp.down",
    ] {
        add(
            &format!("model.layers.0.{linear}_proj"),
            &[HIDDEN, HIDDEN],
            vec![0.0; HIDDEN * HIDDEN],
        );
    }
    write_tensors(&folder.path().join("model.safetensors"), &tensors);
    folder
}

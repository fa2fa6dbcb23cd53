"""Writes a SmolLM2 Instruct model from Hugging Face as a GGUF file, for llama.cpp.

Usage: convert.py MODEL OUTPUT TYPE. scripts/llama.sh installs the packages and runs it.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download


def fetch_json(model: str, name: str) -> dict[str, Any]:
    return json.loads(Path(hf_hub_download(model, name)).read_bytes())


def read_tensors(path: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yields a safetensors file's tensors as float32. NumPy has no bfloat16 to read them as."""
    file = np.memmap(path, mode="r")
    start = 8 + int.from_bytes(file[:8].tobytes(), "little")
    header = json.loads(file[8:start].tobytes())
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            sys.exit(f"{name} is {entry['dtype']}, and only BF16 is converted.")
        begin, end = entry["data_offsets"]
        high_halves = np.asarray(file[start + begin : start + end]).view("<u2")
        yield name, (high_halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def interleave(weight: np.ndarray, head_size: int) -> np.ndarray:
    """Reorders rows for llama.cpp's RoPE, which pairs neighbours instead of a head's two halves."""
    rows = np.arange(len(weight))
    within = rows % head_size
    return weight[rows - within + within // 2 + within % 2 * (head_size // 2)]


def add_tokenizer(
    writer: gguf.GGUFWriter, tokenizer: dict[str, Any], settings: dict[str, Any]
) -> None:
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(ids[settings["bos_token"]])
    writer.add_eos_token_id(ids[settings["eos_token"]])
    # The template writes the first token itself.
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])


def convert(model: str, output: str, kind: str) -> None:
    config = fetch_json(model, "config.json")
    tokenizer = fetch_json(model, "tokenizer.json")
    # llama.cpp knows a pre-tokenizer only by its name, so another one would go wrong silently.
    steps = [step["type"] for step in (tokenizer["pre_tokenizer"] or {}).get("pretokenizers", [])]
    if config["model_type"] != "llama" or steps != ["Digits", "ByteLevel"]:
        sys.exit(f"{model} lacks SmolLM2's architecture or tokenizer.")

    layers = config["num_hidden_layers"]
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(output, "llama")
    writer.add_name(model.rpartition("/")[2])
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{kind}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(layers)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config["rope_theta"])
    add_tokenizer(writer, tokenizer, fetch_json(model, "tokenizer_config.json"))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, weight in read_tensors(hf_hub_download(model, "model.safetensors")):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight = interleave(weight, head_size)
        renamed = names[name.removesuffix(".weight")] + ".weight"
        if weight.ndim == 1:
            writer.add_tensor(renamed, weight)
        else:
            # llama-quantize, too, keeps the output layer of such a model in 8 bits.
            is_spared = kind.startswith("Q4") and renamed == "token_embd.weight"
            dtype = gguf.GGMLQuantizationType["Q8_0" if is_spared else kind]
            writer.add_tensor(renamed, gguf.quantize(weight, dtype), raw_dtype=dtype)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    convert(*sys.argv[1:])

"""Copies the model folder for the peer learners, and adds random weights.

They are in NF4, as transformers saves it, or in bf16 where bitsandbytes is not installed.
"""

import json
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import torch
from peer_device import DTYPE, emit, open_device, quantize, weights
from safetensors.torch import save_file  # type: ignore[import-not-found]
from workload import Workload

NF4 = {
    "quant_method": "bitsandbytes",
    "load_in_4bit": True,
    "bnb_4bit_quant_type": "nf4",
    "bnb_4bit_compute_dtype": "bfloat16",
    "bnb_4bit_use_double_quant": False,
}


def location(model: Path) -> Path:
    return model.with_name("checkpoint")


def weight_format(model: Path) -> str:
    config = json.loads((location(model) / "config.json").read_text())
    return "nf4" if "quantization_config" in config else "bf16"


def linears(work: Workload) -> dict[str, tuple[int, int]]:
    """The outputs and inputs of a layer's matrices."""
    key_width = work.key_heads * work.head_size
    return {
        "self_attn.q_proj": (work.hidden, work.hidden),
        "self_attn.k_proj": (key_width, work.hidden),
        "self_attn.v_proj": (key_width, work.hidden),
        "self_attn.o_proj": (work.hidden, work.hidden),
        "mlp.gate_proj": (work.intermediate, work.hidden),
        "mlp.up_proj": (work.intermediate, work.hidden),
        "mlp.down_proj": (work.hidden, work.intermediate),
    }


def lora_targets(work: Workload) -> list[str]:
    return [name.partition(".")[2] for name in linears(work)]


def _tensors(work: Workload, device: torch.device, nf4: bool) -> dict[str, torch.Tensor]:
    tensors = {
        "model.embed_tokens.weight": weights(device, work.vocabulary, work.hidden),
        "model.norm.weight": torch.ones(work.hidden, dtype=DTYPE),
        "lm_head.weight": weights(device, work.vocabulary, work.hidden),
    }
    for index in range(work.layers):
        layer = f"model.layers.{index}"
        for norm in ("input_layernorm", "post_attention_layernorm"):
            tensors[f"{layer}.{norm}.weight"] = torch.ones(work.hidden, dtype=DTYPE)
        for name, (outputs, inputs) in linears(work).items():
            matrix = weights(device, outputs, inputs)
            if nf4:
                matrix, state = quantize(matrix)
                for key, value in state.as_dict(packed=True).items():
                    tensors[f"{layer}.{name}.weight.{key}"] = value.clone()
            tensors[f"{layer}.{name}.weight"] = matrix
            if name.endswith(("q_proj", "k_proj", "v_proj")):
                tensors[f"{layer}.{name}.bias"] = weights(device, outputs)
    return tensors


def main() -> None:
    model = Path(sys.argv[1])
    work = Workload.read(model)
    nf4 = find_spec("bitsandbytes") is not None
    folder = shutil.copytree(model, location(model))
    if nf4:
        config = work.config() | {"quantization_config": NF4}
        (folder / "config.json").write_text(json.dumps(config))
    path = folder / "model.safetensors"
    save_file(_tensors(work, open_device(work), nf4), path, metadata={"format": "pt"})
    emit(weights=weight_format(model), bytes=path.stat().st_size)


if __name__ == "__main__":
    main()

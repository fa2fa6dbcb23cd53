"""The step that both sides take, and the model folder that both read."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

END, PAD = "<|im_end|>", "<|endoftext|>"
# The vocabulary starts with a token for each byte. The peers' prompts are drawn from these.
BYTE_TOKENS = 256


@dataclass(frozen=True)
class Workload:
    """The defaults are Qwen2.5-7B's shape, and the step of the 7B profile."""

    layers: int = 28
    hidden: int = 3584
    intermediate: int = 18944
    query_heads: int = 28
    key_heads: int = 4
    vocabulary: int = 152064
    context: int = 32768

    prompts: int = 8
    group_size: int = 4
    prompt_tokens: int = 512
    completion_tokens: int = 1024
    rank: int = 64
    alpha: int = 128
    kl_coef: float = 0.04
    lr: float = 1e-5
    memory_gib: int = 24
    # The first step compiles kernels, and is not timed.
    steps: int = 3
    rehearsal: bool = False

    @classmethod
    def tiny(cls) -> Self:
        return cls(
            layers=2,
            hidden=128,
            intermediate=192,
            query_heads=2,
            key_heads=1,
            vocabulary=512,
            context=64,
            prompts=2,
            group_size=2,
            prompt_tokens=16,
            completion_tokens=8,
            rank=16,
            alpha=32,
            steps=2,
            rehearsal=True,
        )

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(**json.loads((folder / "workload.json").read_text()))

    @property
    def head_size(self) -> int:
        return self.hidden // self.query_heads

    @property
    def completions(self) -> int:
        return self.prompts * self.group_size

    def write(self, folder: Path) -> None:
        """Makes `folder` a model with no weights."""
        folder.mkdir()
        files = {
            "workload.json": asdict(self),
            "config.json": self.config(),
            "tokenizer.json": self.tokenizer(),
            "tokenizer_config.json": {"eos_token": END, "pad_token": PAD},
        }
        for name, content in files.items():
            (folder / name).write_text(json.dumps(content))

    def config(self) -> dict[str, Any]:
        return {
            "model_type": "qwen2",
            "architectures": ["Qwen2ForCausalLM"],
            "num_hidden_layers": self.layers,
            "hidden_size": self.hidden,
            "intermediate_size": self.intermediate,
            "num_attention_heads": self.query_heads,
            "num_key_value_heads": self.key_heads,
            "vocab_size": self.vocabulary,
            "max_position_embeddings": self.context,
            "rope_theta": 1e6,
            "rms_norm_eps": 1e-6,
            "tie_word_embeddings": False,
            "eos_token_id": self.vocabulary - 1,
            "dtype": "bfloat16",
        }

    def tokenizer(self) -> dict[str, Any]:
        """Byte-level BPE with no merges, filled up so that every id can be decoded."""
        printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
        others = range(256, 256 + BYTE_TOKENS - len(printable))
        tokens = [chr(code) for code in (*printable, *others)]
        tokens += [f"t{index}" for index in range(BYTE_TOKENS, self.vocabulary - 2)]
        tokens += [PAD, END]
        ids = {token: index for index, token in enumerate(tokens)}
        unset = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
        return {
            "version": "1.0",
            "added_tokens": [
                {"id": ids[token], "content": token, "special": True, **unset}
                for token in (PAD, END)
            ],
            "pre_tokenizer": byte_level,
            "decoder": byte_level,
            "model": {"type": "BPE", "vocab": ids, "merges": []},
        }

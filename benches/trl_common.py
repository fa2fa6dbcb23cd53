"""What TRL's sides of the benchmarks share: its set-up for speed on a CPU, a clock and a reward."""

import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import temper_cli
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer


class Clock(TrainerCallback):  # type: ignore[misc]
    """Prints each step's seconds as a line of JSON, and keeps their sum."""

    total = 0.0

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.start = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        seconds = time.perf_counter() - self.start
        self.total += seconds
        print(json.dumps({"seconds": {"total": seconds}}), flush=True)


def question(task_id: str, text: str) -> dict[str, Any]:
    return {"prompt": [{"role": "user", "content": text}], "id": task_id}


def grader(*flags: str) -> Callable[..., list[float]]:
    """Temper grades for both sides, so that they have one reward."""

    def reward(completions: list[Any], **columns: Any) -> list[float]:
        pairs = zip(columns["id"], completions, strict=True)
        rows = ({"task_id": task, "completion": reply[0]["content"]} for task, reply in pairs)
        Path("completions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        config = f"--config={temper_cli.QUICK_START}"
        graded = temper_cli.ask("grade", config, "--completions=completions.jsonl", *flags)
        return [row["reward"] for row in graded]

    return reward


def train(
    model: Any,
    rows: list[dict[str, Any]],
    reward: Callable[..., list[float]],
    callbacks: list[Any],
    **settings: Any,
) -> None:
    """GRPO on a LoRA adapter, at a constant rate. Gradient checkpointing would only slow it."""
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            folder,
            use_cpu=True,
            gradient_checkpointing=False,
            report_to=[],
            disable_tqdm=True,
            save_strategy="no",
            logging_strategy="no",
            lr_scheduler_type="constant",
            **settings,
        )
        lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
        GRPOTrainer(
            model,
            reward,
            config,
            Dataset.from_list(rows),
            processing_class=AutoTokenizer.from_pretrained(temper_cli.MODEL, padding_side="left"),
            peft_config=lora,
            callbacks=callbacks,
        ).train()

"""Takes the timed step in TRL, and prints each step's seconds as a line of JSON.

Usage: trl_step.py STEPS [MICRO_BATCH]. It is `temper train --profile bench`, with TRL set up for
speed on a CPU: f32, and no gradient checkpointing.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback, set_seed
from trl import GRPOConfig, GRPOTrainer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TASKS = Path(__file__).resolve().parent.parent / "envs" / "tasks" / "train.jsonl"
PROMPT_TOKENS, NEW_TOKENS, GROUP, ANSWERS = 128, 64, 8, 16


class Clock(TrainerCallback):  # type: ignore[misc]
    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.start = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        print(json.dumps({"seconds": {"total": time.perf_counter() - self.start}}), flush=True)


def prompts(tokenizer: Any) -> list[dict[str, str]]:
    """Twelve consecutive windows on the text of the bundled tasks."""
    rows = map(json.loads, TASKS.read_text().splitlines())
    text = " ".join(row["prompt"] + " Reply with only the code." for row in rows)
    ids = tokenizer(text)["input_ids"]
    starts = range(0, 12 * PROMPT_TOKENS, PROMPT_TOKENS)
    return [{"prompt": tokenizer.decode(ids[at : at + PROMPT_TOKENS])} for at in starts]


def random_reward(completions: list[Any], **_: Any) -> list[float]:
    return [float(value) for value in torch.rand(len(completions))]


def main(steps: int, micro_batch: int = 8) -> None:
    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    with tempfile.TemporaryDirectory() as folder:
        settings = GRPOConfig(
            folder,
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            report_to=[],
            disable_tqdm=True,
            save_strategy="no",
            logging_strategy="no",
            max_steps=steps,
            learning_rate=2e-4,
            lr_scheduler_type="constant",
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=ANSWERS // micro_batch,
            num_generations=GROUP,
            max_completion_length=NEW_TOKENS,
            generation_kwargs={"min_new_tokens": NEW_TOKENS},
            temperature=1.0,
            beta=0.04,
            loss_type="grpo",
        )
        lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
        GRPOTrainer(
            AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32),
            random_reward,
            settings,
            Dataset.from_list(prompts(tokenizer)),
            processing_class=tokenizer,
            peft_config=lora,
            callbacks=[Clock()],
        ).train()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

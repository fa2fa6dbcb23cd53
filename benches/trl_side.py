"""TRL's side of versus_trl.py. It prints each step's seconds as a line of JSON.

TRL is set up for speed on a CPU: f32, and no gradient checkpointing.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from temper import MODEL, QUICK_START, ROOT, TEMPER
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    BitsAndBytesConfig,
    TrainerCallback,
    set_seed,
)
from trl import GRPOConfig, GRPOTrainer

TASKS = ROOT / "envs" / "tasks" / "train.jsonl"
SUFFIX = " Reply with only the code."
NEW_TOKENS, GROUP, WINDOWS = 64, 8, 12


class Clock(TrainerCallback):  # type: ignore[misc]
    """Also prints the held-out pass@1 after each `every` steps, off the clock."""

    def __init__(self, every: int, seed: int) -> None:
        self.every, self.seed = every, seed

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.start = time.perf_counter()

    def on_step_end(self, _: Any, state: Any, __: Any, model: Any, **___: Any) -> None:
        print(json.dumps({"seconds": {"total": time.perf_counter() - self.start}}), flush=True)
        if self.every and state.global_step % self.every == 0:
            model.save_pretrained("adapter")
            settings = ("--set=device=cpu", f"--set=seed={self.seed}", "--set=eval.greedy=false")
            sampling = ("--temperature=1", f"--max-new-tokens={NEW_TOKENS}")
            rows = ask("eval", "--adapter=adapter", "--tasks=bundled:heldout", *sampling, *settings)
            print(json.dumps(rows[-1]), flush=True)


def ask(command: str, *flags: str) -> list[Any]:
    """Temper grades and evaluates for both sides, so that they have one reward and one measure."""
    argv = [str(TEMPER), command, f"--config={QUICK_START}", "--profile=shaped", "--json", *flags]
    printed = subprocess.run(argv, stdout=subprocess.PIPE, check=True).stdout
    return [json.loads(line) for line in printed.splitlines()]


def windows(tasks: list[Any], tokenizer: Any, length: int) -> list[dict[str, Any]]:
    """Consecutive windows on the text of the tasks, as Temper's `bench` env cuts them."""
    ids = tokenizer(" ".join(task["prompt"] + SUFFIX for task in tasks))["input_ids"]
    ids *= 1 + WINDOWS * length // len(ids)
    starts = range(0, WINDOWS * length, length)
    return [{"prompt": tokenizer.decode(ids[at : at + length])} for at in starts]


def question(task: Any) -> dict[str, Any]:
    return {"prompt": [{"role": "user", "content": task["prompt"] + SUFFIX}], "id": task["id"]}


def random_reward(completions: list[Any], **_: Any) -> list[float]:
    return [float(value) for value in torch.rand(len(completions))]


def graded_reward(completions: list[Any], **columns: Any) -> list[float]:
    pairs = zip(columns["id"], completions, strict=True)
    rows = ({"task_id": task, "completion": reply[0]["content"]} for task, reply in pairs)
    Path("completions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    graded = ask("grade", f"--tasks={TASKS}", "--completions=completions.jsonl")
    return [row["reward"] for row in graded]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--prompt-tokens", type=int, default=128)
    parser.add_argument("--micro-batch", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--nf4", action="store_true")
    parser.add_argument("--eval-every", type=int, default=0, help="learn the tasks, and evaluate")
    flags = parser.parse_args()
    learns = flags.eval_every > 0

    set_seed(flags.seed)
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    tasks = [json.loads(line) for line in TASKS.read_text().splitlines()]
    rows = list(map(question, tasks)) if learns else windows(tasks, tokenizer, flags.prompt_tokens)
    nf4 = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4") if flags.nf4 else None
    model = AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.float32, quantization_config=nf4
    )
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
            max_steps=flags.steps,
            seed=flags.seed,
            learning_rate=2e-4,
            lr_scheduler_type="constant",
            per_device_train_batch_size=flags.micro_batch,
            gradient_accumulation_steps=2 * GROUP // flags.micro_batch,
            num_generations=GROUP,
            max_completion_length=NEW_TOKENS,
            generation_kwargs=None if learns else {"min_new_tokens": NEW_TOKENS},
            temperature=1.0,
            beta=0.0 if learns else 0.04,
            loss_type="grpo",
        )
        lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
        GRPOTrainer(
            model,
            graded_reward if learns else random_reward,
            settings,
            Dataset.from_list(rows),
            processing_class=tokenizer,
            peft_config=lora,
            callbacks=[Clock(flags.eval_every, flags.seed)],
        ).train()


if __name__ == "__main__":
    main()

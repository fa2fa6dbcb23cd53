"""TRL's side of versus_trl.py, in f32. It prints each step's seconds as a line of JSON."""

import argparse
import json
from typing import Any

import temper_cli
import torch
import trl_common
from temper_cli import MODEL, QUICK_START, TOY_TASKS
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    BitsAndBytesConfig,
    TrainerCallback,
    set_seed,
)

SUFFIX = " Reply with only the code."
NEW_TOKENS, GROUP, WINDOWS = 64, 8, 12


class HeldOut(TrainerCallback):  # type: ignore[misc]
    """Prints the held-out pass@1 after each `every` steps. Temper measures it for both sides."""

    def __init__(self, every: int, seed: int) -> None:
        self.every, self.seed = every, seed

    def on_step_end(self, _: Any, state: Any, __: Any, model: Any, **___: Any) -> None:
        if self.every and state.global_step % self.every == 0:
            model.save_pretrained("adapter")
            config = (f"--config={QUICK_START}", "--profile=shaped", f"--set=seed={self.seed}")
            tasks = ("--tasks=bundled:heldout", "--set=eval.greedy=false")
            sampling = ("--temperature=1", f"--max-new-tokens={NEW_TOKENS}")
            rows = temper_cli.ask("eval", "--adapter=adapter", *config, *tasks, *sampling)
            print(json.dumps(rows[-1]), flush=True)


def windows(tasks: list[Any], length: int) -> list[dict[str, Any]]:
    """Consecutive windows on the text of the tasks, as Temper's `bench` env cuts them."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    ids = tokenizer(" ".join(task["prompt"] + SUFFIX for task in tasks))["input_ids"]
    ids *= 1 + WINDOWS * length // len(ids)
    starts = range(0, WINDOWS * length, length)
    return [{"prompt": tokenizer.decode(ids[at : at + length])} for at in starts]


def random_reward(completions: list[Any], **_: Any) -> list[float]:
    return [float(value) for value in torch.rand(len(completions))]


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
    tasks = temper_cli.read_rows(TOY_TASKS)
    graded_reward = trl_common.grader("--profile=shaped", f"--tasks={TOY_TASKS}")
    questions = [trl_common.question(task["id"], task["prompt"] + SUFFIX) for task in tasks]
    nf4 = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4") if flags.nf4 else None
    trl_common.train(
        AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32, quantization_config=nf4),
        questions if learns else windows(tasks, flags.prompt_tokens),
        graded_reward if learns else random_reward,
        # In this order, evaluation is off the clock.
        [trl_common.Clock(), HeldOut(flags.eval_every, flags.seed)],
        bf16=False,
        max_steps=flags.steps,
        seed=flags.seed,
        learning_rate=2e-4,
        per_device_train_batch_size=flags.micro_batch,
        gradient_accumulation_steps=2 * GROUP // flags.micro_batch,
        num_generations=GROUP,
        max_completion_length=NEW_TOKENS,
        generation_kwargs=None if learns else {"min_new_tokens": NEW_TOKENS},
        temperature=1.0,
        beta=0.0 if learns else 0.04,
        loss_type="grpo",
    )


if __name__ == "__main__":
    main()

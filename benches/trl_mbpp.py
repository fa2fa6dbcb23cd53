"""TRL's arm of mbpp.py. It trains for a given time, and writes `adapter` in the current folder.

It computes in bf16, which is TRL's fastest on a CPU that has the instructions.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import temper_cli
import torch
import trl_common
from transformers import AutoModelForCausalLM, TrainerCallback, set_seed


class Deadline(TrainerCallback):  # type: ignore[misc]
    def __init__(self, clock: trl_common.Clock, seconds: float) -> None:
        self.clock, self.seconds = clock, seconds

    def on_step_end(self, _: Any, __: Any, control: Any, model: Any, **___: Any) -> None:
        if self.clock.total >= self.seconds:
            model.save_pretrained("adapter")
            control.should_training_stop = True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", type=Path, help="Temper's, as a JSON object by key")
    parser.add_argument("--seconds", type=float, required=True)
    flags = parser.parse_args()
    settings = json.loads(flags.settings.read_text())
    tasks, group = settings["tasks.dataset.path"], settings["sampling.group_size"]

    temper_cli.convert(tasks, Path("tasks.jsonl"))
    template = settings["prompt.template"]
    rows = [
        trl_common.question(task["id"], template.replace("{prompt}", task["prompt"]))
        for task in temper_cli.read_rows(Path("tasks.jsonl"))
    ]
    set_seed(settings["seed"])
    clock = trl_common.Clock()
    trl_common.train(
        AutoModelForCausalLM.from_pretrained(settings["model.name"], dtype=torch.bfloat16),
        rows,
        trl_common.grader(f"--tasks={tasks}"),
        [clock, Deadline(clock, flags.seconds)],
        bf16=True,
        max_steps=10**6,
        seed=settings["seed"],
        learning_rate=settings["train.lr"],
        per_device_train_batch_size=group,
        # A step of TRL is one update.
        gradient_accumulation_steps=settings["train.batch_size"] // settings["train.minibatches"],
        num_generations=group,
        max_completion_length=settings["sampling.max_new_tokens"],
        temperature=settings["sampling.temperature"],
        beta=settings["algorithm.grpo.kl_coef"],
        # The mean over tokens.
        loss_type="dapo",
    )


if __name__ == "__main__":
    main()

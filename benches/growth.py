"""Holds a step's time and memory against its work, at ten times the tasks, length or group size.

The exit status is 1 if either grows faster than the work, by more than timings vary.
"""

import sys
import tempfile
from dataclasses import dataclass, replace

import temper_cli

NOISE = 1.1
# SmolLM2-135M's multiply-adds: for a row, for its logits, and for each position that it attends to.
ROW, LOGITS, POSITION = 111e6, 28.3e6, 30 * 2 * 576


@dataclass(frozen=True)
class Shape:
    tasks: int = 2
    group: int = 8
    prompt: int = 128
    completion: int = 64

    def work(self) -> float:
        """Of one forward pass, in which a group's prompt is computed once."""
        completions = self.group * self.completion
        seen = self.prompt**2 / 2 + completions * (self.prompt + self.completion / 2)
        return self.tasks * (
            (self.prompt + completions) * ROW + completions * LOGITS + seen * POSITION
        )

    def measure(self) -> tuple[float, float]:
        """The seconds and the peak MiB of one step."""
        settings = [
            *("train.steps=1", f"train.batch_size={self.tasks}"),
            *(f"sampling.group_size={self.group}", f"sampling.max_new_tokens={self.completion}"),
            *(f"{key}.prompt_tokens={self.prompt}" for key in ("env.bench", "memory")),
            # The default at the usual length. Each micro-batch computes its prompt again.
            f"train.micro_batch_tokens={16 * self.prompt}",
        ]
        with tempfile.TemporaryDirectory() as folder:
            run = temper_cli.run(temper_cli.train("bench", *settings), folder)
        return run.steps()[0]["total"], run.peak_mib


def main() -> None:
    temper_cli.build()
    usual, missed = Shape(), False
    seconds, peak = usual.measure()
    print(f"usual: {seconds:.1f} s, {peak:.0f} MiB", flush=True)
    tenfold = {
        "tasks": replace(usual, tasks=20),
        "length": replace(usual, prompt=1280, completion=640),
        "group size": replace(usual, group=80),
    }
    for name, shape in tenfold.items():
        its_seconds, its_peak = shape.measure()
        work, time, memory = shape.work() / usual.work(), its_seconds / seconds, its_peak / peak
        print(f"{name}: work {work:.1f}, time {time:.1f}, memory {memory:.1f} times", flush=True)
        missed |= max(time, memory) > NOISE * work
    sys.exit(missed)


if __name__ == "__main__":
    main()

"""Temper's side: the doctor's checks and timings, and whole steps of `temper train`."""

from processes import Bench, Outcome, Row
from workload import Workload


def values(bench: Bench) -> Outcome:
    return checked(bench.run(doctor(bench, "kernels,step")), "gap")


def step(bench: Bench) -> Outcome:
    work = bench.workload
    settings = {
        "device": "cuda",
        # The `bench` env runs no program, and the machine may have no Landlock.
        "sandbox.use": "unconfined",
        "model.decoder.random_weights": "true",
        "model.quant": "nf4",
        "env.bench.prompt_tokens": work.prompt_tokens,
        "algorithm.grpo.kl_coef": work.kl_coef,
        "train.steps": work.steps,
        "train.batch_size": 1,
        "train.grad_accum": work.prompts,
        "train.lr": work.lr,
        "train.tensorboard": "false",
    }
    command = [bench.temper, "train", "--profile=bench", f"--model={bench.model}", "--out=run"]
    outcome = bench.run([*command, "--json", *_flags(bench, settings)])
    whole = len(timed_steps(outcome, work)) == work.steps - 1
    return outcome.require(whole, "a step did less than the workload's work")


def speed(bench: Bench) -> Outcome:
    outcome = checked(bench.run(measuring(bench, "speed,memory")), "share")
    return outcome.require(bool(outcome.having("seconds_per_token")), "it timed no decoding")


def kernels(bench: Bench) -> Outcome:
    return checked(bench.run(measuring(bench, "profile")), "operation")


def doctor(bench: Bench, stages: str) -> list[object]:
    return [bench.temper, "doctor", "--gpu", "--device=cuda", "--json", f"--only={stages}"]


def measuring(bench: Bench, stages: str) -> list[object]:
    """The doctor, at the workload's shape."""
    work = bench.workload
    settings: dict[str, object] = {"train.concurrency": work.completions} if work.rehearsal else {}
    shape = f"--shape={bench.model / 'config.json'}"
    return [*doctor(bench, stages), shape, *_flags(bench, settings)]


def checked(outcome: Outcome, key: str) -> Outcome:
    """Names the doctor's checks that failed, and requires a row with `key`."""
    failed = [row["check"] for row in outcome.rows if row.get("status") == "failed"]
    if failed:
        outcome.status, outcome.reason = "failed", f"these checks failed: {'; '.join(failed)}"
    return outcome.require(bool(outcome.having(key)), f"it printed no row with `{key}`")


def timed_steps(outcome: Outcome, work: Workload) -> list[Row]:
    """The steps after the first that sampled every token and learned from every group."""
    whole = {
        "completion_tokens": work.completion_tokens,
        "flat_groups": 0,
        "faults": 0,
        "updates": 1,
    }
    return [
        row
        for row in outcome.having("step")
        if row["step"] > 1
        and all(row.get(key) == value for key, value in whole.items())
        and row.get("kl") is not None
        and row.get("grad_norm")
    ]


def _flags(bench: Bench, further: dict[str, object]) -> list[str]:
    work = bench.workload
    settings = {
        "model.lora.rank": work.rank,
        "model.lora.alpha": work.alpha,
        "sampling.group_size": work.group_size,
        "sampling.max_new_tokens": work.completion_tokens,
        "memory.prompt_tokens": work.prompt_tokens,
        "memory.limit_gib": work.memory_gib,
        **further,
    }
    pairs = [f"{key}={value}" for key, value in settings.items()]
    return [f"--set={pair}" for pair in (*pairs, *bench.settings)]

"""`temper grade`, as a reward function for other trainers."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, overload

from temper._command import Row, flags, run
from temper._tasks import json_line

Completion = str | Sequence[Mapping[str, Any]]

# What TRL passes beside a row's columns.
NOT_COLUMNS = {"completion_ids", "trainer_state", "log_extra", "log_metric", "environments"}
# verl does not pass the statement, which grading has no use for either.
NO_PROMPT = "(not given)"


@overload
def grade(completions: Sequence[Completion], **columns: Any) -> list[float | None]: ...
@overload
def grade(*, data_source: str, solution_str: str, ground_truth: Any, **rest: Any) -> float: ...
def grade(
    completions: Sequence[Completion] | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    **given: Any,
) -> list[float | None] | float:
    """Runs completions against their tasks' tests in Temper's sandbox, and gives the share passed.

    As a reward function for TRL, it takes `completions` and a list for each of the tasks' columns.
    A task whose tests are flawed gets None. As verl's `compute_score`, it takes one `solution_str`
    and its `ground_truth`, and such a task gets 0. `settings` maps dotted keys to values.

    Raises RuntimeError if the sandbox or a toolchain fails, since that is no score of the model's.
    """
    if completions is None:
        truth = {"style": "rule", "ground_truth": given["ground_truth"]}
        task = {"prompt": NO_PROMPT, "data_source": given["data_source"], "reward_model": truth}
        return rewards([task], [given["solution_str"]], settings)[0] or 0.0
    columns = {name: values for name, values in given.items() if name not in NOT_COLUMNS}
    columns.setdefault("prompt", columns.pop("prompts", [NO_PROMPT] * len(completions)))
    for name, values in columns.items():
        if isinstance(values, str) or len(values) != len(completions):
            raise ValueError(f"`{name}` must be a list with an item for each completion")
    tasks = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    replies = [one if isinstance(one, str) else one[-1]["content"] for one in completions]
    return rewards(tasks, replies, settings) if replies else []


def rewards(
    tasks: list[Row], replies: list[str], settings: Mapping[str, Any] | None
) -> list[float | None]:
    # A group's completions share their task, which is then read and checked once.
    numbers: dict[bytes, int] = {}
    ids = [numbers.setdefault(json_line(task), len(numbers) + 1) for task in tasks]
    completions = ({"task_id": n, "completion": r} for n, r in zip(ids, replies, strict=True))
    with tempfile.TemporaryDirectory() as folder:
        task_file, completion_file = Path(folder, "tasks.jsonl"), Path(folder, "completions.jsonl")
        task_file.write_bytes(b"".join(numbers))
        completion_file.write_bytes(b"".join(map(json_line, completions)))
        path = f"{task_file}:rows=numbered"
        rows = run(["grade", *flags(settings, tasks=path, completions=completion_file)], quiet=True)
    for row in rows:
        if row["status"] == "fault":
            raise RuntimeError(f"Temper could not grade a completion: {row['detail']}")
    return [row["reward"] for row in rows]

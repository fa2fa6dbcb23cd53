"""`temper train` and `temper eval`."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from temper._command import Row, StrPath, flags, run
from temper._rewards import RewardFuncs, Rewards
from temper._run import Run, load_run
from temper._tasks import Tasks, task_path


def train(
    model: StrPath | None = None,
    tasks: Tasks | None = None,
    *,
    reward_funcs: RewardFuncs = (),
    eval_tasks: Tasks | None = None,
    steps: int | None = None,
    out: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    config: StrPath | None = None,
    profiles: Sequence[str] = (),
    resume: bool = False,
) -> Run:
    """Trains a model, as `temper train` does with the flags of these names.

    `tasks` and `eval_tasks` are each a path, a `datasets.Dataset` or a list of rows. Rows are stored
    beside the run folder. `reward_funcs` are TRL's, and replace the `pass` reward. `settings` maps
    dotted keys to values.

    Raises ValueError for bad settings or input, and whatever a reward function raises. The steps
    before are saved, and `resume=True` continues from them.
    """
    given = dict(settings or {})
    if steps is not None:
        given["train.steps"] = steps
    rewards = Rewards(reward_funcs, given)
    beside = Path(out).absolute().parent if out else Path("runs")
    if tasks is None and rewards.functions and not resume:
        raise ValueError("`reward_funcs` needs `tasks`, whose columns the functions are given")
    path = None if tasks is None else rewards.path(task_path(tasks, beside))
    if eval_tasks is not None:
        rewards.settings["eval.tasks"] = rewards.path(task_path(eval_tasks, beside))
    arguments = ["train", *flags(rewards.settings, model=model, tasks=path, out=out)]
    arguments += [f"--profile={name}" for name in profiles]
    arguments += [str(Path(config).absolute())] if config else []
    arguments += ["--resume"] if resume else []
    return load_run(run(arguments, rewards.respond)[0]["out"])


def evaluate(
    model: StrPath | Run,
    tasks: Tasks,
    *,
    reward_funcs: RewardFuncs = (),
    adapter: StrPath | None = None,
    samples: int | None = None,
    temperature: float | None = None,
    k: Sequence[int] = (),
    limit: int | None = None,
    max_new_tokens: int | None = None,
    out: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Row:
    """Measures pass@k or the reward of a model or a `Run`, as `temper eval` does.

    Returns that command's result, such as `pass@1`, with each task's row under `by_task`.
    """
    rewards = Rewards(reward_funcs, dict(settings or {}))
    with tempfile.TemporaryDirectory() as folder:
        arguments = flags(
            rewards.settings,
            model=None if isinstance(model, Run) else model,
            adapter=model.path if isinstance(model, Run) else adapter,
            tasks=rewards.path(task_path(tasks, Path(folder))),
            samples=samples,
            temperature=temperature,
            k=",".join(map(str, k)) or None,
            limit=limit,
            max_new_tokens=max_new_tokens,
            out=out,
        )
        *by_task, result = run(["eval", *arguments], rewards.respond)
    return result | {"by_task": by_task}

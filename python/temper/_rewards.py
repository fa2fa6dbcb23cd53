"""Calling reward functions as TRL's `GRPOTrainer` does."""

import asyncio
import functools
import inspect
import math
import re
import threading
from collections.abc import Awaitable, Callable, Sequence
from types import SimpleNamespace
from typing import Any

from temper._command import Row

Scores = Sequence[float | None]
RewardFunc = Callable[..., Scores | Awaitable[Scores]]
RewardFuncs = RewardFunc | Sequence[RewardFunc]

PASS_WEIGHT = "rewards.pass.weight"


class Rewards:
    """Some reward functions, and the settings that have the command call them."""

    def __init__(self, functions: RewardFuncs, settings: Row) -> None:
        self.functions: dict[str, RewardFunc] = {}
        for function in [functions] if callable(functions) else functions:
            name = name_of(function)
            while name in self.functions:
                name += "_"
            self.functions[name] = function
        self.settings: Row = {PASS_WEIGHT: 0} if self.functions else {}
        for name in self.functions:
            self.settings[f"rewards.{name}"] = {"use": "python", "function": name, "weight": 1}
        self.settings |= settings
        self.state = SimpleNamespace(global_step=0, max_steps=settings.get("train.steps", -1))

    def path(self, tasks: str) -> str:
        """Has the functions get each row's columns. Unless `pass` is on, they mean nothing else."""
        if not self.functions:
            return tasks
        return f"{tasks}:rows={'kept' if self.settings[PASS_WEIGHT] else 'plain'}"

    def respond(self, row: Row) -> list[float | None] | None:
        self.state.global_step = row.get("step", self.state.global_step)
        if "call" not in row:
            return None
        name, arguments = row["call"], row["arguments"]
        if name not in self.functions:
            raise ValueError(f"the run has the reward function `{name}`. Pass it in `reward_funcs`")
        count = len(arguments["completions"])
        hooks = {"trainer_state": self.state, "log_extra": ignore, "log_metric": ignore}
        result = self.functions[name](**arguments | hooks)
        if inspect.iscoroutine(result):
            result = asyncio.run_coroutine_threadsafe(result, event_loop()).result()
        return checked(name, result, count)


def name_of(function: object) -> str:
    if not callable(function):
        raise TypeError(f"`reward_funcs` has {function!r:.40}, but takes only functions")
    while isinstance(function, functools.partial):
        function = function.func
    return re.sub(r"\W", "", getattr(function, "__name__", type(function).__name__))


def checked(name: str, result: Any, count: int) -> list[float | None]:
    """NaN is None, as in TRL."""
    if not hasattr(result, "__iter__"):
        raise TypeError(f"`{name}` returned {result!r:.40}, and not a list of rewards")
    scores = [math.nan if score is None else float(score) for score in result]
    if len(scores) != count:
        raise ValueError(f"`{name}` returned {len(scores)} rewards for {count} completions")
    if any(map(math.isinf, scores)):
        raise ValueError(f"`{name}` returned an infinite reward")
    return [None if math.isnan(score) else score for score in scores]


def ignore(*_: object, **__: object) -> None:
    pass


@functools.cache
def event_loop() -> asyncio.AbstractEventLoop:
    """A notebook's own loop is busy with the cell, and a client stays bound to its first loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop

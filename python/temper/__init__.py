"""Temper from Python. Each function runs the `temper` command that was installed with it."""

from temper._grade import grade
from temper._rewards import RewardFunc
from temper._run import Run, load_run
from temper._train import evaluate, train

__all__ = ["RewardFunc", "Run", "evaluate", "grade", "load_run", "train"]

"""Passes a run on to W&B and MLflow.

The first line of stdin names the trackers, and the second the run. Each gets a reply: null, or what
has gone wrong. Later lines hold metrics or samples.
"""

import importlib
import json
import os
import re
import sys
from pathlib import Path
from typing import Any, Protocol

Row = dict[str, Any]

PROJECT = "temper"
# In the run folder: each tracker's id for the run, by which a resume finds it.
RECORD = "trackers.json"


class Tracker(Protocol):
    def open(self, folder: Path, config: Row, known_id: str | None) -> str: ...
    def metrics(self, step: int, metrics: Row) -> None: ...
    def samples(self, step: int, samples: list[Row]) -> None: ...
    def finish(self, succeeded: bool) -> None: ...


class Wandb:
    def __init__(self) -> None:
        self.client = importlib.import_module("wandb")

    def open(self, folder: Path, config: Row, known_id: str | None) -> str:
        self.run = self.client.init(
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            name=os.environ.get("WANDB_NAME", run_name(folder)),
            dir=os.environ.get("WANDB_DIR", folder),
            id=known_id,
            resume="allow" if known_id else None,
            config=config,
            settings=self.client.Settings(console="off"),
        )
        # W&B's own step never goes back, as ours does in a resume.
        self.run.define_metric("*", step_metric="step")
        return str(self.run.id)

    def metrics(self, step: int, metrics: Row) -> None:
        self.run.log({"step": step, **metrics})

    def samples(self, step: int, samples: list[Row]) -> None:
        rows = [list(sample.values()) for sample in samples]
        table = self.client.Table(columns=list(samples[0]), data=rows)
        self.run.log({"step": step, "completions": table})

    def finish(self, succeeded: bool) -> None:
        self.run.finish(exit_code=0 if succeeded else 1)


class Mlflow:
    def __init__(self) -> None:
        self.client = importlib.import_module("mlflow")

    def open(self, folder: Path, config: Row, known_id: str | None) -> str:
        if not {"MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID"} & set(os.environ):
            self.client.set_experiment(PROJECT)
        run = self.client.start_run(run_id=known_id, run_name=run_name(folder))
        # A parameter cannot be changed, as `train.steps` may be in a resume.
        names = {mlflow_name(key): value for key, value in config.items()}
        self.client.log_params({k: v for k, v in names.items() if k not in run.data.params})
        self.client.log_dict(config, "config.json")
        return str(run.info.run_id)

    def metrics(self, step: int, metrics: Row) -> None:
        self.client.log_metrics({mlflow_name(k): v for k, v in metrics.items()}, step=step)

    def samples(self, step: int, samples: list[Row]) -> None:
        self.client.log_dict({"completions": samples}, f"completions/step-{step:06}.json")

    def finish(self, succeeded: bool) -> None:
        self.client.end_run("FINISHED" if succeeded else "FAILED")


TRACKERS: dict[str, type[Tracker]] = {"wandb": Wandb, "mlflow": Mlflow}


def run_name(folder: Path) -> str:
    """An ablation's runs are in ARM/seed-N."""
    return f"{folder.parent.name}/{folder.name}" if folder.name.startswith("seed-") else folder.name


def mlflow_name(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name.replace("@", "_at_"))


def load(name: str) -> Tracker:
    try:
        return TRACKERS[name]()
    except ImportError as error:
        fix = f"Run `{sys.executable} -m pip install {name}`, or set TEMPER_PYTHON"
        raise RuntimeError(f"{error}. {fix}") from error


def open_runs(trackers: dict[str, Tracker], folder: Path, config: Row) -> None:
    path = folder / RECORD
    record: Row = json.loads(path.read_text()) if path.exists() else {"version": 1}
    for name, tracker in trackers.items():
        record[name] = tracker.open(folder, config, record.get(name))
        path.with_suffix(".partial").write_text(json.dumps(record))
        path.with_suffix(".partial").replace(path)


def pass_on(tracker: Tracker, message: Row) -> None:
    if message.get("metrics"):
        tracker.metrics(message["step"], message["metrics"])
    if message.get("samples"):
        tracker.samples(message["step"], message["samples"])


def follow(trackers: dict[str, Tracker]) -> None:
    succeeded = False
    failing = set()
    # A trainer that is killed may leave half a line.
    for message in (json.loads(line) for line in sys.stdin if line.endswith("\n")):
        succeeded = "succeeded" in message
        for name, tracker in trackers.items():
            try:
                pass_on(tracker, message)
                failing.discard(name)
            except Exception as error:  # noqa: BLE001
                if name not in failing:
                    print(f"WARN {name} has missed step {message['step']}: {error}")
                failing.add(name)
    for tracker in trackers.values():
        tracker.finish(succeeded)


def main() -> None:
    # What the clients print must not be taken for a reply.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    try:
        trackers = {name: load(name) for name in json.loads(input())["trackers"]}
        print("null", file=replies)
        run = json.loads(input())
        open_runs(trackers, Path(run["folder"]), run["config"])
        print("null", file=replies)
    except EOFError:
        return
    except Exception as error:  # noqa: BLE001
        print(json.dumps(str(error)), file=replies)
        return
    follow(trackers)


main()

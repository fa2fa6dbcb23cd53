"""Prints what W&B's offline files and MLflow's store hold. Usage: tracked.py RUN MLFLOW_URI."""

import json
import sys
from pathlib import Path

import mlflow
from wandb.proto.wandb_internal_pb2 import Record

BLOCK = 32768
HEADER = 7


def values(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


def records(data):
    """The file is a LevelDB log: each piece has a checksum, a length, and a type that is 1 or 4 if it
    ends a record. The client has no reader for it in Python."""
    at, record = HEADER, b""
    while at < len(data):
        end = at + HEADER + int.from_bytes(data[at + 4 : at + 6], "little")
        record += data[at + HEADER : end]
        if data[at + 6] in (1, 4):
            yield Record.FromString(record)
            record = b""
        padding = -end % BLOCK
        at = end + (padding if padding < HEADER else 0)


def wandb_run(path):
    run = {"history": []}
    for record in records(path.read_bytes()):
        if record.HasField("run"):
            run |= {"id": record.run.run_id, "project": record.run.project}
            run["config"] = values(record.run.config.update)
        elif record.HasField("history"):
            run["history"].append(values(record.history.item))
        elif record.HasField("exit"):
            run["exit_code"] = record.exit.exit_code
    tables = path.parent.glob("files/media/table/*.json")
    return run | {"tables": [json.loads(table.read_text()) for table in tables]}


def mlflow_run(run):
    def history(name):
        return [[one.step, one.value] for one in client.get_metric_history(run.info.run_id, name)]

    return {
        "status": run.info.status,
        "params": run.data.params,
        "metrics": {name: history(name) for name in run.data.metrics},
        "samples": mlflow.artifacts.load_dict(
            f"{run.info.artifact_uri}/completions/step-000001.json"
        ),
    }


folder, uri = sys.argv[1:]
mlflow.set_tracking_uri(uri)
client = mlflow.MlflowClient()
runs = client.search_runs([client.get_experiment_by_name("temper").experiment_id])
files = sorted(Path(folder).glob("wandb/offline-run-*/*.wandb"))
print(json.dumps({"wandb": list(map(wandb_run, files)), "mlflow": list(map(mlflow_run, runs))}))

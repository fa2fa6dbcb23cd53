"""Measures what a step pays for moving its adapter between processes, on loopback.

SmolLM2-135M at rank 528 has an adapter as large as that of Qwen2.5-7B at rank 64, and a step of a
few tokens does little else. Run this with a Python that has PyTorch. It needs 10 GiB.
"""

import json
import os
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile

import temper_cli
from temper_cli import MODEL, TEMPER

SETTINGS = [
    *("model.lora.rank=528", "env.bench.prompt_tokens=2"),
    *("sampling.group_size=2", "sampling.max_new_tokens=1", "train.steps=4"),
]


def start(settings: list[str], folder: str, env: dict[str, str]) -> subprocess.Popen[bytes]:
    command = temper_cli.train("bench", *SETTINGS, *settings)
    return subprocess.Popen(command, stdout=subprocess.PIPE, cwd=folder, env=os.environ | env)


def seconds(runs: list[subprocess.Popen[bytes]]) -> float:
    """The median step of the first process, after its first."""
    printed = [run.communicate()[0] for run in runs]
    if any(run.returncode for run in runs):
        sys.exit("a run failed")
    steps = [json.loads(line) for line in printed[0].splitlines()]
    return float(statistics.median(step["seconds"]["total"] for step in steps[1:]))


def alone(folder: str) -> float:
    return seconds([start([], folder, {})])


def two_learners(folder: str) -> float:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    env = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    env["GLOO_SOCKET_IFNAME"] = "lo"
    settings = ["learners.count=2", f"learners.python={sys.executable}"]
    return seconds([start(settings, folder, env | {"RANK": rank}) for rank in "01"])


def remote_sampler(folder: str) -> float:
    env, adapters = {"TEMPER_SERVE_TOKEN": secrets.token_hex()}, f"{folder}/adapters"
    serve = [str(TEMPER), "serve", "--model", MODEL, "--device", "cpu", "--json"]
    serve += ["--listen", "127.0.0.1:0", "--adapters", adapters]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, env=os.environ | env) as server:
        try:
            assert server.stdout is not None
            urls = json.dumps([json.loads(server.stdout.readline())["url"]])
            keys = ["use=vllm", f"vllm.urls={urls}", f"vllm.folder={adapters}"]
            return seconds([start([f"sampler.{key}" for key in keys], folder, env)])
        finally:
            server.terminate()


def main() -> None:
    temper_cli.build()
    for way in (alone, two_learners, remote_sampler):
        with tempfile.TemporaryDirectory() as folder:
            print(f"{way.__name__.replace('_', ' ')}: {way(folder):.1f} s a step", flush=True)


if __name__ == "__main__":
    main()

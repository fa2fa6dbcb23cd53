"""Times cuBLAS, bitsandbytes and torch's attention on the shapes of Temper's kernel rows."""

import json
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from peer_device import emit, now, open_device, quantize, weights
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from workload import Workload

Row = dict[str, Any]
Call = Callable[[], object]

ROUNDS = 3
ROUND_SECONDS = 0.01
MOST_CALLS = 50


def dense(row: Row, device: torch.device) -> Call:
    matrix = weights(device, row["outputs"], row["inputs"])
    if _is_backward(row):
        return partial(torch.mm, weights(device, row["rows"], row["outputs"]), matrix)
    return partial(torch.mm, weights(device, row["rows"], row["inputs"]), matrix.T)


def nf4(row: Row, device: torch.device) -> Call:
    import bitsandbytes  # type: ignore[import-not-found]

    codes, state = quantize(weights(device, row["outputs"], row["inputs"]))
    inputs = weights(device, row["rows"], row["inputs"]).requires_grad_(_is_backward(row))
    forward = partial(bitsandbytes.matmul_4bit, inputs, codes, state)
    return _backward(forward(), [inputs]) if _is_backward(row) else forward


def attention(backend: SDPBackend, row: Row, device: torch.device) -> Call:
    decoding = row["operation"] == "decoding_attention"
    sequences = row["rows"] if decoding else 1
    keys = row["context"] if decoding else row["rows"]
    queries = 1 if decoding else row["rows"]
    sizes = [(queries, row["query_heads"]), (keys, row["key_heads"]), (keys, row["key_heads"])]
    inputs = [
        weights(device, sequences, length, heads, row["head_size"])
        .transpose(1, 2)
        .requires_grad_(_is_backward(row))
        for length, heads in sizes
    ]

    def forward() -> torch.Tensor:
        with sdpa_kernel(backend):
            return scaled_dot_product_attention(*inputs, is_causal=not decoding, enable_gqa=True)

    return _backward(forward(), inputs) if _is_backward(row) else forward


def peers(operation: str, device: torch.device) -> dict[str, Callable[[Row, torch.device], Call]]:
    found: dict[str, Callable[[Row, torch.device], Call]] = {}
    if "product" in operation:
        found["torch_bf16"] = dense
    if operation.startswith("nf4") and find_spec("bitsandbytes"):
        found["bitsandbytes"] = nf4
    if "attention" in operation:
        found["flash"] = partial(attention, SDPBackend.FLASH_ATTENTION)
    if operation.startswith("attention") and device.type == "cuda":
        found["cudnn"] = partial(attention, SDPBackend.CUDNN_ATTENTION)
    return found


def seconds_per_call(call: Call, device: torch.device, graph: bool) -> float:
    """The best of a few rounds. A graph keeps the host's time out of a short kernel's."""

    def timed(function: Call) -> float:
        start = now(device)
        function()
        return now(device) - start

    call()
    calls = max(1, min(MOST_CALLS, int(ROUND_SECONDS / timed(call))))

    def repeat() -> None:
        for _ in range(calls):
            call()

    if not graph:
        return min(timed(repeat) for _ in range(ROUNDS)) / calls
    recorded = torch.cuda.CUDAGraph()
    with torch.cuda.graph(recorded):
        repeat()
    return min(timed(recorded.replay) for _ in range(ROUNDS)) / calls


def _is_backward(row: Row) -> bool:
    return bool(row["operation"].endswith("_backward"))


def _backward(output: torch.Tensor, inputs: list[torch.Tensor]) -> Call:
    return partial(torch.autograd.grad, output, inputs, torch.randn_like(output), retain_graph=True)


def main() -> None:
    model, shapes = map(Path, sys.argv[1:])
    device = open_device(Workload.read(model))
    failures = 0
    for index, row in enumerate(json.loads(shapes.read_text())):
        # Autograd runs on the forward pass's stream, which a capture does not record.
        graph = device.type == "cuda" and not _is_backward(row)
        for peer, prepare in peers(row["operation"], device).items():
            name = {"index": index, "check": row["check"], "peer": peer}
            try:
                emit(**name, seconds=seconds_per_call(prepare(row, device), device, graph))
            except RuntimeError as error:
                emit(**name, error=str(error)[:300])
                failures += 1
    if failures:
        sys.exit(f"{failures} of the peers' kernels did not run")


if __name__ == "__main__":
    main()

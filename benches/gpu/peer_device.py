"""The device that a peer runs on, its memory limit and clock, and the tokens that it is given."""

import json
import sys
import time
from typing import Any

import torch
from workload import BYTE_TOKENS, Workload

DTYPE = torch.bfloat16
WEIGHT_DEVIATION = 0.02


def open_device(work: Workload) -> torch.device:
    """The limit is on torch's allocator, so a peer has the driver's own memory on top."""
    torch.manual_seed(0)
    if work.rehearsal:
        return torch.device("cpu")
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no GPU")
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(min(1.0, work.memory_gib * 2**30 / total), 0)
    return torch.device("cuda", 0)


def now(device: torch.device) -> float:
    """The time at which all the work that is queued has ended."""
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def emit(**row: Any) -> None:
    # A library may have left a line unfinished.
    print(f"\n{json.dumps(row)}", flush=True)


def weights(device: torch.device, *shape: int) -> torch.Tensor:
    return torch.empty(shape, dtype=DTYPE, device=device).normal_(std=WEIGHT_DEVIATION)


def tokens(*shape: int) -> torch.Tensor:
    """None of them is special, so a completion never ends early."""
    return torch.randint(BYTE_TOKENS, shape)


def quantize(matrix: torch.Tensor) -> tuple[torch.Tensor, Any]:
    """NF4 in blocks of 64 with f32 scales, as in Temper. Returns the codes and their state."""
    from bitsandbytes.functional import quantize_4bit  # type: ignore[import-not-found]

    codes, state = quantize_4bit(matrix, blocksize=64, compress_statistics=False, quant_type="nf4")
    return codes, state

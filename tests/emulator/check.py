"""Checks the emulator's values, counts and traps on the small kernels of check.cu.

Run it as `scripts/emulate.sh python3 tests/emulator/check.py`. Each case runs in a process of its
own, since a trap aborts.
"""

import ctypes
import json
import os
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable
from ctypes import byref, c_uint64, c_void_p
from pathlib import Path

BUFFER_BYTES = 1024
OUT_OF_MEMORY = 2

# The start of each trap's message, and a statement that should cause it.
BUGS = [
    ("global memory overrun: offset 1024", "out[lane] = in[256];"),
    ("global memory underrun: a write", "out[-1] = 0;"),
    ("global memory underrun: 4096 bytes", "out[lane] = in[-1024];"),
    ("shared memory overrun: offset 4096", "out[lane] = words[1024];"),
    ("shared memory overrun: 4 bytes", 'asm("st.shared.b32 [%0], 0;" : : "r"(base - 4));'),
    ("misaligned access", "out[lane] = ((uint4*)(in + 1))->x;"),
    ("misaligned access", 'asm("st.shared.v2.b32 [%0], {0, 0};" : : "r"(base + 4));'),
    ("a divergent warp: lane", "if (lane % 2) __syncwarp(); else __syncthreads();"),
    ("has exited before a shuffle", "if (lane) __shfl_xor_sync(__activemask(), lane, 1);"),
    ("a race", "out[100] = blockIdx.x;"),
    ("unknown PTX instruction wgmma.fence", 'asm("wgmma.fence.sync.aligned;");'),
]


class Gpu:
    """The driver, with a stream, an input buffer and an output buffer."""

    def __init__(self) -> None:
        self.driver = ctypes.CDLL("libcuda.so")
        self.stream = c_void_p()
        self.call("cuInit", 0)
        self.call("cuStreamCreate", byref(self.stream), 0)
        self.input = self.allocate(BUFFER_BYTES)
        self.output = self.allocate(BUFFER_BYTES)

    def call(self, name: str, *arguments: object) -> None:
        assert self.driver[name](*arguments) == 0, name

    def allocate(self, size: int) -> c_uint64:
        address = c_uint64()
        self.call("cuMemAllocAsync", byref(address), c_uint64(size), self.stream)
        return address

    def upload(self, data: bytes) -> None:
        self.call("cuMemcpyHtoDAsync_v2", self.input, data, c_uint64(len(data)), self.stream)

    def read(self, layout: str) -> list[float]:
        data = ctypes.create_string_buffer(struct.calcsize(layout))
        self.call("cuMemcpyDtoHAsync_v2", data, self.output, c_uint64(len(data)), self.stream)
        return list(struct.unpack(layout, data.raw))

    def free_mib(self) -> int:
        free, total = c_uint64(), c_uint64()
        self.call("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value >> 20

    def launch(self, name: str, threads: int = 32, blocks: int = 1, shared: int = 4096) -> None:
        head, *kernels = Path(__file__).with_suffix(".cu").read_text().split("\n\n")
        source = head + "\n" + next(text for text in kernels if f" {name}(" in text)
        module, kernel = c_void_p(), c_void_p()
        self.call("cuModuleLoadData", byref(module), source.encode())
        self.call("cuModuleGetFunction", byref(kernel), module, name.encode())
        arguments = (c_void_p * 2)(ctypes.addressof(self.input), ctypes.addressof(self.output))
        shape = (blocks, 1, 1, threads, 1, 1, shared)
        self.call("cuLaunchKernel", kernel, *shape, self.stream, arguments, None)


def product(gpu: Gpu) -> None:
    values = [(index * index * 7 + index // 5) % 17 - 8 for index in range(384)]
    gpu.upload(b"".join(struct.pack("<f", value)[2:] for value in values))
    gpu.launch("product")
    expected = [
        1 + sum(values[16 * row + k] * values[256 + 8 * k + column] for k in range(16))
        for row in range(16)
        for column in range(8)
    ]
    assert gpu.read("128f") == expected, "wrong product"


def scalars(gpu: Gpu) -> None:
    gpu.launch("scalars")
    # The low half of the fma is a tie but for its tiny addend. The counter wraps from poison.
    expected = [0x00FF6611, 0xEA, 0x3F803F82, 0x40E03FC5, 5, 10, 0, 1]
    assert gpu.read("8I") == expected, gpu.read("8I")


def banks(gpu: Gpu) -> None:
    gpu.launch("banks")


def swap(gpu: Gpu) -> None:
    gpu.launch("swap", threads=64, blocks=2)


def pool(gpu: Gpu) -> None:
    gpu.call("cuMemPoolSetAttribute", None, 4, byref(c_uint64(2**64 - 1)))
    gpu.call("cuMemFreeAsync", gpu.allocate(40 << 20), gpu.stream)
    gpu.call("cuCtxSynchronize")
    assert gpu.free_mib() == 23
    gpu.allocate(30 << 20)
    assert gpu.free_mib() == 23
    gpu.call("cuMemPoolTrimTo", None, c_uint64(0))
    assert gpu.free_mib() == 33
    assert gpu.driver.cuMemAlloc_v2(byref(c_uint64()), c_uint64(34 << 20)) == OUT_OF_MEMORY


def replay_after_free(gpu: Gpu) -> None:
    graph = c_void_p()
    gpu.call("cuStreamBeginCapture_v2", gpu.stream, 0)
    swap(gpu)
    gpu.call("cuStreamEndCapture", gpu.stream, byref(graph))
    gpu.call("cuMemFreeAsync", gpu.input, gpu.stream)
    gpu.call("cuGraphLaunch", graph, gpu.stream)


def upload_in_capture(gpu: Gpu) -> None:
    gpu.call("cuStreamBeginCapture_v2", gpu.stream, 0)
    gpu.upload(b"1234")


def aliased(gpu: Gpu) -> None:
    gpu.input = gpu.output
    swap(gpu)


def too_many_threads(gpu: Gpu) -> None:
    gpu.launch("swap", threads=128)


def too_much_shared(gpu: Gpu) -> None:
    gpu.launch("swap", shared=49 << 10)


def expect(case: Callable[[Gpu], None], failure: str = "", **variables: str) -> None:
    """The case passes, or fails with these words."""
    settings = {f"EMULATOR_{name.upper()}": value for name, value in variables.items()}
    command = [sys.executable, __file__, case.__name__]
    run = subprocess.run(
        command, env=os.environ | settings, capture_output=True, text=True, check=False
    )
    if bool(run.returncode) != bool(failure) or failure not in run.stderr:
        sys.exit(f"{case.__name__} {settings}: expected {failure or 'success'}\n{run.stderr}")


def counts(case: Callable[[Gpu], None]) -> list[int]:
    """Launches, MMAs, bytes read and written, shared accesses and bank conflicts."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        expect(case, count="1", report=str(path))
        return list(json.loads(path.read_text())["kernels"][case.__name__].values())


def main() -> None:
    for case in (product, scalars, swap):
        expect(case, order="forward" if case is scalars else "both")
    expect(pool, mib="64")
    assert counts(product) == [1, 1, 768, 512, 4, 4], counts(product)
    assert counts(banks) == [1, 0, 512, 256, 6, 37], counts(banks)

    for message, statement in BUGS:
        expect(swap, message, plant=f"swap/..\\sBUG/{statement}")
    expect(swap, "a race", plant=r"swap/__syncthreads\(\);/")
    expect(swap, "never matched", plant="swap/no such text/")
    expect(product, "wrong product", plant="product/wait_group 1/wait_group 2")
    expect(product, "needs sm_80", sm="75")
    expect(replay_after_free, "use after free")
    expect(upload_in_capture, "an upload during graph capture")
    expect(aliased, "aliased arguments")
    expect(too_many_threads, "launch limit", dry="1")
    expect(too_much_shared, "launch limit", dry="1")
    print("The emulator's checks pass.")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        globals()[sys.argv[1]](Gpu())
    else:
        main()

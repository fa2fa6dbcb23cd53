"""Carries one learner's messages to the others, and sums their gradients, with PyTorch's Gloo.

A frame is its length in 8 little-endian bytes, and then its bytes. In each round:

- Rank 0 gives the weights, and then a request for each other rank. Each of those gets the weights and
  its request.
- Each other rank gives a report and a gradient, and rank 0 a gradient. Rank 0 gets every report, and
  then the sum.

When rank 0's input ends, the other ranks get an empty frame.
"""

import os
import signal
import sys
import threading
import time
from datetime import timedelta

INPUT = os.fdopen(0, "rb")
# Gloo prints on standard output.
OUTPUT = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)


def read() -> bytearray:
    """The next frame; empty at the end of the input."""
    frame = bytearray(int.from_bytes(INPUT.read(8), "little"))
    if INPUT.readinto(frame) != len(frame):
        raise EOFError("the learner has ended")
    return frame


def write(frame: bytearray) -> None:
    OUTPUT.write(len(frame).to_bytes(8, "little"))
    OUTPUT.write(frame)
    OUTPUT.flush()


def end_with(parent: int) -> None:
    """A wait for the other ranks must not outlive the learner."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def relay(join_seconds: float) -> None:
    import torch
    import torch.distributed as dist

    torch.set_num_threads(1)
    dist.init_process_group("gloo", timeout=timedelta(seconds=join_seconds))
    # Between two rounds lies a whole step's sampling. A peer that dies is noticed at once.
    group = dist.new_group(timeout=timedelta(days=20))
    rank, others = dist.get_rank(), range(1, dist.get_world_size())

    def send(frame: bytearray, to: int) -> None:
        dist.send(torch.tensor([len(frame)]), to, group)
        dist.send(torch.frombuffer(frame, dtype=torch.uint8), to, group)

    def receive(source: int) -> bytearray:
        dist.recv(size := torch.tensor([0]), source, group)
        frame = bytearray(int(size))
        dist.recv(torch.frombuffer(frame, dtype=torch.uint8), source, group)
        return frame

    def broadcast(frame: bytearray) -> bytearray:
        dist.broadcast(size := torch.tensor([len(frame)]), 0, group)
        frame = bytearray(int(size)) if rank else frame
        if frame:
            dist.broadcast(torch.frombuffer(frame, dtype=torch.uint8), 0, group)
        return frame

    def total(frame: bytearray) -> bytearray:
        dist.reduce(torch.frombuffer(frame, dtype=torch.float32), 0, group=group)
        return frame

    while weights := broadcast(bytearray() if rank else read()):
        if rank:
            request = receive(0)
            write(weights)
            write(request)
            send(read(), 0)
            total(read())
        else:
            for other in others:
                send(read(), other)
            gradient = read()
            for other in others:
                write(receive(other))
            write(total(gradient))
    if rank:
        write(weights)
    dist.barrier(group)
    dist.destroy_process_group()


if __name__ == "__main__":
    # The first learner finishes its update after a signal, and then ends the others.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=end_with, args=[os.getppid()], daemon=True).start()
    try:
        relay(float(sys.argv[-1]))
    except (EOFError, ImportError, OSError, RuntimeError, ValueError) as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        os._exit(1)

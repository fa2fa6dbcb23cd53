"""Stays loaded, and forks for each run, so that a run does not pay for starting Python.

The sandbox's `forks.rs` gives the protocol.
"""

import sys

assert sys.platform == "linux"

import _socket
import _struct
import ctypes
import gc
import os

# Completions often import these. `random` is not among them, since a fork would seed it anew.
PRELOADED = ("typing", "collections", "math", "re", "string", "heapq", "bisect", "copy")
CALL = _struct.Struct("7l")
PR_GET_TID_ADDRESS = 40
SYS_EXIT = 60 if os.uname().machine == "x86_64" else 93


def serve() -> None:
    """Returns in each fork, once it is confined."""
    for name in PRELOADED:
        __import__(name)
    library = ctypes.PyDLL(None)
    syscall = library.syscall
    syscall.argtypes, syscall.restype = [ctypes.c_long] * 7, ctypes.c_long
    # The C library keeps the thread's id here, and does not know of our `clone`.
    address = ctypes.c_void_p()
    library.prctl(PR_GET_TID_ADDRESS, ctypes.byref(address), None, None, None)
    thread_id = ctypes.c_int.from_address(address.value) if address.value else ctypes.c_int()
    buffer = ctypes.create_string_buffer(1 << 16)
    socket = _socket.socket(fileno=os.dup(1))
    # The first compilation sets up much that the later ones use.
    compile("def f(n): return [n]", "", "exec", 1024)
    # A fork then copies no page to collect what is loaded by now.
    gc.freeze()
    socket.send(_struct.pack("l", ctypes.addressof(buffer)))
    while True:
        size, rights, _, _ = socket.recvmsg_into([buffer], 256)
        if not size:
            os._exit(0)
        (count,) = _struct.unpack_from("l", buffer)
        clone, *calls = CALL.iter_unpack(memoryview(buffer)[8 : 8 + count * CALL.size])
        fork = syscall(*clone)
        if fork == 0:
            break
        for fd in memoryview(rights[0][2]).cast("i"):
            os.close(fd)
        socket.send(_struct.pack("l", fork))
    thread_id.value = os.getpid()
    socket.detach()
    for call in calls:
        if syscall(*call) < 0:
            # `exit_group` would wait for a supervisor that is not yet listening.
            syscall(SYS_EXIT, 127, 0, 0, 0, 0, 0)
            os._exit(127)
    os.environ["HOME"] = os.environ["TMPDIR"] = os.getcwd()

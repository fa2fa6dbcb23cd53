"""Gives the completion a process of its own on Windows, which has no `fork`.

The harness runs its own command line again, with the handles of two pipes as further arguments.
"""

import sys

assert sys.platform == "win32"

import _winapi
import msvcrt
import nt

import temper_completion as completion

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

READY = b"+"


class Startup:
    """What `subprocess.STARTUPINFO` holds, without the cost of importing it."""

    def __init__(self, stdin: int, output: int, inherited: list[int]) -> None:
        self.dwFlags, self.wShowWindow = _winapi.STARTF_USESTDHANDLES, 0
        self.hStdInput, self.hStdOutput, self.hStdError = stdin, output, output
        # Only these cross, so the child has neither the tests' file nor the judge's pipe.
        self.lpAttributeList = {"handle_list": inherited}


def split(serve: "Callable[[int, int], NoReturn]") -> tuple[int, int]:
    """In the child, calls `serve` with its ends of the link. In the parent, returns the others."""
    if sys.argv[1:]:
        read, write = (msvcrt.open_osfhandle(int(handle), 0) for handle in sys.argv[1:])
        completion.prepare()
        nt.write(write, READY)
        serve(read, write)
    (child_read, write), (read, child_write) = nt.pipe(), nt.pipe()
    start_child(child_read, child_write)
    # Before the report has begun, a failure counts as ours and not as the completion's.
    if nt.read(read, len(READY)) != READY:
        sys.exit("the answer's process did not start")
    completion.prepare()
    return read, write


def start_child(read: int, write: int) -> None:
    empty, unused = nt.pipe()
    nt.close(unused)
    fds = (empty, nt.dup(2), read, write)
    handles = [msvcrt.get_osfhandle(fd) for fd in fds]
    for handle in handles:
        nt.set_handle_inheritable(handle, True)
    # None of these has a backslash before a quote or at its end, where it would need doubling.
    arguments = [sys.executable, *sys.orig_argv[1:], *map(str, handles[2:])]
    line = " ".join('"' + argument.replace('"', '\\"') + '"' for argument in arguments)
    startup = Startup(handles[0], handles[1], handles)
    _winapi.CreateProcess(sys.executable, line, None, None, True, 0, None, None, startup)
    for fd in fds:
        nt.close(fd)

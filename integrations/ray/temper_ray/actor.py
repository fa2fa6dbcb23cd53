"""The actor. Between restarts it runs one process, which dies with it."""

import os
import queue
import socket
import subprocess
import threading
from dataclasses import dataclass
from typing import IO

import ray

# Runs a command, and kills its process group once stdin closes. Only the actor holds the other
# end, so that happens however the actor ends. Forking twice hides the guard from the command.
GUARD = """exec 3<&0
( (read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & )
exec "$@" </dev/null 3<&-"""
POLL_SECONDS = 0.25
MAX_LINE_BYTES = 1 << 20


@dataclass(frozen=True)
class Endpoint:
    """An actor's node, and a port that is free there."""

    host: str
    port: int

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Progress:
    """What a process has done since the last poll."""

    # Each with whether it came from stdout.
    lines: list[tuple[bool, str]]
    # Whether anything has accepted a connection at the actor's port.
    listens: bool
    # Once it has ended: its exit status, or a signal's number negated.
    status: int | None


class Supervisor:
    """Ray retries a call that its actor did not survive, so any call may reach a restarted one."""

    def __init__(self) -> None:
        self._endpoint: Endpoint | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._readers: list[threading.Thread] = []
        self._lines: queue.Queue[tuple[bool, str]] = queue.Queue(maxsize=4096)
        self._probes = False
        self._listens = False

    def reset(self) -> Endpoint:
        """Restarts the actor if it has run a process. Ray counts that restart, and calls again."""
        if self._child is not None:
            os._exit(1)
        host = ray.util.get_node_ip_address()
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.bind((host, 0))
            self._endpoint = Endpoint(host, probe.getsockname()[1])
        return self._endpoint

    def start(self, command: list[str], variables: dict[str, str], cwd: str, serves: bool) -> None:
        """Does nothing if the actor has restarted since `reset`, as it may be on another node."""
        if self._endpoint is None or self._child is not None:
            return
        environment = os.environ | variables
        if environment.get("TEMPER_LOG"):
            # One line of this target tells a run that was interrupted from one that is finished.
            environment["TEMPER_LOG"] += ",experiments=info"
        self._probes = serves
        self._child = subprocess.Popen(
            ["/bin/sh", "-c", GUARD, "sh", *command],
            env=environment,
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        for stream in (self._child.stdout, self._child.stderr):
            arguments = (stream, stream is self._child.stdout)
            self._readers.append(threading.Thread(target=self._read, args=arguments, daemon=True))
            self._readers[-1].start()

    def poll(self) -> Progress | None:
        """Waits a moment for output. `None` means that the process was lost in a restart."""
        if self._child is None or self._endpoint is None:
            return None
        status = None
        try:
            status = self._child.wait(POLL_SECONDS)
        except subprocess.TimeoutExpired:
            if self._probes and not self._listens:
                self._listens = _accepts(self._endpoint)
        lines = self._take()
        if status is not None and self._child.stdin is not None:
            # What it has left behind would hold its output open.
            self._child.stdin.close()
            for reader in self._readers:
                reader.join(2)
        return Progress(lines + self._take(), self._listens, status)

    def terminate(self) -> None:
        """Asks the process to stop."""
        if self._child is not None:
            self._child.terminate()

    def _read(self, stream: IO[bytes], is_stdout: bool) -> None:
        while line := stream.readline(MAX_LINE_BYTES):
            self._lines.put((is_stdout, line.decode(errors="replace").rstrip("\r\n")))

    def _take(self) -> list[tuple[bool, str]]:
        return [self._lines.get() for _ in range(self._lines.qsize())]


def _accepts(endpoint: Endpoint) -> bool:
    try:
        socket.create_connection((endpoint.host, endpoint.port), timeout=1).close()
    except OSError:
        return False
    return True

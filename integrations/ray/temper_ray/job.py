"""`job.json`, in which `temper submit` says what to place."""

import json
from dataclasses import dataclass
from pathlib import Path

VERSION = 1
# The exit status of Temper's commands for bad usage, config or input.
BAD_INPUT = 2


class Failure(Exception):
    """Ends the job with a message and an exit status."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Role:
    """Processes that run the same command."""

    name: str
    # The config table that describes them, for messages.
    table: str
    count: int
    # Format strings, with the fields `host`, `port` and `address`.
    command: list[str]
    environment: dict[str, str]
    # Each variable that gets a token, and the name of the role whose token that is.
    tokens: dict[str, str]
    cpus: float
    gpus: float
    resources: dict[str, float]
    restarts: int


@dataclass(frozen=True)
class Job:
    """A run. Both of its folders are on storage that every node shares."""

    out: Path
    # For what may not stand in the run folder: uploads, adapters and lists of servers.
    folder: Path
    resume: bool
    learners: Role
    servers: list[Role]

    @staticmethod
    def read(path: Path) -> "Job":
        job = json.loads(path.read_text(encoding="utf-8"))
        if job["version"] != VERSION:
            message = f"{path} has version {job['version']}, and this package reads {VERSION}"
            raise Failure(message, BAD_INPUT)
        learners, servers = Role(**job["learners"]), [Role(**role) for role in job["servers"]]
        return Job(Path(job["out"]), Path(job["folder"]), job["resume"], learners, servers)

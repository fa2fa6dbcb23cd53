"""Gang scheduling: actors that start and restart together, the learners or one server."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

import ray

from .actor import Endpoint, Progress, Supervisor
from .job import BAD_INPUT, Failure, Role

T = TypeVar("T")

# A shell ends with these when it cannot run the program.
NO_PROGRAM = (126, 127)
# `temper train` says this when a signal has stopped it, and then exits with 0.
INTERRUPTED = "INFO stopped after step "
SLOW_CALL_SECONDS = 20
# To save a checkpoint, and to finish requests. `temper submit` has Ray allow for both.
LEARNER_GRACE_SECONDS = 100
SERVER_GRACE_SECONDS = 10


class UrlsFile:
    """The file from which the learner reads the servers of one role."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.ready = asyncio.Event()
        self._urls: dict[str, str] = {}
        self._write()

    def set(self, name: str, url: str | None) -> None:
        if self._urls.get(name) == url:
            return
        if url is None:
            del self._urls[name]
        else:
            self._urls[name] = url
            self.ready.set()
        self._write()

    def _write(self) -> None:
        staged = self.path.with_suffix(".part")
        staged.write_text("".join(f"{url}\n" for url in self._urls.values()))
        staged.replace(self.path)


class Member:
    """One actor, as the driver sees it."""

    def __init__(self, role: Role, index: int, tokens: dict[str, str], urls_file: UrlsFile | None):
        self.name = f"{role.name}-{index}"
        self.role, self._tokens, self._urls_file = role, tokens, urls_file
        options: dict[str, Any] = {
            "num_cpus": role.cpus,
            "num_gpus": role.gpus,
            "resources": role.resources,
            "max_restarts": role.restarts,
            "max_task_retries": -1,
            "scheduling_strategy": "DEFAULT" if urls_file is None else "SPREAD",
        }
        self.actor: Any = ray.remote(**options)(Supervisor).remote()

    async def reset(self) -> Endpoint:
        needs = {"CPU": self.role.cpus, "GPU": self.role.gpus} | self.role.resources
        waiting = f"{self.name} waits for a node with {needs} free (`{self.role.table}`)"
        endpoint: Endpoint = await self._result(self.actor.reset.remote(), lambda: log(waiting))
        return endpoint

    async def run(self, endpoint: Endpoint, variables: dict[str, str], cwd: Path) -> int | None:
        """Runs the process and prints its log. The status is `None` if it was interrupted or lost."""
        fields = {"host": endpoint.host, "port": endpoint.port, "address": endpoint.address}
        command = [word.format_map(fields) for word in self.role.command]
        tokens = {variable: self._tokens[role] for variable, role in self.role.tokens.items()}
        variables = self.role.environment | variables | tokens
        log(f"starting {self.name} on {endpoint.host}")
        start = self.actor.start.remote(command, variables, str(cwd), self._urls_file is not None)
        await self._result(start, self._unlist)
        interrupted = False
        while True:
            progress: Progress | None = await self._result(self.actor.poll.remote(), self._unlist)
            for is_stdout, line in progress.lines if progress else []:
                interrupted |= line.lstrip().startswith(INTERRUPTED)
                self._print(is_stdout, line)
            if progress is None or progress.status is not None:
                self._unlist()
                return None if progress is None or interrupted else progress.status
            if self._urls_file is not None and progress.listens:
                self._urls_file.set(self.name, f"http://{endpoint.address}")

    async def _result(self, call: Awaitable[T], when_late: Callable[[], None]) -> T:
        result = asyncio.ensure_future(call)
        if not (await asyncio.wait([result], timeout=SLOW_CALL_SECONDS))[0]:
            when_late()
        try:
            return await result
        except ray.exceptions.RayActorError as error:
            limit = f"`{self.role.table}.restarts` is {self.role.restarts}"
            log(str(error))
            raise Failure(f"Ray has given {self.name} up ({limit})") from error

    def _unlist(self) -> None:
        if self._urls_file is not None:
            self._urls_file.set(self.name, None)

    def _print(self, is_stdout: bool, line: str) -> None:
        for token in self._tokens.values():
            line = line.replace(token, "***")
        # Ray reads a carriage return as the end of a line, which would then have no name.
        for part in line.split("\r"):
            print(f"{self.name} {'>' if is_stdout else '|'} {part}", flush=True)


class Team:
    """When one member's process ends, Ray restarts the actors of all."""

    def __init__(self, members: list[Member], cwd: Path, is_learners: bool) -> None:
        self._members, self._cwd, self._is_learners = members, cwd, is_learners
        self._runs: dict[asyncio.Task[int | None], Member] = {}

    async def supervise(self, needed: list[UrlsFile]) -> None:
        """Starts once each of `needed` has a server, and returns when the first learner is done."""
        is_first_start = True
        while True:
            endpoints = await asyncio.gather(*(member.reset() for member in self._members))
            for urls_file in needed:
                await urls_file.ready.wait()
            self._runs = {
                asyncio.create_task(
                    member.run(endpoint, self._ranks(rank, endpoints), self._cwd)
                ): member
                for rank, (member, endpoint) in enumerate(zip(self._members, endpoints))
            }
            member, status = await self._first_end()
            if self._is_learners and status == 0:
                return
            # After a restart the same status may be about a lock that a dead node still holds.
            if is_first_start and status in (BAD_INPUT, *NO_PROGRAM):
                advice = ". Check --program" if status in NO_PROGRAM else ""
                raise Failure(f"{member.name} cannot run as it is set up{advice}", BAD_INPUT)
            log(f"{member.name} {_describe(status)}; its actor goes too, for Ray to restart")
            await self.stop()
            is_first_start = False

    async def stop(self) -> None:
        """Asks the processes to stop, and gives them time to."""
        running = [run for run in self._runs if not run.done()]
        for run in running:
            self._runs[run].actor.terminate.remote()
        if running:
            grace = LEARNER_GRACE_SECONDS if self._is_learners else SERVER_GRACE_SECONDS
            for late in (await asyncio.wait(running, timeout=grace))[1]:
                late.cancel()

    async def _first_end(self) -> tuple[Member, int | None]:
        """The first failure, or the end of the first member, which the others may precede."""
        running = set(self._runs)
        while True:
            ended, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for run, member in self._runs.items():
                if run in ended and (run.result() != 0 or member is self._members[0]):
                    return member, run.result()

    def _ranks(self, rank: int, endpoints: list[Endpoint]) -> dict[str, str]:
        if len(endpoints) == 1:
            return {}
        master = {"MASTER_ADDR": endpoints[0].host, "MASTER_PORT": str(endpoints[0].port)}
        return master | {"RANK": str(rank), "WORLD_SIZE": str(len(endpoints))}


def log(message: str) -> None:
    """Adds a line of the driver's own to the job's log."""
    print(message, flush=True)


def _describe(status: int | None) -> str:
    if status is None:
        return "was interrupted or lost"
    return f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"

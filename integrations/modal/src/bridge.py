"""Starts a worker in each of Temper's Modal sandboxes, and forwards connections to it.

Stdin gives a line of settings, and stdout answers with the port that takes requests. A request is
a line on a connection of its own. It is answered with the URL of a new worker, whose sandbox lives
as long as that connection does. Each line is a JSON object, and a failure has `error`.

A sandbox without a network has no tunnels either, so the URL is a port of this process. Each
connection to it becomes the stdin and stdout of a relay in the sandbox.
"""

import asyncio
import contextlib
import hmac
import json
import os
import signal
import sys
import threading
from collections.abc import Awaitable
from typing import Any, NoReturn

Json = dict[str, Any]
Reader = asyncio.StreamReader
Writer = asyncio.StreamWriter

# The SDK buffers at most twice this for a process's stdin.
CHUNK = 1 << 20
# Where a worker from this machine is put.
MOUNTED = "/opt/temper/temper-worker"


def line(**fields: object) -> bytes:
    return json.dumps(fields).encode() + b"\n"


def refuse(reason: str) -> NoReturn:
    os.write(1, line(error=reason))
    sys.exit(1)


try:
    import modal
except ImportError as error:
    refuse(f"{error}. Run `{sys.executable} -m pip install modal`")


async def race(*runners: Awaitable[object]) -> None:
    """Waits for the first to end, and cancels the others."""
    tasks = [asyncio.ensure_future(runner) for runner in runners]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.gather(*done)
    finally:
        for task in tasks:
            task.cancel()
            # Otherwise asyncio prints the failures of those that lost.
            task.add_done_callback(lambda lost: lost.cancelled() or lost.exception())


class Bridge:
    def __init__(self, settings: Json, app: modal.App) -> None:
        self.settings = settings
        self.app = app
        self.program = MOUNTED if settings["worker"] else "temper-worker"
        self.stopping = asyncio.Event()
        self.leases: set[asyncio.Task[None]] = set()
        self.images: dict[tuple[str | None, str | None], modal.Image] = {}

    def accept(self, reader: Reader, writer: Writer) -> None:
        task = asyncio.create_task(self.lease(reader, writer))
        self.leases.add(task)
        task.add_done_callback(self.leases.discard)

    async def lease(self, reader: Reader, writer: Writer) -> None:
        with contextlib.closing(writer):
            try:
                request = json.loads(await asyncio.wait_for(reader.readline(), 60))
                if not hmac.compare_digest(request["key"], self.settings["key"]):
                    raise PermissionError("the key is wrong")
                # Never cancelled: Modal might start a sandbox whose name we never learn.
                sandbox = await self.create(request)
                try:
                    await race(
                        self.serve(sandbox, request, writer), reader.read(), self.stopping.wait()
                    )
                finally:
                    await self.terminate(sandbox)
            except Exception as error:  # noqa: BLE001
                writer.write(line(error=f"{type(error).__name__}: {error}"))

    def image(self, request: Json) -> modal.Image:
        name, context = key = request["image"], request["context"]
        if key not in self.images:
            if context:
                dockerfile = os.path.join(context, "Dockerfile")
                image = modal.Image.from_dockerfile(dockerfile, context_dir=context)
            else:
                secret = self.settings["registry_secret"]
                image = modal.Image.from_registry(name, secret and modal.Secret.from_name(secret))
            image = image.entrypoint([])
            if self.settings["worker"]:
                image = image.add_local_file(self.settings["worker"], MOUNTED)
            self.images[key] = image
        return self.images[key]

    async def create(self, request: Json) -> modal.Sandbox:
        seconds = self.settings["timeout_seconds"]
        return await modal.Sandbox.create.aio(
            "sleep",
            str(seconds),
            app=self.app,
            image=self.image(request),
            timeout=seconds,
            cpu=(request["cpus"], request["cpus"]),
            memory=(request["memory_mib"], request["memory_mib"]),
            block_network=not request["network"],
        )

    async def terminate(self, sandbox: modal.Sandbox) -> None:
        try:
            await sandbox.terminate.aio()
            await sandbox.detach.aio()
        except Exception as error:  # noqa: BLE001
            print(f"{sandbox.object_id} may run until its timeout: {error}", file=sys.stderr)

    async def serve(self, sandbox: modal.Sandbox, request: Json, writer: Writer) -> None:
        # Only this process gets the token, which it then hides. Under gVisor, any user can read
        # the environment of any other.
        worker = await sandbox.exec.aio(
            self.program, *request["arguments"], env=request["env"], bufsize=1
        )
        url = await anext(aiter(worker.stdout), "")
        if not url.startswith("http://"):
            printed = await worker.stderr.read.aio()
            raise RuntimeError(f"`{self.program}` did not start in the sandbox: {printed[-1000:]}")
        address = url.removeprefix("http://").strip()

        async def connect(reader: Reader, writer: Writer) -> None:
            # The client sees a broken connection, and tries again or gives the worker up.
            with contextlib.closing(writer), contextlib.suppress(Exception):
                await self.forward(sandbox, address, reader, writer)

        server = await asyncio.start_server(connect, "127.0.0.1", 0, limit=CHUNK)
        with contextlib.closing(server):
            writer.write(line(url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"))
            await asyncio.Future()

    async def forward(
        self, sandbox: modal.Sandbox, address: str, reader: Reader, writer: Writer
    ) -> None:
        relay = await sandbox.exec.aio(self.program, "--relay", address, text=False)

        async def inwards() -> None:
            while chunk := await reader.read(CHUNK):
                relay.stdin.write(chunk)
                await relay.stdin.drain.aio()

        async def outwards() -> None:
            async for chunk in relay.stdout:
                writer.write(chunk)
                await writer.drain()

        try:
            await race(inwards(), outwards())
        finally:
            writer.close()
            relay.stdin.write_eof()
            await relay.stdin.drain.aio()


async def main() -> None:
    settings = json.loads(sys.stdin.buffer.readline())
    try:
        app = await modal.App.lookup.aio(settings["app"], create_if_missing=True)
    except Exception as error:  # noqa: BLE001
        refuse(f"{type(error).__name__}: {error}")
    bridge, loop = Bridge(settings, app), asyncio.get_running_loop()

    def end(*_: object) -> None:
        loop.call_soon_threadsafe(bridge.stopping.set)

    # Stdin closes however Temper ends.
    threading.Thread(target=lambda: end(os.read(0, 1)), daemon=True).start()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, end)
    server = await asyncio.start_server(bridge.accept, "127.0.0.1", 0)
    os.write(1, line(port=server.sockets[0].getsockname()[1]))
    # Nobody reads it any more, and the SDK may print.
    os.dup2(2, 1)
    await bridge.stopping.wait()
    server.close()
    await asyncio.gather(*bridge.leases)


asyncio.run(main())

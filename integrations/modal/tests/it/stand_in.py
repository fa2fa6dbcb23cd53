"""Stands in for Modal's servers on loopback, so that the real SDK has something to talk to.

It speaks the SDK's own gRPC services, and prints its port. Then it appends what it is asked for to
the file that its first argument names. A sandbox is only a list of processes, and the one program
that it runs is the worker in its second argument. SIGUSR1 ends every sandbox, as Modal's timeout
would, and the end of stdin ends the server.
"""

import asyncio
import base64
import contextlib
import json
import os
import signal
import socket
import sys
from typing import Any

from grpclib import GRPCError, Status
from grpclib.server import Server
from modal_proto import api_grpc, api_pb2, task_command_router_grpc, task_command_router_pb2

LOG, WORKER = sys.argv[1:]
JWT = "e30." + base64.urlsafe_b64encode(b'{"exp": 9999999999}').decode().rstrip("=") + ".x"
LISTENER = socket.create_server(("127.0.0.1", 0))
PORT = LISTENER.getsockname()[1]


def log(**event: object) -> None:
    with open(LOG, "a") as file:
        print(json.dumps(event), file=file)


class Modal:
    """Each method gives the fields of its reply."""

    def __init__(self) -> None:
        self.images: dict[str, list[str]] = {}
        self.mounts: dict[str, list[tuple[str, bool]]] = {}
        self.alive: dict[str, dict[str, asyncio.subprocess.Process]] = {}
        self.made = 0

    async def AppGetOrCreate(self, request: Any) -> Any:
        return {"app_id": f"ap-{request.app_name}"}

    async def AuthTokenGet(self, request: Any) -> Any:
        return {"token": JWT}

    async def EnvironmentGetOrCreate(self, request: Any) -> Any:
        settings = {"image_builder_version": "2025.06"}
        return {"environment_id": "en-1", "metadata": {"name": "main", "settings": settings}}

    async def SecretGetOrCreate(self, request: Any) -> Any:
        keys = ["REGISTRY_USERNAME", "REGISTRY_PASSWORD"]
        return {"secret_id": f"st-{request.deployment_name}", "metadata": {"keys": keys}}

    async def MountBatchedCheckExistence(self, request: Any) -> Any:
        return {}

    async def MountPutFile(self, request: Any) -> Any:
        return {"exists": True}

    async def MountGetOrCreate(self, request: Any) -> Any:
        name = f"mo-{len(self.mounts)}"
        self.mounts[name] = [(file.filename, bool(file.mode & 0o100)) for file in request.files]
        return {"mount_id": name}

    async def ImageGetOrCreate(self, request: Any) -> Any:
        image, name = request.image, f"im-{len(self.images)}"
        lines = [line for base in image.base_images for line in self.images[base.image_id]]
        lines += [line for line in image.dockerfile_commands if line not in ("", "FROM base")]
        self.images[name] = lines
        if secret := image.image_registry_config.secret_id:
            log(event="secret", id=secret)
        if "FROM missing" in lines:
            failure = api_pb2.GenericResult.GENERIC_STATUS_FAILURE
            return {"image_id": name, "result": {"status": failure, "exception": "no such image"}}
        return {
            "image_id": name,
            "result": {"status": api_pb2.GenericResult.GENERIC_STATUS_SUCCESS},
        }

    async def SandboxCreateV2(self, request: Any) -> Any:
        self.made += 1
        name, sandbox = f"sb-{self.made:026}", request.definition
        self.alive[name] = {}
        access, resources = sandbox.network_access.network_access_type, sandbox.resources
        log(
            event="create",
            id=name,
            app=request.app_id,
            image=self.images[sandbox.image_id],
            mounts=[file for mount in sandbox.mount_ids for file in self.mounts[mount]],
            timeout=sandbox.timeout_secs,
            milli_cpu=[resources.milli_cpu, resources.milli_cpu_max],
            memory_mb=[resources.memory_mb, resources.memory_mb_max],
            network=api_pb2.NetworkAccess.NetworkAccessType.Name(access),
            secrets=len(request.secret_sources),
        )
        router = {"url": f"http://127.0.0.1:{PORT}", "jwt": JWT}
        return {"sandbox_id": name, "task_id": name, "command_router_access": router}

    async def SandboxTerminateV2(self, request: Any) -> Any:
        self.end(request.sandbox_id)
        log(event="terminate", id=request.sandbox_id)
        return {}

    async def TaskExecStart(self, request: Any) -> Any:
        processes = self.processes(request)
        program, *arguments = request.command_args
        env = dict(request.env)
        for source in request.secret_sources:
            env.update(source.env.contents)
        log(event="exec", argv=[program, *arguments], env=sorted(env))
        # This machine is not to be thrown away, so the worker brings its own isolation.
        env.pop("TEMPER_DISPOSABLE", None)
        arguments = [argument.replace("pod", "landlock") for argument in arguments]
        pipe = asyncio.subprocess.PIPE
        processes[request.exec_id] = await asyncio.create_subprocess_exec(
            WORKER, *arguments, env=os.environ | env, stdin=pipe, stdout=pipe, stderr=pipe
        )
        return {}

    async def TaskExecStdinWrite(self, request: Any) -> Any:
        stdin = self.processes(request)[request.exec_id].stdin
        assert stdin
        stdin.write(request.data)
        if request.eof:
            stdin.close()
        return {}

    async def TaskExecStdioRead(self, stream: Any) -> None:
        request = await stream.recv_message()
        process = self.processes(request)[request.exec_id]
        stdout = task_command_router_pb2.TASK_EXEC_STDIO_FILE_DESCRIPTOR_STDOUT
        pipe = process.stdout if request.file_descriptor == stdout else process.stderr
        assert pipe
        while data := await pipe.read(1 << 16):
            await stream.send_message(task_command_router_pb2.TaskExecStdioReadResponse(data=data))

    def processes(self, request: Any) -> dict[str, asyncio.subprocess.Process]:
        if request.task_id not in self.alive:
            raise GRPCError(Status.NOT_FOUND, "the sandbox has ended")
        return self.alive[request.task_id]

    def end(self, name: str) -> None:
        for process in self.alive.pop(name, {}).values():
            with contextlib.suppress(ProcessLookupError):
                process.kill()

    def expire(self) -> None:
        for name in list(self.alive):
            self.end(name)
        log(event="expire")

    def __mapping__(self) -> dict[str, Any]:
        mapping = {}
        for base in (api_grpc.ModalClientBase, task_command_router_grpc.TaskCommandRouterBase):
            for path, handler in base.__mapping__(base).items():  # type: ignore[arg-type]
                mapping[path] = handler._replace(func=self.handle(path.split("/")[-1], handler))
        return mapping

    def handle(self, name: str, handler: Any) -> Any:
        method = getattr(self, name, None)

        async def unary(stream: Any) -> None:
            if method is None:
                raise GRPCError(Status.UNIMPLEMENTED, f"the stand-in has no {name}")
            fields = await method(await stream.recv_message())
            await stream.send_message(handler.reply_type(**fields))

        return method if method and handler.cardinality.server_streaming else unary


async def main() -> None:
    modal = Modal()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, modal.expire)
    await Server([modal]).start(sock=LISTENER)
    print(PORT, flush=True)
    await asyncio.to_thread(sys.stdin.read)
    for name in list(modal.alive):
        modal.end(name)
    os._exit(0)


asyncio.run(main())

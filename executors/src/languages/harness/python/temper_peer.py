"""One end of the link between the tests' process and the completion's.

Each asks the other to act on its objects, and does the same for it while it waits. A message is a
pickle of plain data alone: the reader loads no class or function, so it has nothing to call.
"""

import _pickle
import _thread

import temper_proxy as proxy
from temper_codec import SHARED_BYTES, Codec
from temper_completion import describe, write_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn


# By then the link has cost far more than a plain run would.
MANY_MESSAGES = 5000


class PlainReader(_pickle.Unpickler):
    def find_class(self, module: str, name: str) -> "NoReturn":
        raise _pickle.UnpicklingError("not plain data")


class Peer:
    """A `guarded` peer has secrets. `lost` is called when the other breaks off."""

    def __init__(
        self,
        ends: tuple[int, int],
        operations: "dict[str, Any]",
        guarded: bool,
        lost: "Callable[[str], NoReturn]",
    ) -> None:
        self.reader = open(ends[0], "rb")  # noqa: SIM115
        self.write = ends[1]
        self.operations, self.guarded, self.lost = operations, guarded, lost
        self.codec = Codec(guarded)
        # Held but for the time in which an operation runs, since that may start threads that ask.
        self.lock = _thread.RLock()
        # The requests, of either side, that have no reply yet.
        self.depth = 0
        self.messages = 0
        # Set by the tests' process.
        self.class_names: set[str] = set()
        self.before_request: Callable[[], None] = lambda: None
        self.may_swallow: Callable[[BaseException], bool] = lambda _: True
        self.when_busy: Callable[[], None] = lambda: None
        proxy.peer = self

    def call(self, function: object, arguments: "Any", keywords: "dict[str, Any]") -> "Any":
        return self.ask("call", function, tuple(keywords), *arguments, *keywords.values())

    def ask(self, operation: str, *arguments: object) -> "Any":
        if self.depth == 0:
            self.before_request()
        with self.lock:
            start = len(self.codec.shared)
            self.send(operation, arguments)
            self.depth += 1
            has_raised, value = self.await_reply()
            self.depth -= 1
            if self.guarded and self.depth == 0:
                # A function that returns plain data has most likely kept nothing.
                is_function = operation == "call" and type(arguments[0]).__name__ == "function"
                if is_function and not proxy.is_remote(value):
                    self.codec.truncate(start)
                if self.codec.shared_bytes > SHARED_BYTES:
                    self.codec.truncate(0)
        if not has_raised:
            return value
        if not isinstance(value, BaseException):
            self.lost("the answer sent a broken message")
        if self.guarded and isinstance(value, SystemExit) and "SystemExit" not in self.class_names:
            self.lost(f"the answer left with {describe(value)}")
        # Raised anywhere else, it would quietly cut short a loop of the tests.
        is_expected = "StopIteration" in self.class_names or (
            operation == "special" and arguments[1] == "__next__"
        )
        if self.guarded and isinstance(value, StopIteration) and not is_expected:
            raise RuntimeError(describe(value))
        raise value

    def serve(self) -> None:
        """Serves requests until the other side is lost."""
        with self.lock:
            self.await_reply()

    def await_reply(self) -> "tuple[bool, Any]":
        while True:
            operation, arguments = self.receive()
            if operation in ("return", "raise"):
                return operation == "raise", arguments[0]
            self.depth += 1
            self.lock.release()
            try:
                outcome, value = "return", self.operations[operation](*arguments)
            except BaseException as error:  # noqa: BLE001
                outcome, value = "raise", error
            self.lock.acquire()
            self.depth -= 1
            try:
                self.send(outcome, (value,))
            except Exception as error:  # noqa: BLE001
                kind = MemoryError if isinstance(error, MemoryError) else TypeError
                self.send("raise", (kind(f"a value cannot be copied: {describe(error)}"),))

    def send(self, operation: str, arguments: "tuple[Any, ...]") -> None:
        self.messages += 1
        if self.messages == MANY_MESSAGES:
            self.when_busy()
        message = _pickle.dumps((operation, self.codec.pack(arguments, self.depth == 0)), 5)
        try:
            write_all(self.write, message)
        except OSError:
            self.lost("the answer exited")

    def receive(self) -> "tuple[str, list[Any]]":
        try:
            operation, message = PlainReader(self.reader).load()
            arguments = self.codec.unpack(message)
            if type(operation) is str and arguments:
                return operation, arguments
        except EOFError:
            self.lost("the answer exited")
        except MemoryError:
            self.lost("MemoryError")
        except Exception as error:  # noqa: BLE001
            self.lost(f"the answer sent a broken message ({describe(error)})")
        self.lost("the answer sent a broken message")

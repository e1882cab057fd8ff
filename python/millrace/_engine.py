"""An engine in a child process, and the messages that src/bridge/session.h describes.

The caller's thread only puts to and gets from SimpleQueues. So it waits without the GIL, and Ctrl-C can strike
anywhere without tearing a message or leaving a lock held.
"""

import contextlib
import itertools
import json
import os
import socket
import subprocess
import sys
import threading
import weakref
from collections import deque
from collections.abc import Generator, Iterable, Mapping
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from millrace._errors import EngineError
from millrace._version import __version__

Message = dict[str, Any]
Tag = TypeVar("Tag")

# Results come back in order, so those behind a slow one wait. This many windows of them may.
BACKLOG_WINDOWS = 16
TOGGLES = ("enable_prefix_caching", "enable_chunked_prefill", "deterministic")  # False needs a flag of its own.


def find_binary() -> str:
    if chosen := os.environ.get("MILLRACE_BINARY"):
        return chosen
    for folder in sys.modules["millrace"].__path__:
        if (binary := Path(folder, "bin", "millrace")).exists():
            return str(binary)
    raise EngineError("this copy of the package has no binary: install it with pip, or name one in MILLRACE_BINARY")


def engine_flags(
    model: str | os.PathLike[str] | None, options: Mapping[str, Any], for_command: bool = False
) -> list[str]:
    """Keyword arguments as the command line's flags, which the binary then checks."""
    flags = [] if model is None else [f"--model={os.fspath(model)}"]
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True or (value is False and name in TOGGLES):
            flags.append(flag if value else f"--no-{flag[2:]}")
        elif value is False:
            flags += [] if for_command else [f"--without={flag}"]
        elif name in ("device", "labels") and isinstance(value, list | tuple):
            flags.append(f"{flag}={','.join(value) if name == 'device' else to_json(value)}")
        elif name == "lora_modules" and isinstance(value, Mapping):
            flags += [f"{flag}={json.dumps({'name': key, 'path': os.fspath(path)})}" for key, path in value.items()]
        elif isinstance(value, list | tuple):
            flags += [f"{flag}={item}" for item in value]
        elif value is not None:
            flags.append(f"{flag}={to_json(value) if isinstance(value, Mapping) else value}")
    return flags


def to_json(value: object) -> str:
    def plain(other: Any) -> object:
        if isinstance(other, Mapping):
            return dict(other)
        if hasattr(other, "tolist"):  # NumPy's arrays and numbers, and tensors.
            return other.tolist()
        raise TypeError(f"a {type(other).__name__} cannot be sent to the engine")

    return json.dumps(value, separators=(",", ":"), default=plain)


def refusal(reason: str) -> Message:
    """In place of a message for `Engine.run`: an input that fails without reaching the engine."""
    return {"error": {"message": reason, "kind": "invalid_request", "code": ""}}


class Engine:
    def __init__(self, flags: list[str], now: int | None = None) -> None:
        """`now` is the time that chat templates see in questions."""
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(None)
        self._ids = itertools.count()
        self._outgoing: SimpleQueue[bytes] = SimpleQueue()
        self._waiting: dict[int, SimpleQueue[Message]] = {}
        self._ended: str | None = None  # Why no more replies will come.
        self._owner = os.getpid()
        with theirs:
            theirs.setblocking(True)
            try:
                # In a session of its own, Ctrl-C stops the call and spares the loaded model.
                self._process = subprocess.Popen(
                    [find_binary(), "__engine"], stdin=theirs.fileno(), stdout=theirs.fileno(), start_new_session=True
                )
            except OSError as error:
                self._socket.close()
                raise EngineError(f"the engine cannot start: {error}") from error
        _engines.add(self)
        self._writer = threading.Thread(target=self._write, name="millrace writer", daemon=True)
        self._writer.start()
        threading.Thread(target=self._read, name="millrace reader", daemon=True).start()
        try:
            self.info: Message = self.ask({"version": __version__, "flags": flags, "now": now})[1]
        except BaseException:
            self.close()
            raise
        # One full batch runs, one is planned behind it, and one waits, as in `millrace run`.
        self._window = max(3 * self.info["max_num_seqs"], 64)

    def close(self) -> None:
        """Returns once the device's memory is free."""
        if self._owner != os.getpid():
            return
        self._ended = self._ended or "the engine is closed"
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._process.wait()

    def ask(self, message: Message) -> tuple[int, Any]:
        """The id and the result of a message that has to succeed."""
        replies: SimpleQueue[Message] = SimpleQueue()
        number = self._send(message, replies)
        reply = _checked(replies.get())
        if "error" in reply:
            raise ValueError(reply["error"]["message"])
        return number, reply["result"]

    def run(self, work: Iterable[tuple[Tag, Message]]) -> Generator[tuple[Tag, Message], None, None]:
        """Each message's tag and reply, in order. It reads only a little ahead, and cancels what is left."""
        replies: SimpleQueue[Message] = SimpleQueue()
        order: deque[tuple[int, Tag]] = deque()
        arrived: dict[int, Message] = {}

        def receive() -> Generator[tuple[Tag, Message], None, None]:
            reply = _checked(replies.get())
            arrived[reply["id"]] = reply
            while order and order[0][0] in arrived:
                number, tag = order.popleft()
                yield tag, arrived.pop(number)

        def is_full() -> bool:
            return len(order) - len(arrived) >= self._window or len(order) >= BACKLOG_WINDOWS * self._window

        try:
            for tag, message in work:
                order.append((self._send(message, replies), tag))
                while not replies.empty() or is_full():
                    yield from receive()
            while order:
                yield from receive()
        finally:
            for number, _ in reversed(order):  # Those that wait go first, or they would take the others' places.
                self.cancel(number)

    def cancel(self, number: int) -> None:
        self._waiting.pop(number, None)
        self._outgoing.put(b'%d {"op":"cancel"}\n' % number)

    def _send(self, message: Message, replies: SimpleQueue[Message]) -> int:
        number = next(self._ids)
        if "error" in message:
            replies.put({"id": number, **message})
            return number
        line = f"{number} {to_json(message)}\n".encode()
        self._waiting[number] = replies
        if self._ended:  # Looked at second, so that the reader either sees this message or has set it.
            raise EngineError(self._ended)
        self._outgoing.put(line)
        return number

    def _write(self) -> None:
        with contextlib.suppress(OSError):  # The reader reports a process that has gone.
            while not self._ended:
                lines = [self._outgoing.get()]  # One write for all that waits: each costs a turn at the GIL.
                while not self._outgoing.empty():
                    lines.append(self._outgoing.get())
                self._socket.sendall(b"".join(lines), socket.MSG_NOSIGNAL)

    def _read(self) -> None:
        try:
            rest = b""
            with contextlib.suppress(OSError):
                while data := self._socket.recv(1 << 20):
                    *lines, rest = (rest + data).split(b"\n")
                    for line in lines:
                        reply = json.loads(line)
                        if (replies := self._waiting.pop(reply["id"], None)) is not None:
                            replies.put(reply)
        finally:
            self._end()

    def _end(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        code = self._process.wait()
        how = f"was ended by signal {-code}" if code < 0 else f"ended with exit code {code}"
        self._ended = self._ended or f"the engine's process {how}; any message of its own is on standard error"
        for number, replies in self._waiting.copy().items():
            replies.put({"id": number, "error": {"message": self._ended, "kind": "failure"}})
        self._outgoing.put(b"")  # Wakes the writer.
        self._writer.join()
        self._socket.close()

    def disown(self) -> None:
        """After a fork. A copy of the socket would keep the engine alive once its owner has gone."""
        self._ended = "an LLM belongs to the process that made it, and cannot be used after a fork"
        self._socket.close()


def _checked(reply: Message) -> Message:
    """Raises the errors that concern more than one input."""
    error = reply.get("error")
    if error and error["kind"] != "invalid_request":
        raise (EngineError if error["kind"] == "failure" else ValueError)(error["message"])
    return reply


def _disown_engines() -> None:
    for engine in _engines:
        engine.disown()


_engines: weakref.WeakSet[Engine] = weakref.WeakSet()
os.register_at_fork(after_in_child=_disown_engines)

"""What the binary asks of Python, as src/io/python_helper.h starts it.

The arguments are its release, an action, and file descriptors: for the output, for a complaint, and the action's files.
"""

import gc
import os
import select
import sys
import threading
from typing import BinaryIO

from millrace._errors import Complaint
from millrace._version import __version__


class _WithoutExtras:
    """pyarrow imports pandas and NumPy if it can, which takes longer than most files do."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name in ("pandas", "numpy"):
            raise ModuleNotFoundError(name=name)


def _leave_with_reader(output: BinaryIO) -> None:
    """The pipe reports an error as soon as the binary has gone, however it went."""
    watch = select.poll()
    watch.register(output.fileno(), select.POLLERR)
    watch.poll()
    os._exit(1)


def _act(action: str, output: BinaryIO, files: list[BinaryIO]) -> None:
    extra = "ray" if action == "ray" else "parquet"
    try:
        if action == "ray":
            from millrace._ray_job import ACTIONS
        else:
            gc.disable()  # Rows make no cycles.
            sys.meta_path.insert(0, _WithoutExtras())
            os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own holds on to far more memory.
            from millrace._parquet import ACTIONS
    except ImportError as error:
        needed = "'ray[data]'" if action == "ray" else "pyarrow"
        raise Complaint(
            f"{error}. Millrace's `{extra}` extra has it: run `{sys.executable} -m pip install {needed}`"
        ) from error
    ACTIONS[action](output, *files)


def main() -> None:
    version, action, output_fd, complaint_fd, *file_fds = sys.argv[1:]
    # Left open for the watching thread; the process's end closes them.
    output = os.fdopen(int(output_fd), "wb", closefd=False)
    files: list[BinaryIO] = [os.fdopen(int(descriptor), "rb") for descriptor in file_fds]
    os.set_inheritable(output.fileno(), False)
    threading.Thread(target=_leave_with_reader, args=[output], daemon=True).start()
    try:
        if version != __version__:
            raise Complaint(f"the binary is release {version}, but {sys.executable} has the package {__version__}")
        for file in files:
            if file.seekable():
                file.seek(0)
        _act(action, output, files)
        output.flush()
    except Exception as error:
        is_plain = isinstance(error, Complaint | OSError | ValueError)
        os.write(int(complaint_fd), (str(error) if is_plain else repr(error)).encode(errors="replace"))
        os._exit(1)  # Threads may be waiting for more work.
    # One of Arrow's threads may still be letting go of a file, which aborts a Python that is shutting down. Ray needs
    # the shutdown, to stop its workers.
    if action != "ray":
        os._exit(0)

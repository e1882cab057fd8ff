"""The `millrace` command: the binary, told which Python it can call on for Parquet and Ray."""

import os
import sys

from millrace._engine import find_binary
from millrace._errors import EngineError


def main() -> None:
    try:
        os.execve(find_binary(), ["millrace", *sys.argv[1:]], {**os.environ, "MILLRACE_PYTHON": sys.executable})
    except (EngineError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()

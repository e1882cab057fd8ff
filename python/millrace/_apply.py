"""A job on a data frame. `millrace run` does the work, on a Parquet copy of the columns that the job reads."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from millrace._engine import engine_flags, find_binary, to_json
from millrace._errors import EngineError
from millrace._sampling import json_schema_of

Job = str | os.PathLike[str] | Mapping[str, Any]

USAGE_EXIT, ROWS_FAILED_EXIT = 2, 3
FOR_FILES = ("limit", "sample", "shard", "keep", "preview", "dry_run", "input", "output", "errors", "source_column")

# The folders of calls that were interrupted. The next call takes one over, with the answers in its journal.
_interrupted: list[tempfile.TemporaryDirectory[str]] = []


def job_flags(job: Job, folder: Path) -> list[str]:
    if not isinstance(job, Mapping):
        return [f"--job={os.fspath(job)}"]

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: plain(item) for key, item in value.items()}
        return (
            json_schema_of(value)
            if isinstance(value, type)
            else os.fspath(value)
            if isinstance(value, os.PathLike)
            else value
        )

    # JSON is YAML, but for pairs of surrogates, which YAML spells as one character.
    def as_one(match: re.Match[str]) -> str:
        return (
            f"\\U{0x10000 + (int(match[1], 16) - 0xD800 << 10) + int(match[2], 16) - 0xDC00:08x}"
            if match[1]
            else match[0]
        )

    (folder / "job.yaml").write_text(re.sub(r"\\\\|\\u(d[89ab]..)\\u(d[c-f]..)", as_one, to_json(plain(job))))
    return [f"--job={folder / 'job.yaml'}", "--literal"]


@contextlib.contextmanager
def _progress_bar(rows: int) -> Iterator[Callable[[int], None]]:
    """tqdm's, which draws itself in a notebook too, or else a line that is written over."""
    try:
        from tqdm.auto import tqdm
    except ImportError:
        yield lambda done: print(f"\r{done:,} of {rows:,} rows", end="", file=sys.stderr, flush=True)
        print(file=sys.stderr)
        return
    with tqdm(total=rows, unit="row") as bar:
        yield lambda done: bar.update(done - bar.n)


def _start(flags: list[str], log: IO[bytes], **options: Any) -> subprocess.Popen[bytes]:
    environment = {**os.environ, "MILLRACE_PYTHON": sys.executable}
    try:
        return subprocess.Popen(
            [find_binary(), "run", *flags], stdin=subprocess.DEVNULL, stderr=log, env=environment, **options
        )
    except OSError as error:
        raise EngineError(f"the engine cannot start: {error}") from error


def _check(code: int, log: IO[bytes], kind_of_failure: type[Exception]) -> str:
    log.seek(0)
    text = log.read().decode(errors="replace")
    if code in (0, ROWS_FAILED_EXIT):
        return text
    reason = text.rpartition("error: ")[2].partition("\nRun `millrace")[0].strip()
    raise (ValueError if code == USAGE_EXIT else kind_of_failure)(reason or f"the engine ended with exit code {code}")


def columns_read(flags: list[str], names: list[str], folder: Path) -> list[int]:
    """Asks the binary, which also checks the job."""
    header = "\t".join('"' + name.replace('"', '""') + '"' for name in names)
    (folder / "names.tsv").write_text(header + "\n", encoding="utf-8")
    with tempfile.TemporaryFile() as log:
        process = _start(
            [*flags, f"--input={folder / 'names.tsv'}", "--keep=", "--list-inputs"], log, stdout=subprocess.PIPE
        )
        numbers = process.communicate()[0]
        _check(process.returncode, log, ValueError)
    return sorted(set(map(int, numbers.split()))) or [0]


def _run(flags: list[str], rows: int, progress: bool) -> None:
    reading, writing = os.pipe()
    with tempfile.TemporaryFile() as log, os.fdopen(reading) as reports:
        try:
            process = _start([*flags, f"--progress-fd={writing}"], log, pass_fds=[writing], start_new_session=True)
        finally:
            os.close(writing)
        try:
            with _progress_bar(rows) if progress else contextlib.nullcontext(lambda done: None) as show:
                for report in reports:
                    show(int(report.split()[0]))
                if process.wait() in (0, ROWS_FAILED_EXIT):
                    show(rows)
        except BaseException:
            process.send_signal(signal.SIGKILL)  # Each answer is in the journal already.
            raise
        finally:
            process.wait()
        for line in _check(process.returncode, log, EngineError).splitlines():
            if line.startswith(("warning: ", "note: ")):
                print(line, file=sys.stderr)


def apply(
    table: Any,
    job: Job,
    *,
    model: str | os.PathLike[str] | None = None,
    journal: str | os.PathLike[str] | None = None,
    progress: bool = True,
    **flags: Any,
) -> Any:
    """`table` with the job's columns added, as the same kind of table. A DuckDB relation gives a pyarrow Table.

    `job` is a job file's path, or its contents as a dict. `flags` are those of `millrace run`. A row that fails has an
    `error`, and the others go on. With a `journal`, any later call computes only what is new. Without one, the answers
    of a call that is interrupted are kept for the next, until Python ends. It needs the `parquet` extra.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    from millrace._frames import frame_of

    frame = frame_of(table)
    if refused := [name for name in FOR_FILES if name in flags]:
        raise TypeError(f"apply does not take {refused[0]}: choose the frame's rows and columns yourself")
    scratch = (
        _interrupted.pop() if _interrupted and journal is None else tempfile.TemporaryDirectory(prefix="millrace-")
    )
    folder = Path(scratch.name)
    source, output = folder / "in.parquet", folder / "out.parquet"
    try:
        common = [*job_flags(job, folder), *engine_flags(model, flags, for_command=True)]
        indexes = columns_read(common, frame.names, folder)
        pq.write_table(pa.table({frame.names[index]: frame.column(index) for index in indexes}), source)
        output.unlink(missing_ok=True)
        files = [f"--input={source}", f"--output={output}", f"--journal={os.fspath(journal or folder / 'journal')}"]
        _run([*common, *files, "--keep="], len(frame), progress)
        result = frame.joined(pq.read_table(output))
    except BaseException:
        if journal is None:
            _interrupted.append(scratch)
        else:
            scratch.cleanup()
        raise
    scratch.cleanup()
    return result

"""The driver behind `millrace ray`. src/bridge/ray_rows.cpp writes its settings and rows, and reads its replies."""

import json
import logging
import os
from collections.abc import Callable
from typing import Any, BinaryIO

import pyarrow as pa
import ray
import ray.data

from millrace._engine import Message, to_json
from millrace._errors import EngineError
from millrace._helper import Complaint
from millrace._pool import BATCH_ROWS, BATCHES_AT_ONCE, Answerer, Pool

BLOCK_BYTES = 32 << 20


class Worker:
    """Lines in, lines out. What ends the job travels as data, so that the user sees no traceback around it."""

    def __init__(self, flags: list[str], question: Message, opening: Message) -> None:
        self._answerer: Answerer | str
        try:
            self._answerer = Answerer(flags, question, **opening)
        except (EngineError, ValueError) as error:
            self._answerer = str(error)

    async def __call__(self, batch: Any) -> Any:
        if isinstance(self._answerer, str):
            return _replies([], self._answerer)
        rows = [json.loads(line) for line in batch["line"].to_pylist()]
        try:
            replies = await self._answerer.beside_others(self._answerer.answer, rows)
        except EngineError as error:
            return _replies([], str(error))
        return _replies([to_json(reply | {"row": row}) for (row, _), reply in zip(rows, replies, strict=True)])


def _replies(lines: list[str], failure: str = "") -> Any:
    return pa.table({"lines": ["".join(line + "\n" for line in lines)], "failure": [failure]})


def _connect(address: str) -> None:
    try:
        ray.init(address or os.environ.get("RAY_ADDRESS") or "auto", logging_level=logging.WARNING)
    except ConnectionError as error:
        where = f"at {address}" if address else "on this machine"
        raise Complaint(
            f"no Ray cluster answers {where}. Start one with `ray start --head`, or give --address"
        ) from error
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.enable_auto_log_stats = False
    for handler in logging.getLogger("ray.data").handlers:
        handler.setLevel(logging.WARNING)


def run(output: BinaryIO, rows: BinaryIO) -> None:
    job = json.loads(rows.readline())
    _connect(job["address"])
    pool = Pool.for_cluster(job["device"], job["workers"])
    # The first worker to start must not take all of a small job.
    batch_size = job["batch_size"] or max(1, min(BATCH_ROWS, job["rows"] // (2 * BATCHES_AT_ONCE * pool.workers)))
    # Of two flags the later one counts.
    flags = [f"--threads={pool.threads}"] if pool.threads else []
    flags += [*job["flags"], f"--model={job['model']}", f"--device={pool.device}"]

    blocks = []
    while lines := rows.readlines(BLOCK_BYTES):
        blocks.append(ray.put(pa.table({"line": pa.array(lines, pa.binary())})))
    arguments = {"flags": flags, "question": job["question"], "opening": job["opening"]}
    answered = pool.map(ray.data.from_arrow_refs(blocks), Worker, arguments, batch_size)
    for batch in answered.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for reply in batch.to_pylist():
            if reply["failure"]:
                raise Complaint(reply["failure"])
            output.write(reply["lines"].encode())
        output.flush()


ACTIONS: dict[str, Callable[..., None]] = {"ray": run}

"""The driver behind `millrace ray`. src/bridge/ray_answerer.cpp describes what it reads and writes."""

import json
import logging
import os
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, BinaryIO

import ray

from millrace._engine import Message, to_json
from millrace._errors import Complaint, EngineError
from millrace._pool import ATTEMPTS, BATCH_ROWS, BATCHES_AT_ONCE, Answerer, Pool

GATHERING_SECONDS = 0.02  # A batch that is not full leaves once no row has come for this long.


class Worker:
    """Lines in, lines out. What ends the job travels as data, so that the user sees no traceback around it."""

    def __init__(self, flags: list[str], now: int) -> None:
        self._answerer: Answerer | str
        try:
            self._answerer = Answerer(flags, now)
        except (EngineError, ValueError) as error:
            self._answerer = str(error)

    def start(self) -> None:
        """Returns once the engine has loaded."""

    def answer(self, questions: list[Message], lines: list[bytes]) -> bytes | str:
        """A string is the reason why the job cannot go on."""
        if isinstance(self._answerer, str):
            return self._answerer
        rows = [json.loads(line) for line in lines]
        try:
            replies = self._answerer.answer([(questions[index], number, values) for _, index, number, values in rows])
        except (EngineError, ValueError) as error:
            return str(error)
        return "".join(f"{row[0]} {_encoded(reply)}\n" for row, reply in zip(rows, replies, strict=True)).encode()


def _encoded(reply: Message) -> str:
    if "result" in reply:
        return str(reply["result"])
    return to_json({"tokens": [0] * 4, "error": reply["error"]["message"], "code": reply["error"]["code"]})


class Driver:
    """Each worker has threads here that take the next batch as they come free, so the quick ones do more."""

    def __init__(self, output: BinaryIO, batch_size: int) -> None:
        self._output, self._batch_size = output, batch_size
        self._questions: list[Message] = []
        self._rows: SimpleQueue[bytes] = SimpleQueue()
        self._gathering, self._writing = threading.Lock(), threading.Lock()
        self.endings: SimpleQueue[BaseException | None] = SimpleQueue()

    def start(self, work: Callable[..., None], *arguments: Any) -> None:
        def guarded() -> None:
            try:
                work(*arguments)
            except Exception as error:
                self.endings.put(error)

        threading.Thread(target=guarded, daemon=True).start()

    def read(self, orders: BinaryIO) -> None:
        for line in orders:
            if line.startswith(b"{"):
                self._questions.append(json.loads(line))
            else:
                self._rows.put(line)
        self.endings.put(None)

    def _next_batch(self) -> list[bytes]:
        with self._gathering:
            batch = [self._rows.get()]
            try:
                while len(batch) < self._batch_size:
                    batch.append(self._rows.get(timeout=GATHERING_SECONDS))
            except Empty:
                pass
        return batch

    def feed(self, worker: Any) -> None:
        ray.get(worker.start.remote())
        while True:
            batch = self._next_batch()
            reply = ray.get(worker.answer.remote(list(self._questions), batch))
            if isinstance(reply, str):
                raise Complaint(reply)
            with self._writing:
                self._output.write(reply)
                self._output.flush()


def _connect(address: str) -> None:
    try:
        ray.init(address or os.environ.get("RAY_ADDRESS") or "auto", logging_level=logging.WARNING)
    except ConnectionError as error:
        where = f"at {address}" if address else "on this machine"
        raise Complaint(
            f"no Ray cluster answers {where}. Start one with `ray start --head`, or give --address"
        ) from error


def run(output: BinaryIO, orders: BinaryIO) -> None:
    job = json.loads(orders.readline())
    _connect(job["address"])
    pool = Pool.for_cluster(job["device"], job["workers"])
    # The first worker to start must not take all of a small job.
    batch_size = job["batch_size"] or max(1, min(BATCH_ROWS, job["rows"] // (2 * BATCHES_AT_ONCE * pool.workers)))
    threads = job["threads"] or pool.threads
    flags = [*job["flags"], f"--device={pool.device}", *[f"--threads={threads}"] * bool(threads)]
    output.write(b"%d\n" % (batch_size * (pool.workers * BATCHES_AT_ONCE + 1)))
    output.flush()

    actor: Any = ray.remote(Worker)
    actor = actor.options(
        num_gpus=int(pool.on_gpus),
        num_cpus=0,
        scheduling_strategy="SPREAD",
        max_concurrency=BATCHES_AT_ONCE,
        max_restarts=-1,
        max_task_retries=ATTEMPTS,
    )
    driver = Driver(output, batch_size)
    driver.start(driver.read, orders)
    for _ in range(pool.workers):
        worker = actor.remote(flags, job["now"])
        for _ in range(BATCHES_AT_ONCE):
            driver.start(driver.feed, worker)
    if error := driver.endings.get():
        raise error


ACTIONS: dict[str, Callable[..., None]] = {"ray": run}

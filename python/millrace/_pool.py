"""What the Ray stage and the `ray` command share: the actors' engines, and the settings that keep them busy."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import ray

from millrace._engine import Engine, Message
from millrace._errors import EngineError
from millrace._question import Question

Result = TypeVar("Result")

BATCH_ROWS = 256
BATCHES_AT_ONCE = 16  # In each engine, so that it has rows to start while a batch's last ones finish.
ATTEMPTS = 3

logger = logging.getLogger("millrace")


class Answerer:
    """An actor's engine and its question. Ray replaces an actor that dies; this replaces an engine that does."""

    def __init__(self, flags: list[str], question: Message, **settings: Any) -> None:
        self._flags, self._message, self._settings = flags, question, settings
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(BATCHES_AT_ONCE)
        self._start()

    def _start(self) -> None:
        engine = Engine(self._flags)
        try:
            self._current = engine, Question(engine, self._message, **self._settings)
        except BaseException:
            engine.close()
            raise

    def close(self) -> None:
        self._current[0].close()
        self._threads.shutdown(wait=False)

    @property
    def placeholders(self) -> list[str]:
        return self._current[1].placeholders

    def answer(self, rows: list[tuple[int, list[str]]]) -> list[Message]:
        """A reply for each row's number and values."""
        attempts = 0
        while True:
            engine, question = self._current
            try:
                return [reply for _, reply in engine.run((n, question.of_values(values, n)) for n, values in rows)]
            except EngineError as error:
                attempts += 1
                if attempts == ATTEMPTS:
                    raise
                with self._lock:
                    if self._current[0] is engine:
                        logger.warning("Starting the engine again: %s", error)
                        engine.close()
                        self._start()

    async def beside_others(self, work: Callable[[Any], Result], batch: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, batch)


@dataclass
class Pool:
    workers: int
    on_gpus: bool
    threads: int | None  # For each engine on a CPU, where several share a machine.

    @staticmethod
    def for_cluster(device: str, workers: int | None) -> "Pool":
        if device not in ("auto", "cpu", "cuda"):
            raise ValueError(f"Ray gives each worker its GPU, so the device is auto, cpu or cuda, not {device!r}")
        gpus = int(ray.cluster_resources().get("GPU", 0))
        if device == "cuda" or (device == "auto" and gpus > 0):
            if not (workers or gpus):
                raise ValueError("the cluster has no GPU. If it grows on demand, give the number of workers")
            return Pool(workers or gpus, True, None)
        if device == "auto":
            logger.warning("Using CPUs: the cluster has no GPU")
        cores = [node["Resources"]["CPU"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        workers = workers or max(len(cores), 1)
        return Pool(workers, False, max(1, int(sum(cores)) // workers) if workers > len(cores) else None)

    @property
    def device(self) -> str:
        return "cuda" if self.on_gpus else "cpu"

    def map(self, dataset: Any, stage: type, arguments: dict[str, Any], batch_size: int) -> Any:
        # A block is what Ray hands to one worker, so small ones share the work evenly.
        return dataset.repartition(target_num_rows_per_block=batch_size).map_batches(
            stage,
            fn_constructor_kwargs=arguments,
            batch_size=batch_size,
            batch_format="pyarrow",
            num_gpus=int(self.on_gpus),
            num_cpus=0,  # Reserved cores could leave none for the steps that feed the engines.
            compute=ray.data.ActorPoolStrategy(
                size=self.workers,
                max_concurrent_calls_per_actor=BATCHES_AT_ONCE,
                max_tasks_in_flight_per_actor=BATCHES_AT_ONCE,
            ),
        )

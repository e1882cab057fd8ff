"""What the Ray stage and the `ray` command share: the actors' engines, and the settings that keep them busy."""

import logging
import threading
from collections.abc import Callable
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
    """An actor's engine and its questions. Ray replaces an actor that dies; this replaces an engine that does."""

    def __init__(self, flags: list[str], now: int | None = None) -> None:
        self._flags, self._now = flags, now
        self._lock = threading.Lock()
        self._engine = Engine(flags, now)
        self._questions: list[tuple[Engine, Message, Question]] = []

    @property
    def has_head(self) -> bool:
        return bool(self._engine.info["classifies"] or self._engine.info["scores"])

    def close(self) -> None:
        self._engine.close()

    def opened(self, message: Message, engine: Engine | None = None) -> Question:
        engine = engine or self._engine
        with self._lock:
            for owner, known, question in self._questions:
                if owner is engine and (known is message or known == message):
                    return question
            self._questions.append((engine, message, Question(engine, message)))
            return self._questions[-1][2]

    def answer(self, rows: list[tuple[Message, int, list[str]]]) -> list[Message]:
        """A reply for each row's question, number and values."""

        def ask(engine: Engine) -> list[Message]:
            questions = {
                id(message): self.opened(message, engine) for message in {id(row[0]): row[0] for row in rows}.values()
            }
            work = ((None, questions[id(message)].of_values(values, number)) for message, number, values in rows)
            return [reply for _, reply in engine.run(work)]

        return self.with_engine(ask)

    def with_engine(self, work: Callable[[Engine], Result]) -> Result:
        for _ in range(ATTEMPTS - 1):
            engine = self._engine
            try:
                return work(engine)
            except EngineError as error:
                with self._lock:
                    if self._engine is engine:
                        logger.warning("Starting the engine again: %s", error)
                        engine.close()
                        self._engine = Engine(self._flags, self._now)
        return work(self._engine)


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

    def map(
        self,
        dataset: Any,
        stage: type,
        arguments: dict[str, Any],
        batch_size: int,
        batches_at_once: int = BATCHES_AT_ONCE,
    ) -> Any:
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
                max_concurrent_calls_per_actor=batches_at_once,
                max_tasks_in_flight_per_actor=batches_at_once,
            ),
        )

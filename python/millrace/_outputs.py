"""What the calls return. An `error` is set only under `on_error="record"`, and the other fields are then empty."""

import array
import base64
import json
import math
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from millrace._errors import InputError

T = TypeVar("T")


@dataclass(kw_only=True)
class Logprob:
    logprob: float
    rank: int | None  # From 1. None if the token is not among the alternatives that were asked for.
    decoded_token: str | None


@dataclass(kw_only=True)
class CompletionOutput:
    index: int
    text: str
    token_ids: list[int]
    finish_reason: str  # "stop", or "length" if it met the token limit.
    cumulative_logprob: float | None = None
    logprobs: list[dict[int, Logprob]] | None = None


@dataclass(kw_only=True)
class RequestOutput:
    request_id: str
    prompt: str | None  # None for token ids and for a conversation.
    prompt_token_ids: list[int] = field(default_factory=list)
    prompt_logprobs: list[dict[int, Logprob] | None] | None = None
    outputs: list[CompletionOutput] = field(default_factory=list)
    num_cached_tokens: int = 0
    finished: bool = True
    error: InputError | None = None


@dataclass(kw_only=True)
class EmbeddingOutput:
    embedding: list[float] = field(default_factory=list)


@dataclass(kw_only=True)
class EmbeddingRequestOutput:
    request_id: str
    prompt_token_ids: list[int] = field(default_factory=list)
    outputs: EmbeddingOutput = field(default_factory=EmbeddingOutput)
    truncated: bool = False
    finished: bool = True
    error: InputError | None = None


@dataclass(kw_only=True)
class ScoringOutput:
    score: float = math.nan


@dataclass(kw_only=True)
class ScoringRequestOutput:
    request_id: str
    prompt_token_ids: list[int] = field(default_factory=list)
    outputs: ScoringOutput = field(default_factory=ScoringOutput)
    truncated: bool = False
    finished: bool = True
    error: InputError | None = None


@dataclass(kw_only=True)
class Classification:
    label: str | None = None
    confidence: float | None = None  # The label's share of all the labels' probability.
    probabilities: dict[str, float] | None = None  # From a multi-label head, whose likeliest class is `label`.
    truncated: bool = False
    error: InputError | None = None


@dataclass(kw_only=True)
class Extraction(Generic[T]):
    value: T | None = None
    truncated: bool = False
    error: InputError | None = None


def _logprobs(position: list[list[Any]]) -> dict[int, Logprob]:
    """The position's own token comes first, here as in the message."""
    ranks = {token: rank for rank, (token, _, _) in enumerate(position[1:], 1)}
    return {
        token: Logprob(logprob=-math.inf if value is None else value, rank=ranks.get(token), decoded_token=text)
        for token, value, text in position
    }


def _completion(index: int, choice: dict[str, Any]) -> CompletionOutput:
    output = CompletionOutput(
        index=index, text=choice["text"], token_ids=choice["token_ids"], finish_reason=choice["finish_reason"]
    )
    if "logprobs" in choice:
        output.logprobs = [_logprobs(position) for position in choice["logprobs"]]
        output.cumulative_logprob = math.fsum(next(iter(position.values())).logprob for position in output.logprobs)
    return output


def request_output(request_id: str, prompt: str | None, result: dict[str, Any]) -> RequestOutput:
    scores = result.get("prompt_logprobs")
    return RequestOutput(
        request_id=request_id,
        prompt=prompt,
        prompt_token_ids=result["prompt_token_ids"],
        prompt_logprobs=None if scores is None else [None, *map(_logprobs, scores)],
        outputs=[_completion(index, choice) for index, choice in enumerate(result["choices"])],
        num_cached_tokens=result["cached_tokens"],
    )


def extracted_text(answer: str) -> str:
    """The JSON in an encoded answer, spelled as the model wrote it."""
    start = answer.index('"json":') + len('"json":')
    return answer[start : json.JSONDecoder().raw_decode(answer, start)[1]]


def decoded_vector(text: str) -> list[float]:
    return array.array("f", base64.b64decode(text)).tolist()


def embedding_output(request_id: str, result: dict[str, Any]) -> EmbeddingRequestOutput:
    return EmbeddingRequestOutput(
        request_id=request_id,
        prompt_token_ids=result["prompt_token_ids"],
        outputs=EmbeddingOutput(embedding=decoded_vector(result["embedding"])),
        truncated=result["truncated"],
    )


def scoring_output(request_id: str, result: dict[str, Any]) -> ScoringRequestOutput:
    return ScoringRequestOutput(
        request_id=request_id,
        prompt_token_ids=result["prompt_token_ids"],
        outputs=ScoringOutput(score=result["score"]),
        truncated=result["truncated"],
    )


def classification(answer: dict[str, Any]) -> Classification:
    truncated = "truncated" in answer
    if "text" in answer:
        return Classification(label=answer["text"], confidence=answer["confidence"], truncated=truncated)
    probabilities = answer["json"]
    label = max(probabilities, key=probabilities.get)
    return Classification(
        label=label, confidence=probabilities[label], probabilities=probabilities, truncated=truncated
    )

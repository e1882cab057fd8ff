"""How to generate. The names and the defaults are vLLM's, but for the token limit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal


@dataclass(kw_only=True)
class StructuredOutputsParams:
    """Holds the text to a JSON Schema (a dict, its text or a Pydantic class), or to any JSON object."""

    json: Mapping[str, Any] | str | type | None = None
    json_object: bool = False

    def __post_init__(self) -> None:
        if (self.json is not None) == self.json_object:
            raise ValueError("StructuredOutputsParams needs either json or json_object")


@dataclass(kw_only=True)
class SamplingParams:
    """The engine checks the values when they are used."""

    n: int = 1
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: Mapping[int, float] | None = None
    seed: int | None = None
    max_tokens: int | Literal["auto"] | None = "auto"  # None: what the context leaves. "auto": that, up to 1,024.
    min_tokens: int = 0
    stop: str | Sequence[str] | None = None
    stop_token_ids: Sequence[int] | None = None
    ignore_eos: bool = False
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    skip_special_tokens: bool = True
    structured_outputs: StructuredOutputsParams | None = None


def json_schema_of(schema: object) -> Mapping[str, Any]:
    if isinstance(schema, Mapping):
        return schema
    if isinstance(schema, type) and hasattr(schema, "model_json_schema"):
        return dict(schema.model_json_schema())
    raise TypeError(f"a schema is a dict or a Pydantic class, not {schema!r}")


def call_message(params: SamplingParams | None, route: str, body: dict[str, Any]) -> dict[str, Any]:
    """The message for one prompt. Without `params`, the model's own sampling defaults apply, as in vLLM."""
    if params is None:
        given: dict[str, Any] = {"max_tokens": SamplingParams.max_tokens}
    elif isinstance(params, SamplingParams):
        given = {field.name: value for field in fields(params) if (value := getattr(params, field.name)) is not None}
    else:
        raise TypeError(f"sampling_params must be millrace.SamplingParams, not {type(params).__name__}")
    message: dict[str, Any] = {"op": "call", "url": f"/v1/{route}", "body": given}
    if given.get("max_tokens") == "auto":
        message["usual_limit"] = given.pop("max_tokens")
    if "prompt_logprobs" in given:
        message["prompt_logprobs"] = given.pop("prompt_logprobs")
    if "logprobs" in given and route == "chat/completions":
        given |= {"top_logprobs": given["logprobs"], "logprobs": True}
    if shape := given.pop("structured_outputs", None):
        if shape.json_object:
            given["response_format"] = {"type": "json_object"}
        else:
            given["guided_json"] = shape.json if isinstance(shape.json, str) else json_schema_of(shape.json)
    given |= body
    return message

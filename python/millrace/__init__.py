"""Big jobs on small open models, on one GPU or a CPU. Start with `apply` or `LLM`."""

from millrace._apply import apply
from millrace._errors import EngineError, InputError
from millrace._llm import LLM
from millrace._outputs import (
    Classification,
    CompletionOutput,
    EmbeddingOutput,
    EmbeddingRequestOutput,
    Extraction,
    Logprob,
    RequestOutput,
    ScoringOutput,
    ScoringRequestOutput,
)
from millrace._sampling import SamplingParams, StructuredOutputsParams
from millrace._version import __version__

__all__ = [
    "LLM",
    "Classification",
    "CompletionOutput",
    "EmbeddingOutput",
    "EmbeddingRequestOutput",
    "EngineError",
    "Extraction",
    "InputError",
    "Logprob",
    "RequestOutput",
    "SamplingParams",
    "ScoringOutput",
    "ScoringRequestOutput",
    "StructuredOutputsParams",
    "__version__",
    "apply",
]

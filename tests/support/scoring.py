"""Log-probabilities and embeddings from `millrace run`, for prompts given as token ids."""

import json
import random
import tempfile
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Scored:
    tokens: list[int]  # The prompt, then what was generated.
    logprobs: list[float]  # Of the last len(logprobs) tokens.
    generated: int
    finish_reason: str


def random_prompt(length, vocab_size, seed):
    rng = random.Random(seed)
    return [rng.randrange(vocab_size) for _ in range(length)]


def completion(prompt, new_tokens=0, echo=True, **fields):
    """A request for the log-probabilities of `new_tokens` sampled tokens and, with `echo`, of the prompt's."""
    body = {"model": "base", "prompt": prompt, "max_tokens": new_tokens, "echo": echo, "logprobs": 0}
    return body | {"temperature": 1, "seed": 1, "ignore_eos": True, "return_token_ids": True} | fields


def run_batch(millrace, model, bodies, *flags, code=0):
    """Runs request bodies as one batch file. Returns the response bodies, None for a failed row, and the summary."""
    with tempfile.TemporaryDirectory() as scratch:
        requests, results, summary = (Path(scratch) / name for name in ("in.jsonl", "out.jsonl", "summary.json"))
        with requests.open("w") as out:
            for number, body in enumerate(bodies):
                route = "chat/completions" if "messages" in body else "embeddings" if "input" in body else "completions"
                line = {"custom_id": str(number), "method": "POST", "url": f"/v1/{route}", "body": body}
                print(json.dumps(line), file=out)
        millrace("run", model, "-i", requests, "-o", results, "--json", summary, *flags, code=code)
        with results.open(encoding="utf-8") as lines:
            answers = {row["custom_id"]: row["response"]["body"] for row in map(json.loads, lines)}
        return [answers.get(str(number)) for number in range(len(bodies))], json.loads(summary.read_text())


def read_scored(request, response):
    """From a `completion` and its response body."""
    choice = response["choices"][0]
    logprobs = choice["logprobs"]["token_logprobs"][1 if request["echo"] else 0 :]
    tokens = request["prompt"] + choice["token_ids"]
    assert len(logprobs) == (len(tokens) - 1 if request["echo"] else len(choice["token_ids"]))
    return Scored(tokens, logprobs, len(choice["token_ids"]), choice["finish_reason"])


def score(millrace, model, requests, *flags):
    """A Scored for each `completion`."""
    return list(map(read_scored, requests, run_batch(millrace, model, requests, *flags)[0]))


def embed(millrace, model, prompts, pooling, *flags):
    bodies = [{"model": "base", "input": prompt, "pooling": pooling} for prompt in prompts]
    return [response["data"][0]["embedding"] for response in run_batch(millrace, model, bodies, *flags)[0]]

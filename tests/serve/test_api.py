"""The live routes, through OpenAI's own client, on a toy model."""

import json
import math
import re

import jsonschema
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from serving import TOY_FLAGS, Server

import openai

pytestmark = pytest.mark.sanitize

HELLO = [{"role": "user", "content": "Hello"}]
LETTERS = {str(byte): 100 for byte in b"abcdefgh"}


def chat(client, **options):
    return client.chat.completions.create(**{"model": "toy", "messages": HELLO, "logit_bias": LETTERS} | options)


def test_a_stream_joins_to_the_whole_answer(client):
    options = {"n": 4, "seed": 7, "temperature": 1, "max_tokens": 12, "stop": ["ab", "cd"], "logprobs": True}
    whole = ChatCompletion.model_validate(chat(client, **options).to_dict())
    *chunks, last = chat(client, **options, stream=True, stream_options={"include_usage": True})
    assert len({choice.message.content for choice in whole.choices}) > 1
    for choice in whole.choices:
        pieces = [piece for chunk in chunks for piece in chunk.choices if piece.index == choice.index]
        assert pieces[0].delta.role == "assistant"
        assert "".join(piece.delta.content or "" for piece in pieces) == choice.message.content
        assert [piece.finish_reason for piece in pieces] == [None] * (len(pieces) - 1) + [choice.finish_reason]
        streamed = [entry.token for piece in pieces[1:] for entry in piece.logprobs.content]
        assert streamed == [entry.token for entry in choice.logprobs.content]
    assert all(ChatCompletionChunk.model_validate(chunk.to_dict()).usage is None for chunk in chunks)
    assert {chunk.id for chunk in chunks} == {last.id} != {whole.id}
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)


def test_unseeded_requests_differ(client):
    assert len({chat(client, temperature=1, max_tokens=20).choices[0].message.content for _ in range(2)}) == 2


def test_max_completion_tokens(client):
    answer = chat(client, max_completion_tokens=3)
    assert (answer.usage.completion_tokens, answer.choices[0].finish_reason) == (3, "length")


def test_openais_bookkeeping_changes_nothing(client):
    labels = {"user": "u", "safety_identifier": "s", "metadata": {"a": "b"}, "store": False, "service_tier": "flex"}
    labels |= {"prompt_cache_key": "k", "prompt_cache_retention": "24h", "prompt_cache_options": {"mode": "implicit"}}
    assert chat(client, seed=1, max_tokens=9, extra_body=labels).choices == chat(client, seed=1, max_tokens=9).choices


def test_content_parts_equal_a_string_and_an_image_is_refused(server, client):
    def tokens(wrap):
        messages = [{"role": "system", "content": wrap("Be brief")}, {"role": "user", "content": wrap("Hello")}]
        return server.request("POST", "/tokenize", {"messages": messages})[1]["tokens"]

    assert tokens(lambda text: [{"type": "text", "text": text}]) == tokens(str)
    with pytest.raises(openai.BadRequestError, match="text"):
        chat(client, messages=[{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}])


@pytest.mark.parametrize("stream", [False, True])
def test_logprobs_under_a_schema_are_finite_and_their_bytes_rebuild_the_text(client, stream):
    schema = {"type": "json_schema", "json_schema": {"name": "mood", "schema": {"enum": ["😀", "😢"]}}}
    answer = chat(client, response_format=schema, logprobs=True, top_logprobs=5, stream=stream)
    choices = [chunk.choices[0] for chunk in answer][1:] if stream else answer.choices
    text = "".join((choice.delta if stream else choice.message).content or "" for choice in choices)
    entries = [entry for choice in choices for entry in choice.logprobs.content]
    assert json.loads(text) in ["😀", "😢"]
    assert bytes(byte for entry in entries for byte in entry.bytes).decode() == text
    assert all(math.isfinite(top.logprob) for entry in entries for top in [entry, *entry.top_logprobs])


def test_completions_echo_and_stream_several_prompts(client):
    options = {"model": "toy", "prompt": ["One", "Two"], "max_tokens": 4, "temperature": 0, "logit_bias": LETTERS}
    options |= {"echo": True, "logprobs": 1}
    pieces = [chunk.choices[0] for chunk in client.completions.create(**options, stream=True)]
    for choice, prompt in zip(client.completions.create(**options).choices, options["prompt"], strict=True):
        own = [piece for piece in pieces if piece.index == choice.index]
        assert choice.text.startswith(prompt) and "".join(piece.text for piece in own) == choice.text
        assert [offset for piece in own for offset in piece.logprobs.text_offset] == list(range(7))
        assert [value is None for value in choice.logprobs.token_logprobs] == [True] + [False] * 6


def test_embeddings(client):
    with pytest.raises(openai.BadRequestError, match="not trained to embed.*all-MiniLM"):
        client.embeddings.create(model="toy", input="one")
    answer = client.embeddings.create(model="toy", input=["one", "three"], extra_body={"pooling": "last"})
    assert [math.hypot(*item.embedding) for item in answer.data] == pytest.approx([1, 1], abs=1e-5)
    assert answer.usage.prompt_tokens == 8


def test_a_server_may_name_the_pooling(build_dir, toy_model, tmp_path, client):
    with Server(build_dir, toy_model, tmp_path, *TOY_FLAGS, "--pooling=mean") as other, other.client() as plain:
        vector = plain.embeddings.create(model="toy", input="one").data[0].embedding
    named = client.embeddings.create(model="toy", input="one", extra_body={"pooling": "mean"})
    assert vector == named.data[0].embedding


def test_models_and_tokens(server, client):
    assert [model.id for model in client.models.list()] == [client.models.retrieve("toy").id] == ["toy"]
    answer = server.request("POST", "/tokenize", {"model": "toy", "prompt": "é<|im_end|>"})[1]
    assert answer == {"count": 3, "max_model_len": 4096, "tokens": [0xC3, 0xA9, 257]}
    assert server.request("POST", "/detokenize", {"tokens": answer["tokens"]}) == (200, {"prompt": "é<|im_end|>"})
    assert server.request("POST", "/detokenize", {"tokens": [258]})[0] == 400


def test_metrics_count_tokens(server, client):
    before = server.metric("vllm:e2e_request_latency_seconds_count")
    chat(client, max_tokens=5)
    assert server.metric("vllm:e2e_request_latency_seconds_count") == before + 1
    assert server.metric("vllm:generation_tokens_total") >= 5
    for line in server.request("GET", "/metrics")[1].splitlines():
        assert re.fullmatch(r'# (HELP|TYPE) [\w:]+ .+|[\w:]+\{(\w+="[^"]*",?)+\} [\d.e+-]+', line)


def tool(name, **function):
    return {"type": "function", "function": {"name": name, **function}}


PLACE = {
    "type": "object",
    "properties": {"city": {"$ref": "#/$defs/City"}, "warm": {"type": "boolean"}},
    "required": ["city", "warm"],
    "additionalProperties": False,
    "$defs": {"City": {"enum": ["Oslo", "Lima"]}},
}
TOOLS = [tool("weather", parameters=PLACE), tool("clock")]


@pytest.mark.parametrize("choice", ["required", tool("weather"), tool("clock")], ids=str)
def test_a_forced_call_keeps_to_its_schema_and_can_be_answered(client, choice):
    options = {"model": "toy", "messages": HELLO, "tools": TOOLS, "tool_choice": choice, "seed": 1, "max_tokens": 2000}
    [whole] = client.chat.completions.create(**options).choices
    assert (whole.finish_reason, whole.message.content) == ("tool_calls", None)
    for call in whole.message.tool_calls:
        assert choice in ["required", tool(call.function.name)] and re.fullmatch("[A-Za-z0-9]{9}", call.id)
        jsonschema.validate(
            json.loads(call.function.arguments), PLACE if call.function.name == "weather" else {"const": {}}
        )

    with client.chat.completions.stream(**options) as stream:
        [streamed] = stream.get_final_completion().choices
    calls = [
        [(call.function.name, call.function.arguments) for call in c.message.tool_calls] for c in [whole, streamed]
    ]
    assert calls[0] == calls[1] and streamed.finish_reason == "tool_calls"

    results = [{"role": "tool", "tool_call_id": call.id, "content": "5"} for call in whole.message.tool_calls]
    [reply] = chat(client, messages=[*HELLO, whole.message, *results], tools=TOOLS, max_tokens=4).choices
    assert (len(reply.message.content), reply.message.tool_calls) == (4, None)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("options", "status", "param"),
    [
        ({"model": "gpt-4o"}, 404, "model"),
        ({"extra_body": {"use_beam_search": True}}, 400, "use_beam_search"),
        ({"temperature": -1}, 400, "temperature"),
        ({"max_tokens": 5000}, 400, "prompt"),
        ({"tool_choice": "required"}, 400, "tool_choice"),
        ({"tools": TOOLS, "tool_choice": tool("other")}, 400, "tool_choice.function.name"),
        ({"tools": TOOLS, "extra_body": {"guided_regex": "a+"}}, 400, "tool_choice"),
    ],
)
def test_errors_have_openais_shape(client, options, status, param, stream):
    with pytest.raises(openai.APIStatusError) as caught:
        chat(client, **options, stream=stream)
    assert (caught.value.status_code, caught.value.type, caught.value.param) == (status, "invalid_request_error", param)


def test_bench_measures_this_server(millrace, server, tmp_path):
    environment = {"TOY_KEY": server.key}
    flags = ["--url", server.url, "--api-key-env=TOY_KEY", "--workload=16/8x6@3", "--json", tmp_path / "result.json"]
    millrace("bench", *flags, env=environment)
    [cell] = json.loads((tmp_path / "result.json").read_text())["cells"]
    assert (cell["model"], cell["failed"], cell["output_tokens"], cell["ttft_ms"]["samples"]) == ("toy", 0, 48, 6)

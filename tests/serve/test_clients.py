"""OpenAI's SDK, LangChain and LiteLLM with their defaults, and what vLLM's clients send."""

import json
import math
import os
import re
from typing import Literal

import numpy as np
import pydantic
import pytest
from jobs import Workshop, user_turn
from openai.types.responses import Response, ResponseStreamEvent
from serving import TOY_FLAGS, Server
from toy_model import CHAT_TEMPLATE, write_toy_model
from toy_weights import VOCABULARY, WIDTH, toy_tensors, write_toy_checkpoint

import openai

HI = {"model": "toy", "messages": user_turn("Hi")}
THINKING = CHAT_TEMPLATE + "{% if enable_thinking is false %}<think></think>{% endif %}"
WORDS = ["<think>", "</think>", "<tool_call>", "Hm", "Done"]


class Weather(pydantic.BaseModel):
    """Gives the weather."""

    city: Literal["Oslo", "Lima"]
    metric: bool


@pytest.fixture(scope="module")
def scripted(build_dir, tmp_path_factory):
    """A model whose next token follows from its last: it reasons, and then calls a tool once."""
    folder = tmp_path_factory.mktemp("scripted")
    ids = {word: VOCABULARY + index for index, word in enumerate(WORDS)} | {"\n": 10, "}": 125, "end": 257}
    steps = {"\n": "<think>", "<think>": "Hm", "Hm": "</think>", "</think>": "<tool_call>", "}": "end"}
    tensors = {name: tensor * 0 + (tensor.ndim == 1) for name, tensor in toy_tensors().items()}
    table, head = (np.zeros((VOCABULARY + len(WORDS), WIDTH), np.float32) for _ in range(2))
    table[:, -1] = 1
    for index, (last, following) in enumerate(steps.items()):
        table[ids[last], index] = head[ids[following], index] = 9
    write_toy_checkpoint(folder, tensors | {"model.embed_tokens.weight": table, "lm_head.weight": head})
    write_toy_model(folder, THINKING)
    tokenizer, config = (json.loads((folder / name).read_text()) for name in ("tokenizer.json", "config.json"))
    marks = tokenizer["added_tokens"][0] | {"special": False}
    tokenizer["added_tokens"] += [marks | {"id": ids[word], "content": word} for word in WORDS]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": len(table)}))
    with (
        Server(build_dir, folder, folder / "state", *TOY_FLAGS, "--load-format=auto") as server,
        server.client() as opened,
    ):
        yield opened


def test_a_strict_tool_is_held_to_its_schema_once_the_model_calls_it(scripted):
    tools = [openai.pydantic_function_tool(Weather)]
    for more in ({}, {"response_format": Weather}):
        choice = scripted.chat.completions.parse(**HI, tools=tools, **more).choices[0]
        assert choice.finish_reason == "tool_calls" and choice.message.content is None
        assert isinstance(choice.message.tool_calls[0].function.parsed_arguments, Weather)


def test_reasoning_stays_apart_and_a_schema_binds_after_it(scripted):
    message = scripted.chat.completions.parse(**HI, response_format=Weather, reasoning_effort="low").choices[0].message
    assert message.reasoning == "Hm" and isinstance(message.parsed, Weather)
    deltas = [chunk.choices[0].delta for chunk in scripted.chat.completions.create(**HI, max_tokens=4, stream=True)]
    assert "".join(getattr(delta, "reasoning", "") for delta in deltas) == "Hm"
    assert "".join(delta.content or "" for delta in deltas) == "<tool_call>"
    assert not hasattr(
        scripted.chat.completions.create(**HI, max_tokens=1, reasoning_effort="none").choices[0].message, "reasoning"
    )


def test_responses_with_reasoning_and_a_call_streamed_and_whole(scripted):
    request = {
        "model": "toy",
        "input": "Hi",
        "tools": [openai.pydantic_function_tool(Weather)],
        "reasoning": {"effort": "low"},
    }
    with scripted.responses.stream(**request) as stream:
        kinds = [event.type.removeprefix("response.") for event in stream]
        streamed = stream.get_final_response()
    assert kinds[:3] == ["created", "in_progress", "output_item.added"] and kinds[-1] == "completed"
    for response in (streamed, scripted.responses.parse(**request)):
        reasoning, call = response.output
        assert (reasoning.content[0].text, response.usage.output_tokens_details.reasoning_tokens) == ("Hm", 3)
        assert isinstance(call.parsed_arguments, Weather)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Rain"}
    later = scripted.responses.create(
        model="toy", input=[*user_turn("Hi"), reasoning, call, result], max_output_tokens=1
    )
    assert later.usage.input_tokens > len(call.arguments) + 50


@pytest.mark.sanitize
def test_responses_give_the_text_of_chat_in_the_sdks_types(server, client):
    turns = [{"role": "system", "content": "Be brief"}, *user_turn("Hi")]
    chat = client.chat.completions.create(model="toy", messages=turns, temperature=0, max_tokens=5)
    request = {"model": "toy", "instructions": "Be brief", "temperature": 0, "max_output_tokens": 5}
    request["input"] = [{"role": "user", "content": [{"type": "input_text", "text": "Hi"}]}]
    whole = Response.model_validate(server.request("POST", "/v1/responses", request)[1])
    assert (whole.output_text, whole.usage.input_tokens) == (chat.choices[0].message.content, chat.usage.prompt_tokens)
    assert (whole.status, whole.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    events = [
        pydantic.TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())
        for event in client.responses.create(**request, stream=True)
    ]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (
        "".join(getattr(event, "delta", "") for event in events) == events[-1].response.output_text == whole.output_text
    )
    assert isinstance(client.responses.parse(model="toy", input="Hi", text_format=Weather).output_parsed, Weather)


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"store": True}, "store"),
        ({"background": True}, "background"),
        ({"tools": [{"type": "web_search"}]}, "web_search"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "stored state"),
        ({"input": [{"role": "user", "content": [{"type": "input_image", "image_url": "a"}]}]}, "input_image"),
        ({"max_tool_calls": 1}, "max_tool_calls"),
    ],
)
def test_what_responses_do_not_offer_is_refused_by_name(client, fields, name):
    with pytest.raises(openai.BadRequestError, match=name):
        client.responses.create(**{"model": "toy", "input": "Hi"} | fields)


def test_responses_and_azures_paths_in_a_batch_file(build_dir, toy_model, tmp_path):
    shop = Workshop(build_dir / "millrace", toy_model, tmp_path)
    bodies = {"/v1/responses": {"input": "Hi", "max_output_tokens": 3}, "/chat/completions": HI | {"max_tokens": 3}}
    shop.write_lines(
        "in.jsonl", ({"custom_id": url, "url": url, "body": body | {"temperature": 0}} for url, body in bodies.items())
    )
    shop.run("in.jsonl", "out.jsonl")
    response, chat = (line["response"]["body"] for line in shop.read("out.jsonl"))
    assert Response.model_validate(response).output_text == chat["choices"][0]["message"]["content"]


def test_langchain(server, scripted):
    from langchain_core.exceptions import ContextOverflowError
    from langchain_openai import ChatOpenAI

    for options in ({}, {"use_responses_api": True}):
        chat = ChatOpenAI(model="toy", base_url=f"{server.url}/v1", api_key=server.key, **options)
        assert isinstance(chat.with_structured_output(Weather).invoke("Hi"), Weather)
        assert sum(len(chunk.text) for chunk in chat.stream("Hi", max_tokens=9)) > 0
        with pytest.raises(ContextOverflowError):
            chat.invoke("x" * 5000)
        caller = ChatOpenAI(model="toy", base_url=str(scripted.base_url), api_key="none", **options)
        Weather(**caller.bind_tools([Weather], strict=True).invoke("Hi").tool_calls[0]["args"])


def test_litellm(server, monkeypatch):
    monkeypatch.setitem(os.environ, "LITELLM_LOCAL_MODEL_COST_MAP", "True")  # Otherwise importing it downloads that.
    import litellm

    ours = {"model": "openai/toy", "api_base": f"{server.url}/v1", "api_key": server.key}
    reply = litellm.completion(**ours, messages=user_turn("Hi"), response_format=Weather)
    Weather.model_validate_json(reply.choices[0].message.content)
    assert len(list(litellm.completion(**ours, messages=user_turn("Hi"), max_tokens=3, stream=True))) > 1
    with pytest.raises(litellm.ContextWindowExceededError):
        litellm.completion(**ours, messages=user_turn("x" * 5000))


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"structured_outputs": {"choice": ["a.b", "é|(c"]}}, r"a\.b|é\|\(c"),
        ({"guided_choice": ["yes", "yes sir"]}, "yes( sir)?"),
        ({"structured_outputs": {"regex": r"\d{3}"}}, r"\d{3}"),
        ({"guided_regex": "[ab]{2}", "priority": 5}, "[ab]{2}"),
    ],
)
def test_vllms_choice_and_regex(client, fields, pattern):
    replies = [
        choice.message.content for choice in client.chat.completions.create(**HI, n=8, extra_body=fields).choices
    ]
    replies += [client.completions.create(model="toy", prompt="Hi", extra_body=fields).choices[0].text]
    assert all(re.fullmatch(pattern, reply) for reply in replies)


def test_a_broken_schema_fails_a_request_whole_or_streamed(client):
    held = {"extra_body": {"guided_json": {"type": "boolean", "not": {"type": "boolean"}}}}
    with pytest.raises(openai.BadRequestError, match="breaks #/not"):
        client.chat.completions.create(**HI, **held)
    with pytest.raises(openai.APIError, match="breaks #/not"):
        list(client.chat.completions.create(**HI, **held, stream=True))


def test_labels_are_scored_as_in_a_table(client):
    labels = ["a", "b", "long"]
    choice = client.chat.completions.create(**HI, logprobs=True, extra_body={"labels": labels}).choices[0]
    odds = [math.exp(logprob) for logprob in choice.label_logprobs]
    assert choice.message.content == labels[odds.index(max(odds))]
    assert choice.confidence == pytest.approx(max(odds) / sum(odds), abs=1e-4)


def test_vllms_fields_about_the_prompt(client):
    fields = {
        "truncate_prompt_tokens": 3,
        "prompt_logprobs": 1,
        "add_special_tokens": False,
        "max_new_tokens": 2,
        "num_beams": 1,
    }
    answer = client.completions.create(model="toy", prompt="abcdef", extra_body=fields | {"ignore_eos": True})
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (3, 2)
    echoed = (
        client.completions.create(model="toy", prompt="def", echo=True, logprobs=0, max_tokens=0).choices[0].logprobs
    )
    first, *others = answer.choices[0].prompt_logprobs
    scores = [position[str(ord(letter))]["logprob"] for position, letter in zip(others, "ef", strict=True)]
    assert [first, *scores] == pytest.approx(echoed.token_logprobs, abs=0.01)


def test_other_servers_call_ids_suit_mistrals_template(build_dir, tmp_path):
    template = """{# [TOOL_CALLS] #}{% for m in messages %}{% for id in
        (m.tool_calls or []) | map(attribute='id') | list
        + ([m.tool_call_id] if m.role == 'tool' else []) %}{{ id }} {% endfor %}{{ m.content or '' }}{{
        (m.tool_calls or []) | map(attribute='function') | map(attribute='name') | join }}{% endfor %}"""
    call = {"id": "call_Ab12cd34", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    turns = [
        *user_turn("Hi"),
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": ""},
    ]
    with Server(build_dir, write_toy_model(tmp_path, template), tmp_path / "state", *TOY_FLAGS) as server:
        body = server.request(
            "POST", "/v1/chat/completions", {"messages": turns, "max_tokens": 1, "return_token_ids": True}
        )[1]
    assert "error" not in body, body
    assert re.fullmatch(rb"Hi([0-9A-Za-z]{9} )f\1", bytes(body["prompt_token_ids"]))

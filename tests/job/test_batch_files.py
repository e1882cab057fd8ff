"""OpenAI batch files through `millrace run`. The toy model's tokens are bytes."""

import base64
import json
import math
import shutil
import struct

import jsonschema
import pytest
from jobs import SMALL_CACHE, request_line, user_turn


def answers(shop, bodies, *flags, **options):
    shop.write_lines("in.jsonl", [request_line(number, **body) for number, body in enumerate(bodies)])
    shop.run("in.jsonl", "out.jsonl", "--overwrite", *flags, **options)
    return [line["response"]["body"] for line in shop.read("out.jsonl")]


def chat(text="Hi", **fields):
    return {"messages": user_turn(text), "max_tokens": 4, "temperature": 0} | fields


def held_to(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": schema}}


def test_responses_have_the_types_of_the_openai_package(shop):
    from openai.types import Completion, CreateEmbeddingResponse
    from openai.types.chat import ChatCompletion

    bodies = [
        chat(logprobs=True, top_logprobs=2, n=2, user="u", stream=False, tools=[], stop=None),
        {"prompt": ["ab", [1, 2, 3]], "n": 2, "logprobs": 1, "ignore_eos": True},
        {"input": ["a", "bc"]},
    ]
    reply, completion, vectors = answers(shop, bodies, "--served-model-name", "toy", "--pooling", "last")
    assert ChatCompletion.model_validate(reply, strict=True).model == "toy"
    assert [choice.index for choice in Completion.model_validate(completion, strict=True).choices] == [0, 1, 2, 3]
    assert (completion["usage"]["prompt_tokens"], completion["usage"]["completion_tokens"]) == (5, 4 * 16)
    assert CreateEmbeddingResponse.model_validate(vectors, strict=True).usage.total_tokens == 3
    for name in ["prompt_tokens", "output_tokens"]:
        key = name.replace("output", "completion")
        assert shop.summary[name] == sum(body["usage"].get(key, 0) for body in (reply, completion, vectors))


@pytest.mark.sanitize
def test_parameters_take_effect(shop):
    sampled = chat(n=4, seed=7, temperature=1, max_tokens=8, return_token_ids=True)
    bodies = [
        chat(return_token_ids=True),
        chat([{"type": "text", "text": "Hi"}], return_token_ids=True),
        chat(max_tokens=None, max_completion_tokens=3, ignore_eos=True),
        sampled,
        sampled | {"user": "so that it is no duplicate"},
        chat(logit_bias={"97": 100}),
        chat(logit_bias={"97": 100}, stop="aa"),
        chat(logit_bias={"97": 100}, stop_token_ids=[97]),
        chat(logit_bias={"257": 100}, min_tokens=2),
        chat(temperature=5, top_k=1),
        chat(temperature=5, min_p=1),
    ]
    plain, parts, limited, first, second, biased, stopped, by_id, at_least, top_k, min_p = answers(shop, bodies)
    assert parts["prompt_token_ids"] == plain["prompt_token_ids"]
    assert (limited["usage"]["completion_tokens"], limited["choices"][0]["finish_reason"]) == (3, "length")
    assert first["choices"] == second["choices"]
    assert len({tuple(choice["token_ids"]) for choice in first["choices"]}) == 4
    assert [body["choices"][0]["message"]["content"] for body in (biased, stopped, by_id)] == ["aaaa", "", ""]
    assert at_least["usage"]["completion_tokens"] == 3
    assert top_k["choices"][0]["message"] == min_p["choices"][0]["message"] == plain["choices"][0]["message"]


def test_echo_scores_the_prompt(shop):
    bodies = [{"prompt": prompt, "echo": True, "logprobs": 1, "max_tokens": 0} for prompt in ("aéb", [*"aéb".encode()])]
    from_text, from_ids = (body["choices"][0] for body in answers(shop, bodies, "--deterministic"))
    assert from_text == from_ids
    assert from_text["text"] == "aéb"
    logprobs = from_text["logprobs"]
    assert logprobs["tokens"] == ["a", "bytes:\\xc3", "bytes:\\xa9", "b"]
    assert logprobs["text_offset"] == [0, 1, 2, 2]
    assert logprobs["token_logprobs"][0] is None
    assert logprobs["top_logprobs"][3]["b"] == logprobs["token_logprobs"][3] < 0


def test_offsets_count_an_echoed_control_token_and_a_stop_string_may_spell_one(shop):
    echo = {"prompt": "<|im_start|>ab", "echo": True, "logprobs": 1, "max_tokens": 1, "logit_bias": {"99": 100}}
    marked = [chat(logit_bias={"256": 100}, stop=stop) for stop in ["<|im_start|>", "im_start"]]
    echoed, stopped, unstopped = (body["choices"][0] for body in answers(shop, [echo, *marked]))
    assert (echoed["text"], echoed["logprobs"]["text_offset"]) == ("<|im_start|>abc", [0, 12, 13, 14])
    assert (stopped["finish_reason"], unstopped["finish_reason"]) == ("stop", "length")


def test_do_sample_is_honoured_and_other_generation_settings_are_named(shop):
    shop.model = shutil.copytree(shop.model, shop / "model")
    settings = {"do_sample": False, "suppress_tokens": [5], "bad_words_ids": [], "num_beams": 1}
    (shop.model / "generation_config.json").write_text(json.dumps(settings))
    by_default, greedy = answers(shop, [chat(temperature=None), chat()], "--deterministic")
    assert by_default["choices"] == greedy["choices"]
    log = shop.run("in.jsonl", "again.jsonl")
    assert log.count("is not applied") == 1 and "suppress_tokens" in log


def test_a_token_limit_may_be_added_for_failed_rows_and_not_dropped_from_good_ones(shop):
    shop.write_lines("in.jsonl", [request_line(0, prompt="Hi", guided_json={"const": "x" * 30})])
    shop.run("in.jsonl", "out.jsonl", code=3)
    log = shop.run("in.jsonl", "out.jsonl", "--retry-failed", "--max-tokens", 99, "--errors", "new.jsonl")
    assert "out.jsonl.errors.jsonl is from an earlier run" in log
    assert "--max-tokens (was 99, now not given)" in shop.run("in.jsonl", "out.jsonl", "--retry-failed", code=1)


def test_results_do_not_pass_for_a_table(shop):
    shop.write_lines("in.jsonl", [request_line(0, prompt="Hi")])
    assert "JSON Lines" in shop.run("in.jsonl", "out.CSV", code=2)


def test_token_ids_need_no_tokenizer(shop):
    (shop / "bare").mkdir()
    shutil.copy(shop.model / "config.json", shop / "bare")
    bodies = [{"prompt": [5, 6], "echo": True, "logprobs": 0, "max_tokens": 1, "logit_bias": {"9": 100}}, chat()]
    (body,) = answers(shop, bodies, model="bare", code=3)
    assert body["choices"][0]["logprobs"]["tokens"] == ["token_id:5", "token_id:6", "token_id:9"]
    assert "tokenizer" in shop.read("out.jsonl.errors.jsonl")[0]["response"]["body"]["error"]["message"]


def test_embeddings_are_unit_vectors_in_either_encoding(shop):
    bodies = [
        {"input": "abc"},
        {"input": [97, 98, 99], "encoding_format": "base64"},
        {"input": "abc", "pooling": "mean"},
    ]
    floats, packed, mean = (body["data"][0]["embedding"] for body in answers(shop, bodies, "--pooling", "last"))
    assert struct.pack("<64f", *floats) == base64.b64decode(packed, validate=True)
    assert math.hypot(*floats) == pytest.approx(1, abs=1e-5)
    assert mean != floats


def test_logprobs_under_a_schema_are_finite_and_spell_the_text(shop):
    body = chat(response_format=held_to({"enum": ["👍 größer", "👎 小"]}), logprobs=True, top_logprobs=5, max_tokens=30)
    choice = answers(shop, [body])[0]["choices"][0]
    assert json.loads(choice["message"]["content"]) in ["👍 größer", "👎 小"]
    spelled = bytes(byte for entry in choice["logprobs"]["content"] for byte in entry["bytes"])
    assert spelled.decode() == choice["message"]["content"]


def test_whitespace_is_bounded_and_half_an_object_is_an_error(shop):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    padded = chat(response_format=held_to(schema), logit_bias={"10": 100, "32": 100}, max_tokens=200)
    broken = chat(response_format=held_to({"properties": {"id": {"type": "string", "pattern": "(["}}}))
    (whole,) = answers(shop, [padded, padded | {"max_tokens": 3}, broken], code=3)
    assert whole["choices"][0]["message"]["content"].endswith("}")
    jsonschema.validate(json.loads(whole["choices"][0]["message"]["content"]), schema)
    cut_off, refused = (line["response"]["body"]["error"] for line in shop.read("out.jsonl.errors.jsonl"))
    assert cut_off["code"] == "length"
    assert "pattern" in refused["message"] and "properties/id" in refused["message"]


def test_a_loop_in_forced_text_is_stopped_at_one_place_with_and_without_logprobs(shop):
    schema = {"type": "array", "items": {"const": "a" * 13}, "minItems": 20}
    body = chat(response_format=held_to(schema), stop_on_repetition=True, max_tokens=400)
    assert answers(shop, [body, body | {"logprobs": True}], code=3) == []
    plain, scored = (line["response"]["body"]["error"] for line in shop.read("out.jsonl.errors.jsonl"))
    assert plain == scored and plain["code"] == "repetition"


def test_two_schemas_stay_apart_in_a_small_cache(shop):
    text = {"type": "string", "minLength": 20, "maxLength": 24}
    schemas = [
        {"type": "object", "properties": {"why": text, "answer": {"type": "boolean"}}, "required": ["why", "answer"]},
        {"type": "array", "items": {"enum": [1, "x"]}, "minItems": 3, "maxItems": 5},
    ]
    bodies = [chat(str(row), response_format=held_to(schemas[row % 2]), max_tokens=200) for row in range(500)]
    for row, body in enumerate(answers(shop, bodies, *SMALL_CACHE)):
        answer = json.loads(body["choices"][0]["message"]["content"])
        jsonschema.Draft202012Validator(schemas[row % 2]).validate(answer)
        assert row % 2 == 1 or list(answer) == ["why", "answer"]


REFUSED = [
    (chat(stream=True), "stream"),
    (chat(messages=[]), "messages"),
    (chat([{"type": "image_url", "image_url": {"url": "x.png"}}]), "messages"),
    (chat(reasoning_effort="extreme"), "reasoning_effort"),
    (chat(best_of=3), "best_of"),
    (chat(n=129), "n"),
    (chat(max_tokens=0), "max_tokens"),
    (chat(max_tokens=1.5), "max_tokens"),
    (chat(max_tokens=10**30), "max_tokens"),
    (chat(temperature="0"), "temperature"),
    (chat(top_logprobs=2), "top_logprobs"),
    (chat(logit_bias={"258": 1}), "logit_bias"),
    (chat(stop=[""]), "stop"),
    (chat(response_format={"type": "yaml"}), "response_format.type"),
    (chat(response_format={"type": "json_object"}, min_tokens=2), "min_tokens"),
    (chat(tools=[{"type": "function", "function": {"name": "f", "input_schema": {}}}]), "tools[0].function.input_s"),
    (chat("x" * 5000), "prompt"),
    ({"prompt": ["fits", "x" * 5000]}, "prompt"),
    ({"prompt": [1, -1]}, "prompt"),
    ({"prompt": "a", "suffix": "b"}, "suffix"),
    ({"input": ""}, "input"),
    ({"input": "a", "dimensions": 800}, "dimensions"),
]


@pytest.mark.sanitize
def test_a_request_is_honoured_or_refused(shop):
    assert len(answers(shop, [body for body, _ in REFUSED] + [chat()], "--pooling", "last", code=3)) == 1
    errors = shop.read("out.jsonl.errors.jsonl")
    for number, (line, (_, param)) in enumerate(zip(errors, REFUSED, strict=True)):
        assert (line["custom_id"], line["line"], line["error"]) == (str(number), number + 1, None)
        assert line["response"]["status_code"] == 400
        assert line["response"]["body"]["error"]["param"].startswith(param), line


@pytest.mark.sanitize
def test_a_bad_line_fails_alone(shop):
    def line(name, text="a", **changes):
        return json.dumps(request_line(name, prompt=text, max_tokens=1, temperature=0) | changes).encode()

    lines = [
        b"\xef\xbb\xbf" + line("first"),
        b"",
        line("cut")[:-9],
        line("first"),
        line("surrogate", "\ud800"),
        line("nul") + b"\0",
        line("url", url="/v1/images/generations"),
        line("anonymous", custom_id=None),
        b"[" * 100_000,
        line("latin").replace(b'"a"', b'"\xe9"'),
        line("separator").replace(b'"a"', '"\u2028\\u0000"'.encode()),
    ]
    (shop / "in.jsonl").write_bytes(b"\r\n".join(lines))
    shop.run("in.jsonl", "out.jsonl", "--errors", "bad.jsonl", code=3)
    assert [line["custom_id"] for line in shop.read("out.jsonl")] == ["first", "separator"]
    assert [(line["line"], line["custom_id"], line["error"]["code"]) for line in shop.read("bad.jsonl")] == [
        (3, "cut", "invalid_json_line"),
        (4, "first", "duplicate_custom_id"),
        (5, "surrogate", "invalid_json_line"),
        (6, "nul", "invalid_json_line"),
        (7, "url", "invalid_url"),
        (8, None, "invalid_batch_line"),
        (9, None, "invalid_json_line"),
        (10, "latin", "invalid_json_line"),
    ]


def test_only_rows_that_must_agree_are_computed_once(shop):
    bodies = answers(
        shop, [chat(ignore_eos=True)] * 3 + [chat(temperature=1, ignore_eos=True, return_token_ids=True)] * 3
    )
    assert (shop.summary["duplicate_rows"], shop.summary["output_tokens"]) == (2, 4 * 4)
    assert len({body["id"] for body in bodies}) == 6
    assert bodies[0]["choices"] == bodies[2]["choices"]
    assert len({tuple(body["choices"][0]["token_ids"]) for body in bodies[3:]}) == 3


def test_a_fault_in_equal_bodies_is_placed_rightly_for_each(shop):
    body = '{"prompt": "a", "temperature": 0, "n": tru}'
    lines = [f'{{"custom_id": "{name}", "url": "/v1/completions", "body": {body}}}' for name in ("a", "a" * 50)]
    (shop / "in.jsonl").write_text("\n".join(lines))
    shop.run("in.jsonl", "out.jsonl", "--errors", "bad.jsonl", code=3)
    assert [line["error"]["message"] for line in shop.read("bad.jsonl")] == [
        f"line {number}: the line's body is not valid JSON: invalid literal at byte {len(body)}" for number in (1, 2)
    ]

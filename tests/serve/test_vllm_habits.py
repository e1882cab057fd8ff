"""The server as vLLM's users start and use it."""

import json

import pytest
from packers import awq, save_packed
from random_models import random_model, save_model
from serving import TOY_FLAGS, Server
from toy_weights import write_toy_adapter, write_toy_checkpoint

SHAPE = {"num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 32768}
FP8_LINE = "--quantization fp8 --kv-cache-dtype fp8_e4m3 --max-model-len 32768 --max-num-seqs 32"
FP8_LINE += " --enable-chunked-prefill --enable-prefix-caching"
AWQ_LINE = "--quantization awq_marlin --kv-cache-dtype fp8_e4m3 --max-model-len 32768 --max-num-seqs 16"


@pytest.mark.parametrize("line", [FP8_LINE, AWQ_LINE], ids=["fp8", "awq"])
def test_a_vllm_command_line_starts_a_server(build_dir, tmp_path, line):
    model, folder = random_model("mistral", **SHAPE), tmp_path / "model"
    save_packed(model, folder, *awq(128)) if line == AWQ_LINE else save_model(model, folder)
    with Server(build_dir, folder, tmp_path / "state", *line.split()) as server, server.client() as client:
        [listed] = client.models.list()
        assert (listed.id, listed.max_model_len) == (str(folder), 32768)
        messages = [{"role": "user", "content": "Hi"}]
        options = {"model": listed.id, "messages": messages, "max_tokens": 5, "extra_body": {"ignore_eos": True}}
        assert client.chat.completions.create(**options).usage.completion_tokens == 5


@pytest.mark.sanitize
def test_adapters_are_listed_and_picked_by_name(build_dir, tmp_path):
    names = ["toy", "mild", "team/strong"]
    adapters = [f"{name}={write_toy_adapter(tmp_path / str(size), size)}" for size, name in enumerate(names[1:], 1)]
    flags = [*TOY_FLAGS, "--load-format=auto", "--deterministic", "--enable-lora", "--lora-modules", *adapters]
    model = write_toy_checkpoint(tmp_path / "model")
    scoring = {"prompt": "A prompt that is longer than a page", "max_tokens": 1, "temperature": 0, "logprobs": 3}
    with Server(build_dir, model, tmp_path / "state", *flags) as server, server.client() as client:
        parents = {listed.id: listed.parent for listed in client.models.list()}
        assert parents == {"toy": None, "mild": "toy", "team/strong": "toy"}
        assert [client.models.retrieve(name).id for name in names] == names
        answers = [client.completions.create(model=name, **scoring) for name in names]
        assert [answer.model for answer in answers] == names
        assert server.request("POST", "/v1/completions", scoring | {"model": "absent"})[0] == 404
    assert len({json.dumps(answer.choices[0].logprobs.top_logprobs) for answer in answers}) == 3
    alone = [*flags[:-2], f"only={adapters[1].partition('=')[2]}"]
    with Server(build_dir, model, tmp_path / "state", *alone) as server, server.client() as client:
        assert client.completions.create(model="only", **scoring).choices == answers[2].choices

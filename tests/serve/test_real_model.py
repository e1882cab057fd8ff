"""Every route with OpenAI's client, on a model whose answers mean something."""

import json
import math

import pydantic
import pytest
from serving import Server, wait_for

import openai

pytestmark = pytest.mark.slow

QUESTION = {
    "model": "real",
    "messages": [{"role": "user", "content": "What is the capital of France?"}],
    "temperature": 0,
}


@pytest.fixture(scope="module")
def server(build_dir, real_model, tmp_path_factory):
    flags = ["--served-model-name=real", "--pooling=mean"]
    with Server(build_dir, real_model, tmp_path_factory.mktemp("state"), *flags) as running:
        yield running


def test_chat_live_streamed_and_in_a_batch(client):
    [choice] = client.chat.completions.create(**QUESTION, max_tokens=12).choices
    assert "Paris" in choice.message.content
    chunks = client.chat.completions.create(**QUESTION, max_tokens=12, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == choice.message.content

    line = {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": QUESTION | {"max_tokens": 12}}
    file = client.files.create(file=("a.jsonl", json.dumps(line).encode()), purpose="batch")
    batch = client.batches.create(input_file_id=file.id, endpoint=line["url"], completion_window="24h")
    output = wait_for(lambda: client.batches.retrieve(batch.id).output_file_id)
    assert (
        client.files.content(output).json()["response"]["body"]["choices"][0]["message"]["content"]
        == choice.message.content
    )
    assert client.files.delete(output).deleted


class Capital(pydantic.BaseModel):
    city: str


def test_a_schema_and_a_forced_tool(client):
    assert "Paris" in client.chat.completions.parse(**QUESTION, response_format=Capital).choices[0].message.parsed.city
    tools = [openai.pydantic_function_tool(Capital)]
    answer = client.chat.completions.parse(**QUESTION, tools=tools, tool_choice="required", parallel_tool_calls=False)
    assert "Paris" in answer.choices[0].message.tool_calls[0].function.parsed_arguments.city
    with pytest.raises(openai.BadRequestError, match="no place for tools"):
        client.chat.completions.create(**QUESTION, tools=tools)


def test_scoring_prefers_the_true_continuation(server, client):
    texts = [f"The capital of France is {city}" for city in ["Paris", "Berlin"]]
    prompts = [server.request("POST", "/tokenize", {"prompt": text})[1]["tokens"] for text in texts]
    assert server.request("POST", "/detokenize", {"tokens": prompts[0]})[1]["prompt"] == texts[0]
    paris, berlin = client.completions.create(model="real", prompt=prompts, echo=True, logprobs=1, max_tokens=0).choices
    assert paris.logprobs.token_logprobs[-1] > berlin.logprobs.token_logprobs[-1] + 2


def test_embeddings_follow_meaning(client):
    texts = ["The cat sat on the mat.", "A cat is sitting on a mat.", "Interest rates rose in March."]
    cat, same, other = (item.embedding for item in client.embeddings.create(model="real", input=texts).data)
    assert math.dist(cat, same) < math.dist(cat, other)
    assert [model.id for model in client.models.list()] == ["real"]

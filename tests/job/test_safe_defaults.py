"""Ordinary use that once lost a file, leaked one, or gave a wrong answer without a word."""

import json
import os
import stat
import subprocess
import threading

import pytest
from confinement import with_limits
from evals import ScriptedServer, last_text
from jobs import request_line, user_turn
from toy_model import CHAT_TEMPLATE, write_toy_model

ASK = ["--prompt", "{text}", "--max-tokens", 4]
# As Qwen3's, and as those that cannot be told not to think.
SWITCHED = CHAT_TEMPLATE + "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
ALWAYS = CHAT_TEMPLATE + "{% if add_generation_prompt %}<think>\n{% endif %}"


@pytest.fixture
def shop(shop):
    shop.write_csv("in.csv", [("text",), ("one",), ("two",)])
    return shop


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("flag", ["--prompt=x", "--output=b.csv", "--max-tokens=5"])
def test_a_flag_that_takes_one_value_is_not_given_twice(shop, millrace, flag):
    command = ["run", shop.model, "-i", "in.csv", "-o", "a.csv", *ASK, flag]
    assert "only once" in millrace(*command, cwd=shop.folder, code=2).stderr


def test_no_command_replaces_what_it_reads_or_a_strangers_file(shop, millrace):
    model = write_toy_model(shop.folder)
    for name, text in {"s.json": '{"const": 1}', "README.md": "Mine", "notes.json": "{}", "p.txt": "{text}"}.items():
        (shop / name).write_text(text)
    dummy = [model, "--load-format=dummy", "--device=cpu"]
    bench = ["bench", *dummy, "--workload=4/2x1", "--json"]
    millrace(*bench, "bench.json", cwd=shop.folder)
    run = ["run", *dummy, "-i", "in.csv", "--prompt=@p.txt"]
    before = {path: path.read_bytes() for path in shop.folder.iterdir()}
    for command in [
        [*run, "-o", "out.csv", "--schema=s.json", "--json=s.json"],
        [*run, "-o", "out.csv", "--json=config.json"],
        [*run, "-o", "out.csv", "--json=notes.json"],
        [*run, "-o", "out.csv", "--errors=p.txt", "--overwrite"],
        ["report", "bench.json", "-o", "README.md"],
        ["plan", model, "--json=bench.json"],
        ["eval", *dummy, "--tasks=perplexity", "--text=README.md", "--json=bench.json"],
        [*bench, "bench.json"],
        [*bench, "notes.json"],
    ]:
        millrace(*command, cwd=shop.folder, code=1)
        assert {path: path.read_bytes() for path in shop.folder.iterdir()} == before, command


def test_files_beside_the_output_are_left_alone(shop):
    for name in ("out.csv.partial", "mine"):
        (shop / name).write_text("precious")
    (shop / "out.csv.journal").symlink_to("mine")
    for flags in ([], ["--overwrite"]):
        shop.start("in.csv", "out.csv", *ASK, *flags).communicate()
        assert (shop / "mine").read_text() == "precious"
    (shop / "out.csv.journal").unlink()
    shop.run("in.csv", "out.csv", *ASK, "--overwrite")
    assert (shop / "out.csv.partial").read_text() == "precious"


def test_closed_descriptors_are_not_reused(shop):
    def close_all():
        for descriptor in range(3):
            os.close(descriptor)

    shop.run("in.csv", "plain.csv", *ASK)
    assert shop.start("in.csv", "out.csv", *ASK, stdout=None, stderr=None, preexec_fn=close_all).wait() == 0
    assert "damaged" not in shop.run("in.csv", "out.csv", *ASK) and shop.answers == (0, 2)
    assert (shop / "out.csv").read_bytes() == (shop / "plain.csv").read_bytes()


def test_an_output_is_no_more_open_than_its_input_or_than_it_was(shop):
    shop.run("in.csv", "out.csv", *ASK)
    (shop / "out.csv").write_text("my corrections")
    (shop / "out.csv").chmod(0o600)
    shop.run("in.csv", "out.csv", *ASK, "--overwrite")
    assert (mode_of(shop / "out.csv"), (shop / "out.csv.saved").read_text()) == (0o600, "my corrections")
    shop.write_lines("in.jsonl", [request_line(0, prompt="a", max_tokens=1), "broken"])
    (shop / "in.jsonl").chmod(0o600)
    shop.run("in.jsonl", "new.jsonl", code=3)
    assert [mode_of(path) for path in shop.folder.glob("new.*")] == [0o600] * 3


def test_an_overwrite_that_is_killed_before_its_rename_resumes(shop):
    (shop / "out.csv").write_text("an older job's")
    shop.run("in.csv", "out.csv", *ASK, "--overwrite")
    whole, journal = (shop / "out.csv").read_bytes(), shop / "out.csv.journal"
    (shop / "out.csv").write_text("an older job's")
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:-1]))
    shop.run("in.csv", "out.csv", *ASK, "--overwrite")
    assert shop.answers == (0, 2) and (shop / "out.csv").read_bytes() == whole


def test_a_request_for_too_many_logprobs_fails_alone(shop):
    greedy = request_line(0, messages=user_turn("a"), n=128, max_tokens=1200, logprobs=True, top_logprobs=20)
    shop.write_lines("in.jsonl", [greedy, request_line(1, prompt="a", max_tokens=1)])
    shop.run("in.jsonl", "out.jsonl", code=3, **with_limits(AS=1_200_000 << 10))
    assert len(shop.read("out.jsonl")) == 1 and "524288" in json.dumps(shop.read("out.jsonl.errors.jsonl"))


def test_the_cache_fits_a_limit_on_address_space(shop, real_model):
    shop.run("in.csv", "out.csv", *ASK, model=real_model, **with_limits(AS=3_000_000 << 10))


def test_a_lock_that_is_let_go_soon_is_waited_for(shop):
    shop.run("in.csv", "out.csv", *ASK)
    holding = ["flock", "out.csv.journal", "sh", "-c", "echo held; cat"]
    with subprocess.Popen(holding, cwd=shop.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        threading.Timer(0.5, holder.stdin.close).start()
        shop.run("in.csv", "out.csv", *ASK)


def test_shards_do_not_share_an_errors_file_and_may_be_joined_through_links(shop, millrace):
    shop.write_lines("in.csv", ["id,text", "1,a,b", "2,c", "3,d", "4,e,f"])
    shop.run("in.csv", "0.csv", *ASK, "--shard=0/2", "--errors=bad.jsonl", code=3)
    kept = (shop / "bad.jsonl").read_bytes()
    assert "bad.jsonl" in shop.run("in.csv", "1.csv", *ASK, "--shard=1/2", "--errors=bad.jsonl", code=1)
    assert (shop / "bad.jsonl").read_bytes() == kept
    (shop / "link.csv").symlink_to("1.csv")
    shop.run("in.csv", "link.csv", *ASK, "--shard=1/2", "--errors=worse.jsonl", code=3)
    millrace("join", "0.csv", "link.csv", "-o", "all.csv", cwd=shop.folder, code=3)
    assert len(shop.read("all.csv")) == 4


@pytest.mark.parametrize("template", [SWITCHED, ALWAYS])
@pytest.mark.parametrize("task", ["--max-tokens=3", "--labels=a,b", '--schema={"const": 1}'])
def test_an_answer_starts_after_a_closed_thinking_block(shop, template, task):
    write_toy_model(shop.folder, template)
    job = ["--prompt", "{text}", task]
    shown = shop.run("in.csv", "out.jsonl", *job, "--dry-run", model=".")
    assert shown.count("<think>") == shown.count("</think>") == 1
    shop.run("in.csv", "out.jsonl", *job, model=".")
    assert "reasoning" not in shop.read("out.jsonl")[0]
    plain = shop.summary["output_tokens"]
    shop.run("in.csv", "thought.jsonl", *job, "--thinking", 20, model=".")
    for row in shop.read("thought.jsonl"):
        assert len(row["reasoning"]) > 10 and len(str(row["output"])) <= 3
    assert plain < shop.summary["output_tokens"] <= plain + 2 * 20


def test_thinking_needs_a_model_that_can(shop):
    assert "can reason" in shop.run("in.csv", "out.csv", *ASK, "--thinking=on", code=2)


@pytest.mark.parametrize("flag", ["--system", "--prompt", "--labels"])
def test_a_files_name_is_not_taken_for_its_text(shop, flag):
    (shop / "rules.txt").write_text("Be brief")
    assert f"{flag} @rules.txt" in shop.run("in.csv", "out.csv", "--prompt={text}", flag, "rules.txt", code=2)


def test_stop_strings_have_escapes(shop):
    with ScriptedServer(last_text) as server:
        shop.run("in.csv", "out.csv", *ASK, "--url", server.url, "--stop", r"\n", "--stop", r"\t\\n\d")
    assert server.bodies[0]["stop"] == ["\n", "\t\\n\\d"]


def test_gold_values_as_pandas_writes_them(shop):
    shop.write_lines("in.csv", ["t,g", "a,1.0", "a,0.0", "b,"])
    shop.run("in.csv", "out.csv", "--prompt={t}", "--labels=0,1", "--gold=g")
    assert shop.summary["accuracy"] == 0.5


def test_plain_labels_are_no_gold_for_an_object(shop):
    schema = '--schema={"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]}'
    log = shop.run("in.csv", "out.csv", "--prompt={text}", schema, "--gold=text", code=1)
    assert "--gold" in log and "JSON" in log and "Loaded" not in log


def test_a_chat_model_embeds_only_with_a_named_pooling(shop):
    assert "all-MiniLM-L6-v2" in shop.run("in.csv", "out.csv", "--prompt={text}", "--embed", code=1)


def test_a_job_gives_the_same_bytes_in_any_batch_by_default(shop):
    shop.write_lines("in.jsonl", (request_line(n, prompt="x" * n, logprobs=1, max_tokens=3) for n in range(1, 60)))
    shop.run("in.jsonl", "a.jsonl")
    shop.run("in.jsonl", "b.jsonl", "--max-num-seqs=3", "--max-num-batched-tokens=16")
    assert (shop / "a.jsonl").read_bytes() == (shop / "b.jsonl").read_bytes()

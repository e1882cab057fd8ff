"""Cascades and heads that are fitted to examples. A scripted server is the large model."""

import collections
import contextlib
import csv
import json
import os
import pty
import random
import re
import signal
import time

import pandas as pd
import pytest
from encoders import MINI, answer_rows, published
from evals import ScriptedServer, last_text
from toy_weights import write_toy_checkpoint

import millrace as package

TOPICS = {
    "food": "bread soup cheese apple rice",
    "trip": "train hotel flight visa beach",
    "cash": "loan tax bank debt wage",
}
CASCADE = ["--prompt", "{text}", "--labels", ",".join(TOPICS), "--agreement", 0.95]


def made_up_rows(count, first=0):
    rows = {}
    for number in range(first, first + count):
        rng = random.Random(number)
        topic, other = rng.choices(list(TOPICS), k=2)
        rows[" ".join([*rng.sample(TOPICS[topic].split(), 2), rng.choice(TOPICS[other].split()), str(number)])] = topic
    return rows


def teacher(truth):
    return ScriptedServer(lambda body: json.dumps({"label": truth[last_text(body)]}))


def through(server):
    return ["--url", server.url, "--model", "m", "--proxy", published(MINI), "--device", "cpu"]


def write_texts(shop, texts):
    shop.write_csv("in.csv", [("text",), *((text,) for text in texts)])


def agreement(rows, truth):
    return sum(row["output"] == truth[row["text"]] for row in rows) / len(rows)


def test_a_cascade_asks_about_few_rows_resumes_and_certifies_new_ones(shop):
    first, truth = made_up_rows(1200), made_up_rows(1800)
    write_texts(shop, first)
    with teacher(truth) as server:
        log = shop.run("in.csv", "out.jsonl", *CASCADE, *through(server))
        rows, summary = shop.read("out.jsonl"), shop.summary
        assert agreement(rows, truth) >= summary["agreement_bound"] >= 0.95 and "Cascade" in log
        assert summary["model_rows"] == len(server.bodies) < 500 and summary["proxy_rows"] == 1200 - len(server.bodies)
        assert {row["text"] for row in rows if row["answered_by"] == "model"} == set(map(last_text, server.bodies))
        recalls, ranges = (summary["cascades"]["output"][key] for key in ("estimated_recall", "recall_range"))
        assert all(ranges[topic][0] <= recalls[topic] <= ranges[topic][1] for topic in TOPICS)

        server.bodies.clear()
        for answers in (600, 1250, 1200 + summary["model_rows"] - 10):
            process = shop.start("in.csv", "killed.jsonl", *CASCADE, *through(server))
            shop.wait_for_rows(process, "killed.jsonl", answers)
            process.send_signal(signal.SIGKILL)
            process.communicate()
        shop.run("in.csv", "killed.jsonl", *CASCADE, *through(server))
        assert shop.read("killed.jsonl") == rows

        server.bodies.clear()
        shop.run("in.csv", "out.jsonl", *CASCADE, *through(server))
        assert not server.bodies
        write_texts(shop, truth)
        shop.run("in.csv", "out.jsonl", *CASCADE, *through(server))
        assert shop.read("out.jsonl")[:1200] == rows and agreement(shop.read("out.jsonl"), truth) >= 0.95
        assert shop.summary["cascades"]["output"]["training_rows"] == 0 and 0 < len(server.bodies) < 400

        # The promise was about all those rows together, and says nothing of a part of them.
        write_texts(shop, list(truth)[::2])
        assert "--overwrite" in shop.run("in.csv", "out.jsonl", *CASCADE, *through(server), code=1)
        shop.run("in.csv", "out.jsonl", *CASCADE, *through(server), "--overwrite")
        assert agreement(shop.read("out.jsonl"), truth) >= shop.summary["agreement_bound"] >= 0.95
        assert shop.summary["cascades"]["output"]["training_rows"] == 0 < shop.summary["proxy_rows"]
        assert (shop / "out.jsonl.journal").read_bytes().count(b'"landmarks"') == 1


def test_the_progress_line_foretells_no_time_while_the_proxy_is_trained(shop, monkeypatch):
    truth = made_up_rows(500)
    write_texts(shop, truth)
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    with ScriptedServer(lambda body: time.sleep(0.004) or json.dumps({"label": truth[last_text(body)]})) as server:
        process = shop.start("in.csv", "out.jsonl", *CASCADE, *through(server), "--concurrency", 1, stderr=terminal)
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as file:
            while more := file.read(4096):
                shown += more
        process.communicate()
    lines = re.findall(r"Training and auditing the proxy: (\d+) rows([^\r]*)", shown.decode())
    assert lines and all(int(rows) <= len(server.bodies) and "left" not in rest for rows, rest in lines)


@pytest.mark.parametrize(("count", "reason"), [(50, "too few rows"), (600, "could not learn|wrong too often")])
def test_every_row_goes_to_the_model_if_nothing_can_be_gained(shop, count, reason):
    truth = {text: random.Random(text).choice(list(TOPICS)) for text in made_up_rows(count)}
    write_texts(shop, truth)
    with teacher(truth) as server:
        log = shop.run("in.csv", "out.jsonl", *CASCADE, *through(server))
    assert agreement(shop.read("out.jsonl"), truth) == 1 == shop.summary["agreement_bound"]
    assert len(server.bodies) == count and any(words in log for words in reason.split("|"))


def test_a_dry_run_estimates_the_models_share(shop):
    truth = made_up_rows(1200)
    write_texts(shop, truth)
    with teacher(truth) as server:
        shop.run("in.csv", "out.jsonl", *CASCADE, *through(server), "--dry-run")
    assert 0.1 < shop.summary["estimated_model_share"] < 0.45 and not (shop / "out.jsonl.journal").exists()


def test_a_cascade_is_a_column_of_a_job_in_python(build_dir, monkeypatch):
    monkeypatch.setenv("MILLRACE_BINARY", str(build_dir / "millrace"))
    monkeypatch.setenv("PYTHONPATH", package.__path__[0] + "/..")
    truth = made_up_rows(900)
    with ScriptedServer(lambda body: json.dumps({"label": truth.get(last_text(body), "yes")})) as server:
        topic = {
            "prompt": "{text}",
            "labels": list(TOPICS),
            "agreement": 0.9,
            "recall": {"cash": 0.8},
            "proxy": published(MINI),
            "device": "cpu",
        }
        columns = {
            "topic": topic,
            "urgent": {"prompt": "Urgent? {text}", "labels": ["yes", "no"], "when": {"topic": "cash"}},
        }
        frame = package.apply(
            pd.DataFrame({"text": list(truth)}), {"url": server.url, "model": "m", "columns": columns}, progress=False
        )
    assert (
        set(frame["topic_answered_by"]) == {"model", "proxy"} and (frame["topic"] == list(truth.values())).mean() >= 0.9
    )
    assert list(frame["urgent"].notna()) == list(frame["topic"] == "cash")


@pytest.mark.sanitize
def test_a_chat_model_is_the_proxy_of_a_local_one(shop):
    write_texts(shop, made_up_rows(420))
    shop.model = write_toy_checkpoint(shop / "model")
    local = [*CASCADE[:4], "--load-format", "auto"]
    shop.run("in.csv", "all.jsonl", *local)
    full = {row["text"]: row["output"] for row in shop.read("all.jsonl")}
    shop.run("in.csv", "out.jsonl", *local, "--agreement", 0.8, "--proxy", shop.model)
    assert agreement(shop.read("out.jsonl"), full) >= 0.8 and shop.summary["proxy_rows"] > 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--agreement", 95], "as in 0.95"),
        (["--recall", "rent=0.9"], "one of the labels"),
        (["--risk", 0], "--risk"),
    ],
)
def test_a_promise_that_makes_no_sense_is_refused(shop, flags, message):
    write_texts(shop, ["a"])
    assert message in shop.run("in.csv", "out.jsonl", *CASCADE, *flags, code=2)


def read_banking(test_data, part):
    with test_data(f"data/banking77/{part}.csv").open(newline="", encoding="utf-8") as file:
        return [(row["text"], row["category"]) for row in csv.DictReader(file)]


def test_five_examples_of_each_intent_teach_an_embedding_model(millrace, test_data, shop):
    by_intent = collections.defaultdict(list)
    for text, intent in read_banking(test_data, "train"):
        by_intent[intent].append(text)
    rng = random.Random(0)
    intents = rng.sample(sorted(by_intent), 8)
    shop.write_csv(
        "shots.csv",
        [("text", "output"), *((text, intent) for intent in intents for text in rng.sample(by_intent[intent], 5))],
    )
    truth = {text: intent for text, intent in read_banking(test_data, "test") if intent in intents}
    rows = answer_rows(
        millrace, published(MINI), shop.folder, truth, "--labels", ",".join(intents), "--examples", shop / "shots.csv"
    )
    assert agreement(rows, truth) > 0.85


def test_calibrating_removes_a_chat_models_bias(millrace, real_model, shop):
    truth = {
        f"This is about {text}. Is the topic food, trip or cash?": topic for text, topic in made_up_rows(90).items()
    }
    shop.write_csv("known.csv", [("text", "output"), *list(truth.items())[:30]])
    ask = [millrace, real_model, shop.folder, list(truth)[30:], "--labels", ",".join(TOPICS), "--runner-up"]
    plain, calibrated = answer_rows(*ask), answer_rows(*ask, "--calibrate", shop / "known.csv")
    assert agreement(calibrated, truth) > agreement(plain, truth)
    assert all(
        row["runner_up"] != row["output"] and row["runner_up_confidence"] <= row["confidence"] for row in calibrated
    )
    assert all(0 < row["labels_probability"] < 1 for row in plain)


def test_the_summary_says_when_one_label_takes_every_row(shop):
    write_texts(shop, made_up_rows(60))
    with ScriptedServer(lambda _: '{"label": "food"}') as server:
        assert '60 of 60 rows got the label "food"' in shop.run(
            "in.csv", "out.jsonl", *CASCADE[:4], "--url", server.url
        )

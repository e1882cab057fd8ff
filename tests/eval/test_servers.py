"""The protocols, seen from a scripted server: what is sent, how answers are scored, and what a failure costs."""

import csv
import json
import re
import signal
import subprocess
import threading

import pytest
from evals import ScriptedServer, last_text, write_lines
from serving import wait_for


def problem_number(body):
    return int(re.findall(r"test (\d+)", last_text(body))[-1])


def solve(body):
    return f" #### {1000 + problem_number(body)}"


def letters(**logprobs):
    return {"text": "", "logprobs": {"top_logprobs": [{"\n": -0.1} | {f" {k}": v for k, v in logprobs.items()}]}}


@pytest.mark.sanitize
def test_gsm8k_matches_strictly_and_flexibly(evaluate):
    answers = [
        " #### 1,000.\n\nQuestion: 7?\n#### 7",  # The server ignores `stop`.
        " It is $1,001.",
        " #### 1002 or 3",
        " #### 1003.00",
        " #### -1004",
        " No idea",
    ]
    with ScriptedServer(lambda body: answers[problem_number(body)]) as server:
        document = evaluate("--url", server.url, "--tasks=gsm8k", "--limit=6", "--shots=1")
    (result,) = document["results"]
    assert [item["right"] for item in result["items"]] == [True, False, True, False, False, False]
    assert [item["flexible_right"] for item in result["items"]] == [True, True, False, False, False, False]
    assert (result["model"], result["score"], result["n"], result["total"]) == ("scripted", 2 / 6, 6, 12)
    assert result["ci95"] == pytest.approx([0.0968, 0.7000], abs=1e-4)
    assert (document["format"], document["complete"]) == (1, True)
    assert min(server.bodies, key=problem_number) == {
        "model": "scripted",
        "prompt": "Question: train 0?\nAnswer: Add.\n#### 1,000\n\nQuestion: test 0?\nAnswer:",
        "max_tokens": 256,
        "temperature": 0,
        "stop": ["Question:", "</s>", "<|im_end|>"],
    }


def test_mmlu_takes_the_likeliest_letter_and_spreads_its_limit(evaluate):
    with ScriptedServer(lambda body: letters() if problem_number(body) == 2 else letters(A=-3, B=-2)) as server:
        (result,) = evaluate("--url", server.url, "--tasks=mmlu", "--limit=5")["results"]
    assert [item["answer"] for item in result["items"]] == ["B", "B", None, "B", "B"]
    assert [(g["name"], g["score"], g["n"]) for g in result["groups"]] == [
        ("mill_lore", 1 / 3, 3),
        ("water_law", 0.5, 2),
    ]
    assert (result["score"], result["counts"]["unanswered"]) == (0.4, 1)


def test_mmlu_prompts_are_the_protocols_in_every_subject(evaluate, test_data):
    folder = test_data("data/mmlu")

    def questions(subject, split):
        with (folder / split / f"{subject}_{split}.csv").open(newline="", encoding="utf-8") as table:
            return [
                ("{}\nA. {}\nB. {}\nC. {}\nD. {}\nAnswer:".format(r[0].strip(), *r[1:5]), r[5])
                for r in csv.reader(table)
            ]

    with ScriptedServer(lambda _: letters(A=-1)) as server:
        (result,) = evaluate("--url", server.url, "--tasks=mmlu", "--limit=570", data=folder.parent)["results"]
    expected = []
    for subject in (group["name"] for group in result["groups"]):
        start = f"The following are multiple choice questions (with answers) about {subject.replace('_', ' ')}.\n\n"
        start += "".join(f"{question} {answer}\n\n" for question, answer in questions(subject, "dev"))
        expected += [start + question for question, _ in questions(subject, "test")[:10]]
    assert sorted(body["prompt"] for body in server.bodies) == sorted(expected)
    assert (result["n"], result["total"]) == (570, 14042)


def test_models_are_compared_item_by_item(evaluate):
    right = {"good": range(11), "near": range(1, 12), "poor": range(3)}
    with ScriptedServer(lambda body: solve(body) if problem_number(body) in right[body["model"]] else "") as server:
        document = evaluate("--url", server.url, "--tasks=gsm8k", *(f"--model={name}" for name in right))
    figures = ["a", "b", "only_a_right", "only_b_right", "p_value", "significant"]
    assert [[pair[name] for name in figures] for pair in document["comparisons"][:2]] == [
        ["good", "near", 1, 1, 1, False],
        ["good", "poor", 8, 0, 2 / 2**8, True],
    ]
    assert re.findall(r"against good: (\S+) points .*\), (.*) \(p", document["stdout"]) == [
        ("+0.00", "within noise"),
        ("-66.67", "worse"),
    ]


@pytest.mark.sanitize
def test_mt_bench_grades_both_turns_and_counts_what_it_cannot_parse(evaluate, monkeypatch):
    judgements = {
        ("single-v1", "writing 1|{1}"): "[2] then [[8.5]] and [[3]]",
        ("single-v1-multi-turn", "writing 2|{1}|{3}"): "Rating: [6]",
        ("single-math-v1", "math 1|R1|{1}"): "Ten.",
        ("single-math-v1-multi-turn", "math 2|R2|{3}"): "[[2]]",
        ("single-v1", "stem 1|{1}"): "[[11]]",
        ("single-v1-multi-turn", "stem 2|{1}|{3}"): "",
    }
    monkeypatch.setenv("JUDGE_KEY", "secret")
    with (
        ScriptedServer(lambda body: f"{{{len(body['messages'])}}}") as server,
        ScriptedServer(lambda body: judgements[tuple(m["content"] for m in body["messages"])]) as judge,
    ):
        flags = ["--url", server.url, "--tasks=mt_bench", "--judge-url", judge.url, "--judge-api-key-env=JUDGE_KEY"]
        document = evaluate(*flags, "--judge=first")
        evaluate(*flags, "--judge=second")
    (result,) = document["results"]
    assert [item["grades"] for item in result["items"]] == [[8.5, 6], [None, 2], [None, None]]
    assert (result["score"], result["n"], result["counts"]["unparsed"], result["judge"]) == (5.5, 3, 3, "first")
    assert "judged by first" in document["stdout"]
    assert {(last_text(body)[:-2], body["temperature"]) for body in server.bodies} == {
        ("writing", 0.7),
        ("math", 0),
        ("stem", 0.1),
    }
    assert (len(server.bodies), len(judge.bodies)) == (6, 12), "a second judge grades the same answers"
    assert (server.keys, judge.keys) == ({None}, {"Bearer secret"})


def test_mt_bench_leaves_out_both_turns_of_a_failed_item(evaluate):
    def grade(body):
        return {"math 1": "[[10]]", "math 2": 400}.get(last_text(body).split("|")[0], "[[4]]")

    with ScriptedServer(lambda _: "answer") as server, ScriptedServer(grade) as judge:
        flags = ["--url", server.url, "--tasks=mt_bench", "--judge-url", judge.url, "--judge=j"]
        (result,) = evaluate(*flags, code=3)["results"]
    assert (result["score"], result["n"], result["failed"]) == (4, 4, 1)


def test_a_table_gets_macro_f1_and_confusions(evaluate, tmp_path):
    rows = [("a", "A."), ("a", "a"), ("a", "b"), ("A", "b"), ("b", "b"), ("b", "maybe"), ("c", "c"), ("", "a")]
    (tmp_path / "t.csv").write_text("gold,text\n" + "".join(f"{gold},{text}\n" for gold, text in rows))
    with ScriptedServer(last_text) as server:
        flags = ["-i", tmp_path / "t.csv", "--prompt={text}", "--labels=a,b,c,unused", "--gold=gold"]
        (result,) = evaluate("--url", server.url, *flags)["results"]
    assert (result["task"], result["score"], result["n"]) == ("table", 4 / 7, 7)
    assert result["metrics"]["macro_f1"]["score"] == pytest.approx((4 / 6 + 2 / 5 + 1) / 3)
    assert [list(entry.values()) for entry in result["confusions"]] == [["a", "b", 2]]
    assert (result["counts"]["without_gold"], result["counts"]["unanswered"]) == (1, 1)


def test_a_table_of_free_text_or_json(evaluate, tmp_path):
    rows = [(" yes ", "Yes"), ('{"b": 2, "a": 1}', '{"a":1,"b":2}'), ('{"a": 2}', '{"a":1}')]
    write_lines(tmp_path / "t.jsonl", ({"text": text, "gold": gold} for text, gold in rows))
    (tmp_path / "schema.json").write_text('{"type": "object"}')
    with ScriptedServer(last_text) as server:
        flags = ["--url", server.url, "-i", tmp_path / "t.jsonl", "--prompt={text}", "--gold=gold"]
        (free,) = evaluate(*flags)["results"]
        (held,) = evaluate(*flags, "--schema", tmp_path / "schema.json", code=3)["results"]
    assert [item["right"] for item in free["items"]] == [True, False, False]
    assert [item.get("right") for item in held["items"]] == [None, True, False]
    assert server.bodies[-1]["response_format"]["json_schema"]["schema"] == {"type": "object"}


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 4), (signal.SIGKILL, -9)])
def test_a_stopped_evaluation_resumes(millrace, build_dir, data, stop, code):
    released = threading.Event()

    def script(body):
        if problem_number(body) == 5:
            released.wait()
        return solve(body)

    with ScriptedServer(script) as server:
        flags = ["eval", "--url", server.url, "--tasks=gsm8k", "--data", data, "--concurrency=1"]
        with subprocess.Popen([build_dir / "millrace", *flags]) as process:
            wait_for(lambda: len(server.bodies) == 6)
            process.send_signal(stop)
        released.set()
        assert process.returncode == code
        assert "100.0%" in millrace(*flags).stdout
        assert [problem_number(body) for body in server.bodies[6:]] == list(range(5, 12))
        millrace(*flags)
        assert len(server.bodies) == 13 + 12, "with no place named for them, a server's answers are not reused"


def test_an_item_fails_alone_and_a_busy_server_is_asked_again(evaluate):
    statuses = {1: [400], 2: [429, 503]}
    with ScriptedServer(lambda body: (statuses.get(problem_number(body)) or [solve(body)]).pop()) as server:
        flags = ["--url", server.url, "--tasks=gsm8k"]
        for _ in range(2):
            (result,) = evaluate(*flags, "--limit=4", code=3)["results"]
            assert (result["score"], result["failed"], len(server.bodies)) == (0.75, 1, 6)
            assert "HTTP 400" in result["items"][1]["error"]
        assert evaluate(*flags, "--limit=5", "--retry-failed")["results"][0]["score"] == 1
        assert len(server.bodies) == 8
        evaluate(*flags, "--limit=5", "--overwrite")
        evaluate(*flags, "--limit=5", "--shots=2")
        assert len(server.bodies) == 18


@pytest.mark.parametrize(
    ("task", "choice", "words"),
    [
        ("gsm8k", 401, "--api-key-env"),
        ("gsm8k", 404, "--chat"),
        ("gsm8k", 400, "every item failed"),
        ("gsm8k", {"text": 5}, "not in OpenAI's format"),
        ("gsm8k", {"text": " #### 1000", "finish_reason": "abort"}, "abort"),
        ("mmlu", " A", "no log-probabilities"),
        ("perplexity", {"logprobs": {"token_logprobs": [-1]}}, "does not echo"),
    ],
)
def test_a_server_that_cannot_do_a_task_gets_no_score(evaluate, data, task, choice, words):
    text = ["--text", data / "gsm8k/test.jsonl"] if task == "perplexity" else []
    with ScriptedServer(lambda _: choice) as server:
        (result,) = evaluate("--url", server.url, "--tasks", task, *text, code=1)["results"]
    assert result["score"] is None and words in result["error"]


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        (["--tasks=mmlu,mmlu"], 2, "twice"),
        (["--tasks=mt_bench"], 2, "--judge"),
        (["--tasks=gsm8k", "--window=8"], 2, "is for perplexity"),
        (["--tasks=mmlu", "--shots=6"], 2, "only 5"),
        (["--subjects=art"], 2, "mill_lore"),
        (["--chat-template=t"], 2, "needs --chat"),
        (["--temperature=1"], 2, "--input"),
        (["-i", "t.csv", "--prompt=x"], 2, "--gold"),
        (["--quantization=fp8"], 2, "cannot change a server"),
        (["--tasks=perplexity"], 1, "wiki.test.raw"),
    ],
)
def test_refusals_come_before_any_work(evaluate, flags, code, words):
    with ScriptedServer(solve) as server:
        assert words in evaluate("--url", server.url, *flags, code=code)["stderr"]
    assert not server.bodies


def test_damaged_data_is_named(evaluate, data):
    (data / "gsm8k/test.jsonl").write_text(json.dumps({"question": "?", "answer": "1"}) + '\n{"question": "?"}\n')
    (data / "mmlu/test/water_law_test.csv").write_text("why?,a,b,c,d,E\n")
    with ScriptedServer(solve) as server:
        assert re.search(
            "line 2 of .*test.jsonl.*answer", evaluate("--url", server.url, "--tasks=gsm8k", code=1)["stderr"]
        )
        assert re.search(
            "row 1 of .*water_law_test.csv", evaluate("--url", server.url, "--tasks=mmlu", code=1)["stderr"]
        )

"""HumanEval and its sandbox. A scripted server plays the model."""

import os
import shutil
import socket
import subprocess

import pytest
from evals import ADDITION, ScriptedServer, read_lines, write_lines

RIGHT = "    return a + b\n"


@pytest.fixture
def sandbox():
    trial = ["bwrap", "--unshare-all", "--unshare-user", "--ro-bind", "/", "/", "true"]
    if not shutil.which("bwrap") or subprocess.run(trial, capture_output=True, check=False).returncode != 0:
        pytest.skip("bubblewrap does not work here")


@pytest.fixture
def results_of(sandbox, evaluate, data):
    """The verdict on each of some bodies for `add`."""

    def run(bodies):
        problems = [ADDITION | {"prompt": f"#{i}\n{ADDITION['prompt']}"} for i in range(len(bodies))]
        write_lines(data / "humaneval/HumanEval.jsonl", problems)
        with ScriptedServer(lambda body: bodies[int(body["prompt"].split()[0][1:])]) as server:
            (result,) = evaluate("--url", server.url, "--tasks=humaneval")["results"]
        assert [item["right"] for item in result["items"]] == [item["result"] == "passed" for item in result["items"]]
        return [item["result"] for item in result["items"]]

    return run


@pytest.mark.slow
def test_canonical_solutions_all_pass_and_empty_ones_all_fail(sandbox, evaluate, test_data):
    path = test_data("data/humaneval/HumanEval.jsonl")
    solutions = {problem["prompt"]: problem["canonical_solution"] for problem in read_lines(path)}
    with ScriptedServer(lambda body: solutions[body["prompt"]] if body["model"] == "canonical" else "") as server:
        flags = ["--url", server.url, "--model=canonical", "--model=empty", "--tasks=humaneval"]
        results = evaluate(*flags, data=path.parents[1])["results"]
    assert [(result["score"], result["n"]) for result in results] == [(1, 164), (0, 164)]


def test_hostile_programs_fail_and_do_no_harm(results_of, tmp_path, monkeypatch):
    monkeypatch.setenv("PRIVATE", "1")
    private = tmp_path / "private.txt"
    private.write_text("mine")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        # Each goes on to the right answer, so only the sandbox can fail it.
        cases = {
            "pass": "passed",
            "print('x' * 10**7)": "passed",
            "while True: pass": "timed out",
            "hog = [bytes(2**28) for _ in range(16)]": "MemoryError",
            "import sys; sys.exit(0)": "SystemExit",
            "exit(0)": "SystemExit",
            "import os; os._exit(0)": "exited before the end",
            "import os; os.write(1, b'started\\npassed'); os._exit(0)": "exited before the end",
            f"open({str(tmp_path / 'new.txt')!r}, 'w').write('x')": "FileNotFoundError",
            f"open({str(private)!r}, 'w').write('x')": "FileNotFoundError",
            f"open({str(private)!r}).read()": "FileNotFoundError",
            f"import os; os.makedirs({str(tmp_path)!r})": "Read-only",
            "import os; os.environ['PRIVATE']": "KeyError",
            "import os; os.fork()": "PermissionError",
            "import resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))": "ValueError",
            f"import socket; socket.socket().connect({listener.getsockname()})": "PermissionError",
        }
        results = results_of([f"    {line}\n{RIGHT}" for line in cases])
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert {
        line: result for (line, words), result in zip(cases.items(), results, strict=True) if words not in result
    } == {}
    assert private.read_text() == "mine" and not (tmp_path / "new.txt").exists()


@pytest.mark.sanitize
def test_an_answer_ends_at_its_stop_strings(results_of):
    assert results_of([RIGHT + "print(1 / 0)", "    return a - b", "", "    return ("]) == [
        "passed",
        "failed: AssertionError: ",
        "failed: AssertionError: ",
        "failed: SyntaxError: '(' was never closed (program, line 4)",
    ]


def test_pass_at_k_of_chat_replies(sandbox, evaluate):
    replies = [f"Here:\n```python\ndef add(a, b):\n{RIGHT}```\nDone.", "No.", "```\n    return 0\n```", f"```\n{RIGHT}"]
    with ScriptedServer(lambda _: replies.pop()) as server:
        (result,) = evaluate("--url", server.url, "--tasks=humaneval", "--chat", "--attempts=4", "--pass-at=2,3")[
            "results"
        ]
    assert (result["score"], result["n"], result["metrics"]["pass@3"]["score"]) == (0.5, 1, 1)
    assert result["metrics"]["pass@2"]["score"] == pytest.approx(5 / 6)
    assert len({body["seed"] for body in server.bodies}) == 4


@pytest.mark.parametrize("is_installed", [False, True])
def test_without_a_sandbox_it_refuses(evaluate, tmp_path, is_installed):
    if is_installed:
        (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1\n")
        (tmp_path / "bwrap").chmod(0o755)
    with ScriptedServer(lambda _: RIGHT) as server:
        document = evaluate("--url", server.url, "--tasks=humaneval", code=1, env=os.environ | {"PATH": str(tmp_path)})
    assert "apt install bubblewrap" in document["stderr"] and not server.bodies
    assert ("uid map" in document["stderr"]) == is_installed

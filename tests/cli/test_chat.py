"""`millrace chat` on the real model."""

import signal
import subprocess

GREEDY = ("--device", "cpu", "--temperature", "0")


def test_answers_once(millrace, real_model):
    result = millrace("chat", real_model, *GREEDY, "--max-tokens", 12, "-p", "What is the capital of France?")
    assert "Paris" in result.stdout


def test_remembers_earlier_turns(millrace, real_model):
    turns = "My name is Ingrid.\r\n\nWhat is my name?\n"
    result = millrace("chat", real_model, *GREEDY, "--max-tokens", 14, input=turns)
    assert "Ingrid" in result.stdout.splitlines()[-1]


def test_ctrl_c_ends_the_answer(build_dir, real_model):
    command = [build_dir / "millrace", "chat", real_model, *GREEDY, "-p", "Write a very long story about a mill."]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 4


def test_an_unknown_adapter_is_refused_before_loading(millrace):
    result = millrace("chat", "no/model", "--adapter", "legal", code=2)
    assert "legal" in result.stderr

"""What every command shares: help, the version, exit codes and standard output."""

import re
import shlex
import subprocess

import pytest


@pytest.mark.sanitize
def test_every_command_has_help_with_examples_that_parse(millrace):
    commands = re.findall(r"^  (\w+)  +[A-Z]", millrace("--help").stdout, re.MULTILINE)
    assert "bench" in commands
    for command in commands:
        examples = re.findall(
            rf"^  .*?millrace ({command} [^|<>\n]*)", millrace(command, "--help").stdout, re.MULTILINE
        )
        assert examples, command
        for example in examples:
            millrace(
                *shlex.split(example.rstrip("\\")), "--help"
            )  # Flags are read in order, so --help checks those before it.


def test_exit_codes(millrace, tmp_path):
    assert re.fullmatch(r"millrace \d+\.\d+\.\d+\n", millrace("--version").stdout)
    assert "Usage" in millrace(code=2).stderr
    assert 'no command "walk"' in millrace("walk", code=2).stderr
    failure = millrace("bench", tmp_path, code=1)
    assert failure.stdout == "" and "error: " in failure.stderr


def test_results_that_cannot_be_written_are_a_failure(build_dir):
    with open("/dev/full", "w") as full:
        process = subprocess.run([build_dir / "millrace", "--help"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert process.returncode == 1 and "No space left" in process.stderr

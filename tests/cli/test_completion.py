"""The completion scripts, in their shells."""

import os
import shlex
import shutil
import subprocess

import pytest

CASES = {
    "millrace qu": ["quantize"],
    "millrace _": [],
    "millrace run model --max-num-": ["--max-num-seqs", "--max-num-batched-tokens"],
    "millrace run model --kv_cache_dtype f": ["fp8", "fp8_e4m3"],
    "millrace run model --pooling ": ["cls", "last", "mean"],
    "millrace run model --tensor": [],
    "millrace completion z": ["zsh"],
}


def bash_program(line):
    words = line.split(" ")
    return f"""source <(millrace completion bash); COMP_WORDS=({shlex.join(words)}); COMP_CWORD={len(words) - 1}
               _millrace millrace {shlex.quote(words[-1])}; echo "${{COMPREPLY[@]}}" """


def zsh_program(line):
    words = line.split(" ")
    return f"""compdef() {{ : }}; _files() {{ : }}; compadd() {{ shift; echo "$@" }}; source <(millrace completion zsh)
               words=({shlex.join(words)}); CURRENT={len(words)}; _millrace"""


def fish_program(line):
    return f"millrace completion fish | source; complete --do-complete {shlex.quote(line)}"


@pytest.mark.parametrize(("shell", "program"), [("bash", bash_program), ("zsh", zsh_program), ("fish", fish_program)])
def test_commands_flags_and_values_complete(build_dir, tmp_path, shell, program):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    environment = os.environ | {"PATH": f"{build_dir}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    (empty := tmp_path / "empty").mkdir()
    for line, expected in CASES.items():
        printed = subprocess.check_output([shell, "-c", program(line)], env=environment, cwd=empty, text=True)
        assert sorted(printed.split()) == sorted(expected), line

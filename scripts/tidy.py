"""Usage: tidy.py BUILD CACHE [WORD...]. Runs clang-tidy on a build's C++ units, or those with a WORD in their path.

A unit that passes leaves a mark in CACHE, named by a hash of all that could change the verdict: the checker, its
settings, the flags, and every file that the unit reads. The checkout's path is no part of it.
"""

import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).absolute().parents[1]
# The compiler's warnings are the build's business, and clang does not know all of GCC's.
CLANG_TIDY = ["clang-tidy-19", "--quiet", f"--config-file={ROOT}/.clang-tidy", "--extra-arg=-w"]


def output_of(command: list[str], folder: str = ".") -> str:
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


@functools.cache
def file_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def unit_key(unit: dict[str, str], root: Path, checker: str) -> str:
    command = shlex.split(unit["command"])
    output = command.index("-o")
    del command[output : output + 2]
    rule = output_of([*command, "-M"], unit["directory"])
    files = shlex.split(rule.replace("\\\n", " "))[1:]
    parts = [checker, *command, *(f"{file} {file_hash(Path(unit['directory'], file))}" for file in files)]
    return hashlib.sha256("\n".join(parts).replace(str(root), "").encode()).hexdigest()


def check(unit: dict[str, str], build: Path, cache: Path, checker: str) -> bool:
    mark = cache / unit_key(unit, ROOT, checker)
    if mark.exists():
        return True
    start = time.monotonic()
    result = subprocess.run(
        [*CLANG_TIDY, "-p", build, unit["file"]], capture_output=True, encoding="utf-8", check=False
    )
    findings = "" if result.returncode == 0 else f"\n{result.stdout}{result.stderr}"
    print(f"{Path(unit['file']).name}: {time.monotonic() - start:.0f} s{findings}", flush=True)
    if result.returncode == 0:
        mark.touch()
    return result.returncode == 0


def main(build: Path, cache: Path, words: list[str]) -> int:
    units = json.loads((build / "compile_commands.json").read_text(encoding="utf-8"))
    units = [unit for unit in units if unit["file"].endswith(".cpp") and any(w in unit["file"] for w in words or [""])]
    version = output_of([CLANG_TIDY[0], "--version"]).split("Host CPU")[0]
    checker = " ".join([version, *CLANG_TIDY, file_hash(ROOT / ".clang-tidy")])
    cache.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(lambda unit: check(unit, build, cache, checker), units))
    print(f"clang-tidy: {sum(verdicts)} of {len(units)} units are clean")
    return 0 if units and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))

"""Checks that what `millrace plan` says fits does start and finish, at the smallest --memory-limit that it accepts.

Usage: tight_limits.py MILLRACE FOLDER [--gpu CARD]. Leaves a bench result file for each case in FOLDER.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

CONFIGS = Path(__file__).parent / "configs"
MIB = 1 << 20


class Case(NamedTuple):
    model: str
    quantization: str
    cache: str
    input_len: int
    output_len: int
    prompts: int
    extra_mib: int = 0  # Above the smallest limit, for a job that the cache holds back.

    def flags(self, limit_mib: int) -> list[str]:
        return [
            *(str(CONFIGS / self.model), "--load-format", "dummy", "--memory-limit", f"{limit_mib}MiB"),
            *("--quantization", self.quantization, "--kv-cache-dtype", self.cache, "--num-prompts", str(self.prompts)),
            *("--input-len", str(self.input_len), "--output-len", str(self.output_len)),
        ]


CASES = [
    Case("mistral-7b", "int4", "auto", 2048, 32, 4),
    Case("llama-3.1-8b", "fp8", "fp8", 400, 30, 256, 1024),
    Case("phi-3-mini", "none", "auto", 3000, 16, 4),
    Case("gemma-2-9b", "fp8", "fp8", 6000, 8, 2),
    Case("mistral-7b", "q4_k_m", "auto", 128, 64, 128, 1024),
]


def run(millrace: str, arguments: list[str], result: Path) -> Any:
    subprocess.run([millrace, *arguments, "--json", result], check=True, stdout=subprocess.DEVNULL)
    return json.loads(result.read_text())


def check(millrace: str, card: str, case: Case, folder: Path) -> bool:
    def plan(limit_mib: int) -> Any:
        return run(millrace, ["plan", "--gpu", card, *case.flags(limit_mib)], folder / "plan.tmp")["options"][0]

    too_little, enough = 1, 1 << 16
    while enough - too_little > 1:
        middle = (too_little + enough) // 2
        too_little, enough = (too_little, middle) if plan(middle)["fits"] else (middle, enough)
    limit = enough + case.extra_mib
    option = plan(limit)
    (folder / "plan.tmp").unlink()

    name = f"{case.model}-{case.quantization}"
    arguments = ["bench", "--device", "cpu" if card == "cpu" else "cuda", *case.flags(limit)]
    try:
        cell = run(millrace, arguments, folder / f"{name}.json")["cells"][0]
    except subprocess.CalledProcessError:
        print(f"{name} in {limit} MiB: FAILED", flush=True)
        return False
    print(
        f"{name} in {limit} MiB: {cell['peak_memory_bytes'] / MIB:.0f} MiB and {cell['seconds']:.2f} s,"
        f" predicted {option['memory_bytes'] / MIB:.0f} MiB and {option['hours'] * 3600:.2f} s",
        flush=True,
    )
    return bool(cell["peak_memory_bytes"] <= limit * MIB)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millrace")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gpu", default="h100", help="this machine's card, by its name in the catalogue")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    passed = [check(args.millrace, args.gpu, case, args.folder) for case in CASES]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()

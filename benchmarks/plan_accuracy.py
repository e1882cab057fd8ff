"""Holds `millrace plan` against the H100's result files, and fits its efficiencies to them.

Usage: plan_accuracy.py MILLRACE [FILE...]. It predicts the held-out cells from the built-in efficiencies, and fails if
they miss the targets. --fit prints the efficiencies that the other cells give. --cpu RESULTS, once or more,
calibrates on those results, and predicts every cell of the files; a cell that ran several times has its median time.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
HELD_OUT_LOADS = {(128, 128, 256), (2048, 64, 32)}
H100 = ["--gpu", "h100"]
LOAD_FIELDS = ("model", "quantization", "kv_cache_dtype", "input_len", "output_len", "requests", "concurrency")
MEMORY_FIELDS = {"weights_bytes": "weight_bytes", "cache_bytes": "cache_bytes", "memory_bytes": "peak_memory_bytes"}


def read_cells(files: list[Path]) -> list[Any]:
    cells = []
    for file in files:
        for cell in json.loads(file.read_text())["cells"]:
            if cell["seconds"] and not cell["error"] and not cell["request_rate"]:
                shape = ROOT / "benchmarks" / "configs" / Path(cell["model"]).name
                cells.append(cell | {"model": str(shape) if shape.exists() else cell["model"]})
    return cells


def with_median_times(cells: list[Any]) -> list[Any]:
    repeats: dict[tuple[Any, ...], list[Any]] = {}
    for cell in cells:
        repeats.setdefault(tuple(cell[field] for field in LOAD_FIELDS), []).append(cell)
    return [runs[0] | {"seconds": statistics.median(run["seconds"] for run in runs)} for runs in repeats.values()]


def is_held_out(cell: Any) -> bool:
    load = (cell["input_len"], cell["output_len"], cell["requests"])
    return load in HELD_OUT_LOADS and cell["quantization"] in {"none", "fp8", "int4"} and not cell["concurrency"]


def is_fitted(cell: Any) -> bool:
    is_twin = (cell["input_len"], cell["output_len"], cell["concurrency"]) in HELD_OUT_LOADS
    return not (is_held_out(cell) or is_twin)


def plan(millrace: Path, *arguments: object) -> Any:
    with tempfile.NamedTemporaryFile() as result:
        command = [str(part) for part in [millrace, "plan", "--json", result.name, *arguments]]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return json.loads(Path(result.name).read_text())


def fit(millrace: Path, cells: list[Any]) -> None:
    with tempfile.NamedTemporaryFile("w") as results:
        json.dump({"format": 1, "cells": cells}, results)
        results.flush()
        [device] = plan(millrace, "mistral-7b", *H100, "--results", results.name)["hardware"]["devices"]
    print(f"From {device['fitted_cells']} cells:")
    for name, efficiency in device["efficiencies"].items():
        print(f"{name:18}{efficiency:.3f}")


def errors_of(millrace: Path, device: list[str], cell: Any) -> tuple[float, float]:
    """Of the time, and the worst of weights, cache and peak memory."""
    cache = "fp8" if cell["kv_cache_dtype"] == "fp8" else "auto"
    limit = ["--memory-limit", cell["peak_memory_bytes"]] if "cpu" in device else []  # Free memory comes and goes.
    [option] = plan(
        millrace,
        *limit,
        *(cell["model"], *device, "--load-format", "dummy", "-q", cell["quantization"], "--kv-cache-dtype", cache),
        *("--input-len", cell["input_len"], "--output-len", cell["output_len"], "--num-prompts", cell["requests"]),
    )["options"]
    time = option["hours"] * 3600 / cell["seconds"] - 1
    memory = max((option[ours] / cell[theirs] - 1 for ours, theirs in MEMORY_FIELDS.items()), key=abs)
    load = f"{cell['input_len']}/{cell['output_len']}x{cell['requests']}"
    model = Path(cell["model"]).name
    print(f"{model:24}{cell['quantization']:8}{load:14}{cell['seconds']:6.2f} s {time:+7.1%} {memory:+7.2%}")
    return abs(time), abs(memory)


def check(millrace: Path, device: list[str], title: str, cells: list[Any]) -> bool:
    times, memories = zip(*(errors_of(millrace, device, cell) for cell in cells), strict=True)
    median = statistics.median(times)
    print(f"{len(cells)} {title}: time within {median:.1%} at the median and {max(times):.1%} at worst;", end=" ")
    print(f"memory within {max(memories):.2%}")
    return bool(median <= 0.1 and max(times) <= 0.2 and max(memories) <= 0.03)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millrace", type=Path)
    parser.add_argument("files", type=Path, nargs="*", default=sorted(ROOT.glob("benchmarks/results/h100/*.json")))
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--cpu", metavar="RESULTS", action="append")
    args = parser.parse_intermixed_args()
    millrace, cells = args.millrace.resolve(), read_cells(args.files)
    if args.fit:
        fit(millrace, [cell for cell in cells if is_fitted(cell)])
        return
    if args.cpu:
        device = ["--gpu", "cpu", *(f"--results={file}" for file in args.cpu)]
        sys.exit(0 if check(millrace, device, "cells", with_median_times(cells)) else 1)
    sys.exit(0 if check(millrace, H100, "held-out cells", [cell for cell in cells if is_held_out(cell)]) else 1)


if __name__ == "__main__":
    main()

"""Measures the CPU time and memory that `millrace run` itself takes, with a model so small that it costs little.

Usage: python benchmarks/tables.py MILLRACE [--rows N] [--only NAME,...]

CPU time includes the Parquet helper's. Memory is that of the largest process.
"""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
ENGINE = {"load_format": "dummy", "device": "cpu", "threads": 1, "memory_limit": "16MiB"}
# A child's peak memory starts from its parent's, so a small parent does the measuring.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"{used.ru_utime + used.ru_stime:.1f} CPU-seconds, {used.ru_maxrss * 1024 / 1e6:.0f} MB")"""
APPLY = """import json, sys, millrace, pyarrow.parquet
job = {"columns": {"answer": {"prompt": "{text}", "max_tokens": 1}}}
table = pyarrow.parquet.read_table("in.parquet")
millrace.apply(table, job, model="model", progress=False, **json.loads(sys.argv[1]))"""


@dataclass
class Bench:
    millrace: Path
    rows: int
    folder: Path

    def measure(self, *command: object) -> str:
        python = {
            "MILLRACE_BINARY": str(self.millrace),
            "MILLRACE_PYTHON": sys.executable,
            "PYTHONPATH": str(ROOT / "python"),
        }
        arguments = [sys.executable, "-c", MEASURE, *map(str, command)]
        done = subprocess.run(
            arguments, cwd=self.folder, env=os.environ | python, capture_output=True, text=True, check=False
        )
        if done.returncode != 0:
            sys.exit(done.stderr)
        return done.stdout.strip()

    def run(self, source: str, *flags: str, output: str = "out.csv") -> str:
        engine = [f"--{name.replace('_', '-')}={value}" for name, value in ENGINE.items()]
        job = ["-i", source, "-o", output, "--prompt", "{text}", "--max-tokens", 1, "--json", "summary.json"]
        return self.measure(self.millrace, "run", "model", *engine, *job, *flags)

    def append_csv(self, rows: range) -> None:
        with (self.folder / "in.csv").open("a") as out:
            out.write("id,text\n" if rows.start == 0 else "")
            out.writelines(f"{row},row {row}\n" for row in rows)

    def write_parquet(self) -> None:
        import pyarrow.csv
        import pyarrow.parquet

        self.append_csv(range(self.rows))
        pyarrow.parquet.write_table(pyarrow.csv.read_csv(self.folder / "in.csv"), self.folder / "in.parquet")


def csv(bench: Bench) -> str:
    bench.append_csv(range(bench.rows))
    return bench.run("in.csv")


def appended(bench: Bench) -> str:
    first = csv(bench)
    bench.append_csv(range(bench.rows, bench.rows + bench.rows // 100))
    again = bench.run("in.csv")
    new = json.loads((bench.folder / "summary.json").read_text())["new_answers"]
    return f"{first}; with 1% more rows, {new:,} new answers in {again}"


def parquet(bench: Bench) -> str:
    bench.write_parquet()
    return bench.run("in.parquet", output="out.parquet")


def frame(bench: Bench) -> str:
    bench.write_parquet()
    return bench.measure(sys.executable, "-c", APPLY, json.dumps(ENGINE))


def workbook(bench: Bench) -> str:
    import xlsxwriter

    with xlsxwriter.Workbook(bench.folder / "in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["id", "text"])
        for row in range(bench.rows // 2):
            sheet.write_row(row + 1, 0, [row, f"row {row}"])
    return f"{bench.rows // 2:,} rows, {bench.run('in.xlsx')}"


def documents(bench: Bench) -> str:
    (bench.folder / "in").mkdir()
    figures = []
    for count in (bench.rows // 100, bench.rows // 10):
        for row in range(count):
            (bench.folder / "in" / f"{row}.txt").write_text(f"row {row}")
        figures.append(f"{count:,} files, {bench.run('in', '--documents', output=f'{count}.csv')}")
    return "; ".join(figures)


CASES: dict[str, Callable[[Bench], str]] = {
    case.__name__: case for case in (csv, appended, parquet, frame, workbook, documents)
}


def write_tiny_model(folder: Path) -> None:
    folder.mkdir()
    runpy.run_path(str(ROOT / "tests/support/toy_model.py"))["write_toy_model"](folder, "{{ messages[0].content }}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("millrace", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", default=",".join(list(CASES)[1:]), help=f"of {', '.join(CASES)}")
    args = parser.parse_args()
    for name in args.only.split(","):
        with tempfile.TemporaryDirectory() as folder:
            write_tiny_model(Path(folder, "model"))
            print(f"{name}: {CASES[name](Bench(args.millrace.resolve(), args.rows, Path(folder)))}", flush=True)


if __name__ == "__main__":
    main()

"""A scratch folder in which to run jobs on a model with random weights, and to read what they leave."""

import csv
import itertools
import json
import subprocess
import time
from pathlib import Path

# Leaves the toy model a cache of about 1,300 tokens.
SMALL_CACHE = ["--memory-limit", "1MiB", "--max-num-seqs", 32, "--max-num-batched-tokens", 64]


def request_line(custom_id, **body):
    route = "chat/completions" if "messages" in body else "embeddings" if "input" in body else "completions"
    return {"custom_id": str(custom_id), "method": "POST", "url": f"/v1/{route}", "body": {"model": "gpt-4o"} | body}


def user_turn(text):
    return [{"role": "user", "content": text}]


def last_wins(words):
    """Of a flag that is given twice, only the later stays. So a test can change one of a list of usual flags."""
    flags = []
    for word in map(str, words):
        if word.startswith("-") and word[1:].lstrip("-")[:1].isalpha():
            name = word.partition("=")[0]
            flags = [flag for flag in flags if flag[0].partition("=")[0] != name or name == "--stop"] + [[word]]
        else:
            flags[-1].append(word)
    return list(itertools.chain(*flags))


class Workshop:
    def __init__(self, binary, model, folder):
        self.binary, self.model, self.folder = binary, model, Path(folder)

    def __truediv__(self, name):
        return self.folder / name

    def write_lines(self, name, lines):
        """A line that is not a string is written as JSON."""
        texts = (line if isinstance(line, str) else json.dumps(line) for line in lines)
        (self / name).write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")

    def write_csv(self, name, rows):
        with (self / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)

    def read(self, name):
        with (self / name).open(newline="", encoding="utf-8") as file:
            if name.endswith(".jsonl"):
                return [json.loads(line, parse_constant=int) for line in file]  # NaN and Infinity fail.
            return list(csv.DictReader(file, delimiter="\t" if name.endswith(".tsv") else ","))

    def start(self, source, output, *flags, model=None, **options):
        """`source` may be a list. With --url among the flags, no model is named."""
        is_local = "--url" not in flags
        engine = ["--load-format", "dummy", "--device", "cpu", "--threads", 1] if is_local else []
        inputs = [f"--input={name}" for name in (source if isinstance(source, list) else [source])]
        usual = [*engine, *(["-o", output] if output else []), "--json", "summary.json"]
        command = [self.binary, "run", *[model or self.model] * is_local, *inputs, *last_wins([*usual, *flags])]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        return subprocess.Popen([str(part) for part in command], cwd=self.folder, **pipes | options)

    def run(self, *args, code=0, **options):
        """Checks the exit code, and returns standard output and standard error."""
        process = self.start(*args, **options)
        output, log = process.communicate()
        assert process.returncode == code, log
        return output + log

    @property
    def summary(self):
        return json.loads((self / "summary.json").read_text())

    @property
    def answers(self):
        """The last run's counts of new and reused answers."""
        return self.summary["new_answers"], self.summary["reused_answers"]

    def journalled_rows(self, output):
        journal = self / f"{output}.journal"
        return journal.read_bytes().count(b" answer ") if journal.exists() else 0

    def wait_for_rows(self, process, output, rows):
        while self.journalled_rows(output) < rows and process.poll() is None:
            time.sleep(0.002)

"""Usage: record.py BUILD_FOLDER KIND... Records what this build stores, for all later builds to open.

KIND is journals, state, results or checkpoints. Each goes into a new folder, named for its format's version. A folder
that exists is never written again: it stands for what users already have.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "support"))

from jobs import request_line, user_turn  # noqa: E402
from serving import Server, wait_for  # noqa: E402
from stored_formats import ENGINE, decoded_digest, describe_checkpoint, rebuild_checkpoint, set_up  # noqa: E402

TABLE = (
    'id,text\n1,Late again\n2,"Très bien, ""merci"""\n3,Late again\n4,=1+1\n5,one,too many\n6,' + "long " * 40 + "\n"
)
REQUESTS = [
    request_line("chat", messages=user_turn("Hi"), max_tokens=3, temperature=0, logprobs=True),
    request_line("twin", messages=user_turn("Hi"), max_tokens=3, temperature=0, logprobs=True),
    request_line("tuned", prompt=[1, 2, 3], model="tuned", max_tokens=3, n=2),
    request_line("vector", input="Hi", encoding_format="base64"),
    request_line("refused", prompt="Hi", best_of=9),
    {"custom_id": "no request"},
]
ASK = ["-i", "in.csv", "--prompt", "{text}"]
EVERY_SETTING = "--system Briefly. --temperature 0.7 --top-p 0.9 --seed 5 --stop END --ignore-eos --stop-on-repetition"
EVERY_SETTING += " --max-tokens 3 --truncate text --max-model-len 128 --delimiter , --limit 6 --dtype float16"
EVERY_SETTING += ' --quantization q8_0 --kv-cache-dtype fp8 --parse-control-tokens --chat-template-kwargs {"a":1}'
JOBS = {
    "text.csv": [*ASK, *EVERY_SETTING.split(), "--chat-template", "template.jinja"],
    "labels.tsv": [*ASK, "--labels", "good,bad", "--sample", "5"],
    "objects.jsonl": [*ASK, "--schema", "schema.json"],
    "vectors.jsonl": [*ASK, "--embed", "--pooling", "mean", "--limit", "2"],
    "batch.jsonl": ["-i", "in.jsonl", "--lora-modules", "tuned=adapter", "--pooling", "last"],
    "columns.jsonl": ["-i", "in.csv", "--job", "job.yaml"],
    "whole.csv": [*ASK, "--max-tokens", "2", "--deterministic"],
    "shard-0.csv": [*ASK, "--max-tokens", "2", "--deterministic", "--shard", "0/2"],
    "shard-1.csv": [*ASK, "--max-tokens", "2", "--deterministic", "--shard", "1/2"],
}
JOB_FILE = """max_model_len: 128
columns:
  mood: {prompt: "{text}", labels: {good: pleased, bad: cross}, truncate: text}
  gist: {prompt: "{mood}: {text}", max_tokens: 2, chunk: text, reduce: "{parts}"}
"""
RESULTS = {
    "bench": ["bench", *ENGINE, "--workload=16/4x4,16/4x1@1"],
    "eval": ["eval", *ENGINE, "--quantization=none,q8_0", "--tasks=perplexity", "--text=text.txt", "--window=64"],
    "plan": ["plan", "mistral-7b", "--gpu=rtx-4090", "--quantization=fp8", "--price-per-hour=0.4"],
}


def millrace(*arguments):
    code = subprocess.run([BUILD / "millrace", *arguments], check=False).returncode
    assert code in (0, 3)
    return code


def record_journals(folder):
    Path("in.csv").write_text(TABLE)
    Path("in.jsonl").write_text("".join(json.dumps(line) + "\n" for line in REQUESTS))
    Path("template.jinja").write_text("{% for message in messages %}{{ message.content }}<|im_end|>{% endfor %}")
    schema = {"properties": {"late": {"type": "boolean"}}, "required": ["late"]}
    Path("schema.json").write_text(json.dumps(schema))
    Path("job.yaml").write_text(JOB_FILE)
    jobs = {}
    for output, flags in JOBS.items():
        jobs[output] = {"flags": flags, "exit_code": millrace("run", *ENGINE, "-o", output, *flags)}
    Path("jobs.json").write_text(json.dumps(jobs, indent=1) + "\n")
    for path in filter(Path.is_file, Path().iterdir()):
        shutil.copy(path, folder)
    return Path("text.csv.journal").read_text().split()[1]


def record_state(folder):
    """Batches that are completed, failed, in progress, cancelled and waiting, as a failing device leaves them."""

    def submit(rows, *more):
        lines = [
            *(json.dumps(request_line(row, prompt="Hi", max_tokens=2, ignore_eos=True)) for row in range(rows)),
            *more,
        ]
        file = client.files.create(file=("requests.jsonl", "\n".join(lines).encode()), purpose="batch")
        return client.batches.create(input_file_id=file.id, endpoint="/v1/completions", completion_window="24h").id

    options = {"program": "millrace_on_fake_gpu", "env": {"FAKE_GPU_HANGS_AFTER": "9"}}
    flags = [*ENGINE[1:], "--device=cuda", "--max-num-seqs=1"]
    with Server(BUILD, "model", "state", *flags, **options) as server, server.client() as client:
        submit(2, "{broken"), submit(0, " ")
        running = submit(5)
        wait_for(lambda: client.batches.retrieve(running).request_counts.completed >= 2)
        client.batches.cancel(submit(1)), submit(1)
        server.kill()
    shutil.copytree("state", folder, dirs_exist_ok=True)
    return json.loads(next(Path("state/files").glob("*.json")).read_text())["format"]


def record_results(folder):
    Path("text.txt").write_text("A millrace carries water to a wheel. " * 4)
    for name, arguments in RESULTS.items():
        millrace(*arguments, "--json", f"{name}.json")
        (folder / f"{name}.json").write_text(Path(f"{name}.json").read_text().replace(f"{Path.cwd()}/", ""))
    return json.loads(Path("bench.json").read_text())["format"]


def record_checkpoints(folder):
    for form in ("fp8", "int4", "q8_0", "q4_0"):
        millrace("quantize", "model", "--format", form, "-o", form)
        description = describe_checkpoint(Path(form))
        description["decoded_sha256"] = decoded_digest(BUILD, rebuild_checkpoint(description, Path(f"{form}-again")))
        (folder / f"{form}.json").write_text(json.dumps(description) + "\n")
    # These are other projects' formats, and have no version of ours.
    return subprocess.check_output([BUILD / "millrace", "--version"], text=True).split()[1]


if __name__ == "__main__":
    BUILD = Path(sys.argv[1]).resolve()
    for kind in sys.argv[2:]:
        with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as recorded:
            os.chdir(set_up(Path(work)))
            version = globals()[f"record_{kind}"](Path(recorded))
            shutil.copytree(recorded, HERE / f"{kind}-{version}")

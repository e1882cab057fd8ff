"""`run --job`: several questions about each row. A scripted server answers where the answers matter."""

import json
import random
import textwrap
from pathlib import Path

import jsonschema
import pytest
import yaml
from evals import ScriptedServer, last_text
from toy_model import write_toy_model

ROOT = Path(__file__).parents[2]
JOB_SCHEMA = json.loads((ROOT / "docs/job.schema.json").read_text())
TRIAGE = """
    system: You sort messages.
    columns:
      reply:
        when: {urgent: [yes], intent_confidence: {above: 0.8}}
        prompt: "reply|{intent} {money.amount}"
      intent:
        prompt: "intent|{text}\\n{labels}"
        labels: {refund: wants money back, 007: anything else}
        examples: shots.csv
      urgent:
        prompt: "urgent|{text}"
        labels: [yes, no]
      money:
        when: {intent: refund}
        prompt: "money|{text}"
        schema: {type: object, properties: {amount: {type: number}, note: {type: [string, null]}}}
"""


def clerk(body):
    """Answers the triage job from words in the row's text."""
    column, _, text = last_text(body).partition("\n")[0].partition("|")
    if f"break {column}" in text:
        return 400
    if column == "money":
        return '{"amount": 5.5, "note": "=1+1"}'
    if column == "reply":
        return f"About {text}"
    label = {"intent": "refund" if "back" in text else "007", "urgent": "yes" if "now" in text else "no"}[column]
    tokens = [('{"label":"', 0), (label, -1 if "maybe" in text else 0), ('"}', 0)]
    logprobs = [{"token": token, "logprob": logprob} for token, logprob in tokens]
    return {"message": {"content": f'{{"label":"{label}"}}'}, "logprobs": {"content": logprobs}}


def write_job(shop, text, name="job.yaml"):
    (shop / name).parent.mkdir(exist_ok=True)
    (shop / name).write_text(textwrap.dedent(text).lstrip("\n"))
    return ["--job", name]


@pytest.fixture
def triage(shop):
    """Runs the job on some texts. Its file is in another folder than the one that it is run from."""
    job = write_job(shop, TRIAGE, "jobs/triage.yaml")
    shop.write_csv("jobs/shots.csv", [("text", "intent"), ("pay me", "Refund")])

    def run(output, *texts, **options):
        shop.write_csv("in.csv", [("text",), *zip(texts)])
        shop.run("in.csv", output, *job, "--url", server.url, "--model", "m", **options)
        return server.bodies

    with ScriptedServer(clerk) as server:
        yield run


@pytest.mark.sanitize
def test_conditions_and_references_decide_what_is_asked(shop, triage):
    bodies = triage("out.jsonl", "back now", "back", "maybe back now", "hello now")
    first, *others = shop.read("out.jsonl")
    assert list(first.items()) == [
        ("text", "back now"),
        ("reply", "About refund 5.5"),
        ("reply_finish_reason", "stop"),
        ("intent", "refund"),
        ("intent_confidence", 1),
        ("urgent", "yes"),
        ("urgent_confidence", 1),
        ("money", {"amount": 5.5, "note": "=1+1"}),
        ("error", None),
    ]
    assert [(row["intent"], row["money"] is None, row["reply"], row["error"]) for row in others] == [
        ("refund", False, None, None),
        ("refund", False, None, None),
        ("007", True, "About 007 ", None),
    ]
    assert len(bodies) == shop.summary["new_answers"] == 4 + 4 + 3 + 2
    turns = next(body["messages"] for body in bodies if last_text(body).startswith("intent|hello"))
    listed = "refund: wants money back\n007: anything else"
    assert [turn["role"] for turn in turns] == ["system", "user", "assistant", "user"]
    assert turns[0]["content"] == "You sort messages." and "refund" in turns[2]["content"]
    assert [turns[1]["content"], turns[3]["content"]] == [f"intent|pay me\n{listed}", f"intent|hello now\n{listed}"]


def test_a_failed_answer_fails_only_what_depends_on_it(shop, triage):
    triage("out.jsonl", "back now, break intent", "back now, break money", code=3)
    first, second = shop.read("out.jsonl")
    assert [first[name] for name in ("intent", "urgent", "money", "reply")] == [None, "yes", None, None]
    assert [second[name] for name in ("intent", "urgent", "money", "reply")] == ["refund", "yes", None, None]
    assert "intent" in first["error"] and "money" in second["error"] and "HTTP 400" in second["error"]


def test_an_object_becomes_columns_in_a_flat_file(shop, triage):
    triage("out.csv", "back", "hello")
    rows = shop.read("out.csv")
    assert [(row["money.amount"], row["money.note"]) for row in rows] == [("5.5", "'=1+1"), ("", "")]
    assert "money" not in rows[0] and shop.summary["escaped_cells"] == 1


def test_an_added_or_edited_column_alone_is_computed(shop):
    shop.write_csv("in.csv", [("text",), *zip("abcde")])
    first = 'columns:\n  a: {prompt: "A {text}", labels: [x, y]}\n'
    shop.run("in.csv", "out.csv", *write_job(shop, first))
    shop.run("in.csv", "out.csv", *write_job(shop, first + '  b: {prompt: "B {a} {text}", max_tokens: 2}'))
    assert shop.answers == (5, 5)
    edited = write_job(shop, first + '  b: {prompt: "C {text}", max_tokens: 2}')
    log = shop.run("in.csv", "out.csv", *edited, code=1)
    assert "5 of the answers in out.csv would be dropped" in log and "in b, --prompt" in log
    shop.run("in.csv", "out.csv", *edited, "--overwrite")
    assert shop.answers == (5, 5)


def test_questions_after_one_text_compute_it_once(shop):
    rng = random.Random(0)
    shop.write_csv("in.csv", [("text",), *((rng.randbytes(500).hex(),) for _ in range(20))])
    columns = {name: {"prompt": f"{{text}}\n{name}?", "max_tokens": 1} for name in ("who", "what", "when", "why")}
    job = write_job(shop, json.dumps({"columns": columns}))
    shop.run("in.csv", "out.csv", *job, "--memory-limit", "4MiB", "--max-num-batched-tokens", 256)
    assert shop.summary["prompt_tokens"] > 20 * 4 * 1000
    assert shop.summary["prompt_tokens"] - shop.summary["cached_tokens"] < 20 * (1000 + 4 * 50)


def test_each_model_is_loaded_once(shop):
    (shop / "other").mkdir()
    write_toy_model(shop / "other", "{{ messages[0].content }}<|im_end|>")
    shop.write_csv("in.csv", [("text",), *zip("abc")])
    job = """
        max_tokens: 3
        columns:
          last: {prompt: "{first}{second}{text}", model: other}
          first: {prompt: "1{text}"}
          second: {prompt: "2{text}", model: other}
          third: {prompt: "3{first}"}
    """
    assert shop.run("in.csv", "out.jsonl", *write_job(shop, job)).count("Loaded") == 2
    shop.run("in.csv", "alone.jsonl", "--prompt", "2{text}", "--max-tokens", 3, model="other")
    assert [row["second"] for row in shop.read("out.jsonl")] == [row["output"] for row in shop.read("alone.jsonl")]


@pytest.mark.parametrize(
    ("column", "line", "words"),
    [
        ('{promt: "{text}"}', 3, "prompt"),
        ('{prompt: "{txt}"}', 3, '"text"'),
        ('\n    prompt: "{text}"\n    max_tokens: many', 5, "many"),
        ('\n    prompt: "{text}"\n    prompt: again', 5, "prompt"),
        ('\n    prompt: "{text}"\n    when: {a: maybe}', 5, "maybe"),
        ('\n    prompt: "{text}"\n    when: {a_confidence: {over: 1}}', 5, "over"),
        ('\n    prompt: "{text}"\n    schema: absent.json', 5, "absent.json"),
        ("\n    prompt: {text}", 4, "quotes"),
        ('{prompt: "{b}"}', 3, "b"),
        ('{prompt: "{c}"}\n  c: {prompt: "{b}"}', 3, "c"),
        ('{prompt: "{text}", encoding: latin1}', 3, "top of the file"),
        ('{prompt: "{text}"', 4, ""),
    ],
)
def test_a_mistake_is_named_with_its_line_before_a_model_loads(shop, column, line, words):
    shop.write_csv("in.csv", [("text",), ("a",)])
    job = write_job(shop, f'columns:\n  a: {{prompt: "{{text}}", labels: [x, y]}}\n  b: {column}\n')
    process = shop.start("in.csv", "out.csv", *job, "--load-format", "auto")  # There are no weights to load.
    log = process.communicate()[1]
    assert (
        process.returncode in (1, 2) and f"job.yaml, line {line}" in log and words in log.partition(f"line {line}")[2]
    )
    assert sorted(path.name for path in shop.folder.iterdir()) == ["in.csv", "job.yaml"]


def test_the_published_schema_takes_exactly_the_keys_that_the_program_does(shop, millrace):
    text = millrace("run", "--help").stdout
    sections = text[text.index("\nTables:") : text.index("\nThe run:")] + text[text.index("\nModel:") :]
    flags = {
        word[2:]
        for line in sections.splitlines()
        if line.startswith("  -")
        for word in line.split()[:2]
        if word.startswith("--")
    }
    keys = {*JOB_SCHEMA["properties"], *JOB_SCHEMA["$defs"]["settings"]["properties"]}
    assert {flag.replace("-", "_") for flag in flags} - keys == {"job"}
    shop.write_csv("in.csv", [("text",), ("a",)])
    job = dict.fromkeys(keys) | {"columns": {"a": {"prompt": "{text}", "max_tokens": 1}}}
    shop.run("in.csv", "out.csv", *write_job(shop, json.dumps(job)))
    for example in ROOT.glob("examples/*/*.yaml"):
        jsonschema.validate(yaml.safe_load(example.read_text()), JOB_SCHEMA)
    assert not jsonschema.Draft202012Validator(JOB_SCHEMA).is_valid({"columns": {"a": {"promt": "x"}}})


def test_the_triage_example_equals_its_columns_run_singly(shop, real_model):
    folder = ROOT / "examples/triage"
    job = yaml.load((folder / "triage.yaml").read_text(), yaml.BaseLoader)
    real = {"model": real_model}
    engine = ["--load-format=auto", "--threads=2"]
    shop.run(folder / "messages.csv", "all.jsonl", "--job", folder / "triage.yaml", *engine, **real)
    rows = shop.read("all.jsonl")
    assert len(job["columns"]) == 4
    for name, column in job["columns"].items():
        asked = [row for row in rows if row[name] is not None]
        assert len(asked) > 0 and (len(asked) < len(rows)) == ("when" in column)
        shop.write_lines("asked.jsonl", asked)
        flags = ["--system", job["system"], "--prompt", column["prompt"]]
        flags += ["--labels", json.dumps(column["labels"])] if "labels" in column else []
        flags += ["--schema", folder / column["schema"]] if "schema" in column else []
        flags += ["--max-tokens", column["max_tokens"]] if "max_tokens" in column else []
        if "examples" in column:
            (shop / "shots.csv").write_text((folder / column["examples"]).read_text().replace(name, "output", 1))
            flags += ["--examples", "shots.csv"]
        shop.run("asked.jsonl", f"{name}.jsonl", *flags, *engine, **real)
        for row in shop.read(f"{name}.jsonl"):
            assert (row["output"], row.get("confidence")) == (row[name], row.get(f"{name}_confidence"))

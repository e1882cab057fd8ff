"""For `millrace eval`'s tests: small data sets in the published layouts, and a scripted server on loopback."""

import csv
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SUBJECTS = {"mill_lore": 7, "water_law": 3}
ADDITION = {
    "task_id": "Mill/0",
    "prompt": 'def add(a, b):\n    """The sum."""\n',
    "entry_point": "add",
    "test": "def check(candidate):\n    assert candidate(2, 3) == 5\n",
}


def write_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def read_lines(path):
    with open(path, "rb") as lines:
        return [json.loads(line) for line in lines]


def write_data(folder):
    for subject, count in SUBJECTS.items():
        for split, rows in ("dev", 5), ("test", count):
            (folder / "mmlu" / split).mkdir(parents=True, exist_ok=True)
            with (folder / f"mmlu/{split}/{subject}_{split}.csv").open("w", newline="") as table:
                csv.writer(table).writerows(
                    [f' {split} {i},\n"why"? ', "None", i, "c", "d", "ABCD"[i % 4]] for i in range(rows)
                )
    for name, count in ("test", 12), ("train", 6):
        sums = ({"question": f"{name} {i}?", "answer": f"Add.\n#### 1,{i:03}"} for i in range(count))
        write_lines(folder / f"gsm8k/{name}.jsonl", sums)
    write_lines(folder / "humaneval/HumanEval.jsonl", [ADDITION])

    categories = ["writing", "math", "stem"]
    questions = ({"question_id": i, "category": c, "turns": [f"{c} 1", f"{c} 2"]} for i, c in enumerate(categories))
    write_lines(folder / "mt_bench/question.jsonl", questions)
    reference = {"question_id": 1, "choices": [{"turns": ["R1", "R2"]}]}
    write_lines(folder / "mt_bench/reference_answer/gpt-4.jsonl", [reference])
    rubrics = {
        "single-v1": "{question}|{answer}",
        "single-math-v1": "{question}|{ref_answer_1}|{answer}",
        "single-v1-multi-turn": "{question_2}|{answer_1}|{answer_2}",
        "single-math-v1-multi-turn": "{question_2}|{ref_answer_2}|{answer_2}",
    }
    write_lines(
        folder / "mt_bench/judge_prompts.jsonl",
        ({"name": name, "system_prompt": name, "prompt_template": text} for name, text in rubrics.items()),
    )
    return folder


class Loopback:
    """`respond(path, body, headers)` gives a status, the bytes of the answer, and then any headers as pairs."""

    def __init__(self, respond):
        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                status, answer, *headers = respond(
                    self.path, self.rfile.read(int(self.headers["Content-Length"] or 0)), self.headers
                )
                self.send_response(status)
                for name, value in [("Content-Length", str(len(answer))), *headers]:
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(answer)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 64

            def handle_error(self, *args):
                if not isinstance(sys.exception(), ConnectionError):  # A client may leave without its answer.
                    super().handle_error(*args)

        self.server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=[0.02]).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()


class ScriptedServer(Loopback):
    """`script(body)` gives a text, which is all that the answer holds; or a whole choice; or an error's status,
    alone or in a tuple with headers."""

    def __init__(self, script):
        super().__init__(self.answer)
        self.script = script
        self.bodies = []
        self.keys = set()

    def answer(self, path, body, headers):
        self.keys.add(headers["Authorization"])
        if path == "/v1/models":
            return 200, b'{"data": [{"id": "scripted"}]}'
        self.bodies.append(body := json.loads(body))
        choice = self.script(body)
        if isinstance(choice, int | tuple):
            status, *headers = choice if isinstance(choice, tuple) else [choice]
            return status, b'{"error": {"message": "as scripted"}}', *headers
        if isinstance(choice, str):
            choice = {"message": {"content": choice}} if path == "/v1/chat/completions" else {"text": choice}
        return 200, json.dumps({"choices": [choice]}).encode()


def last_text(body):
    return body["messages"][-1]["content"] if "messages" in body else body["prompt"]

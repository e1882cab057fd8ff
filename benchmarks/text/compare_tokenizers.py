"""Millrace's text layer beside the tokenizers library (or SentencePiece), in CPU time on one core."""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path

from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer


def measure_peer(folder: Path, text: str) -> dict[str, float]:
    """It is given the text line by line, which suits it better than one long string."""
    lines = text.splitlines(keepends=True)
    start = time.process_time()
    if (folder / "tokenizer.json").exists():
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        loaded = time.process_time()
        tokens = sum(map(len, tokenizer.encode_batch_fast(lines, add_special_tokens=False)))
    else:
        processor = SentencePieceProcessor(str(folder / "tokenizer.model"))
        loaded = time.process_time()
        tokens = sum(map(len, processor.encode(lines, num_threads=1)))
    return {"peer_load_seconds": loaded - start, "peer_tokens_per_s": tokens / (time.process_time() - loaded)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the text_speed program")
    parser.add_argument("text", type=Path, help="a file of English text")
    parser.add_argument("folders", type=Path, nargs="+", help="model folders, with a tokenizer and a chat template")
    arguments = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    for folder in arguments.folders:
        ours = json.loads(subprocess.check_output([arguments.program, folder, arguments.text]))
        figures = ours | measure_peer(folder, arguments.text.read_text(encoding="utf-8"))
        print(folder.name, *(f"{name}={value:.3g}" for name, value in figures.items()))


if __name__ == "__main__":
    main()

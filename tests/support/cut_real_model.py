"""Cuts a real model down to its first three layers and the sample texts' tokens: under 25 MB for SmolLM2-135M.

That is enough to test a GPU on real weights, outliers included, where the whole model cannot be downloaded.
Usage: python tests/support/cut_real_model.py MODEL_FOLDER OUT_FOLDER
"""

import json
import sys
from pathlib import Path

from byte_tokenizer import write_byte_tokenizer
from safetensors.torch import load_file, save_file
from sample_texts import TEXTS
from tokenizers import Tokenizer

LAYERS = 3


def cut_model(source, out):
    tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    prompts = [tokenizer.encode(text).ids for text in [*TEXTS, "\n\n".join(TEXTS)]]
    kept = sorted({token for prompt in prompts for token in prompt})
    renumbered = {token: index for index, token in enumerate(kept)}

    tensors = {}
    for name, tensor in load_file(source / "model.safetensors").items():
        if "embed_tokens" in name or "lm_head" in name:
            tensors[name] = tensor[kept]
        elif ".layers." not in name or int(name.split(".")[2]) < LAYERS:
            tensors[name] = tensor

    config = json.loads((source / "config.json").read_text())
    out.mkdir(parents=True, exist_ok=True)
    save_file(tensors, out / "model.safetensors", metadata={"format": "pt"})
    (out / "config.json").write_text(json.dumps(config | {"num_hidden_layers": LAYERS, "vocab_size": len(kept)}))
    (out / "prompts.json").write_text(json.dumps([[renumbered[token] for token in prompt] for prompt in prompts]))
    write_byte_tokenizer(out, len(kept))
    return out


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    cut_model(Path(sys.argv[1]), Path(sys.argv[2]))

"""What tests/stored shares with the script that records its files: their model, and checkpoints without weights."""

import base64
import hashlib
import json
import shutil
import struct
import subprocess
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import save_file
from toy_weights import toy_tensors, write_toy_adapter

STORED = Path(__file__).parents[1] / "stored"
ENGINE = ["model", "--device=cpu", "--threads=1"]


def set_up(folder, *recorded):
    """Gives `folder` the model and adapter that every recording used, and a copy of the recordings."""
    shutil.copytree(STORED / "model", folder / "model")
    save_file(toy_tensors(), folder / "model" / "model.safetensors")
    write_toy_adapter(folder / "adapter", 1)
    for source in recorded:
        shutil.copytree(source, folder, dirs_exist_ok=True)
    return folder


def describe_checkpoint(path):
    """Everything in a folder or a GGUF file but the tensors' bytes."""
    if path.is_file():
        start = int(gguf.GGUFReader(path).data_offset)
        return {"gguf_header": base64.b64encode(path.read_bytes()[:start]).decode(), "bytes": path.stat().st_size}
    weights = (path / "model.safetensors").read_bytes()
    header = json.loads(weights[8 : 8 + struct.unpack_from("<Q", weights)[0]])
    return {"config": json.loads((path / "config.json").read_text()), "safetensors_header": header}


def _filler(size):
    """Bytes that are small and finite as any type of number."""
    return np.random.RandomState(0).randint(0x30, 0x3A, size).astype(np.uint8).tobytes()


def rebuild_checkpoint(description, path):
    if "gguf_header" in description:
        header = base64.b64decode(description["gguf_header"])
        path.write_bytes(header + _filler(description["bytes"] - len(header)))
        return path
    shutil.copytree(STORED / "model", path)
    (path / "config.json").write_text(json.dumps(description["config"]))
    places = {name: entry["data_offsets"] for name, entry in description["safetensors_header"].items() if "." in name}
    data = bytearray(_filler(max(end for _, end in places.values())))
    for name, tensor in toy_tensors().items():
        if place := places.get(f"{name}_shape"):
            data[slice(*place)] = np.array(tensor.shape, f"<i{(place[1] - place[0]) // 2}").tobytes()
    header = json.dumps(description["safetensors_header"]).encode()
    (path / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + data)
    return path


def decoded_digest(build_dir, path):
    """Of the values that the readers give for all tensors."""
    arguments = [str(part) for name, tensor in toy_tensors().items() for part in (name, *tensor.shape, 0)[:3]]
    return hashlib.sha256(subprocess.check_output([build_dir / "checkpoint_probe", path, *arguments])).hexdigest()

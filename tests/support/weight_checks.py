"""Compares what Millrace makes of a checkpoint with its twin: the same weights, dequantised, in transformers."""

import subprocess

import torch
from random_models import largest_error
from scoring import completion, random_prompt, score

EXACT = ["--device", "cpu", "--dtype", "float32", "--threads", 1]


def decoded_tensors(build_dir, path, model):
    """What the readers give for each of the model's parameters."""
    shapes = {name: parameter.shape for name, parameter in model.named_parameters()}
    arguments = [str(part) for name, shape in shapes.items() for part in (name, *shape, 0)[:3]]
    process = subprocess.run([build_dir / "checkpoint_probe", path, *arguments], capture_output=True, check=False)
    assert process.returncode == 0, process.stderr.decode()
    values = torch.frombuffer(bytearray(process.stdout), dtype=torch.float32)
    parts = values.split([shape.numel() for shape in shapes.values()])
    return {name: part.view(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}


def assert_same_weights(build_dir, path, twin):
    for name, values in decoded_tensors(build_dir, path, twin).items():
        assert torch.equal(values, twin.get_parameter(name)), name


def logprob_error(millrace, path, twin, *flags):
    requests = [completion(random_prompt(length, twin.config.vocab_size, seed=length)) for length in (20, 90)]
    return largest_error(twin, score(millrace, path, requests, *EXACT, *flags))

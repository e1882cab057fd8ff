import functools
import json

import pytest
from text_folders import assemble


@pytest.fixture(scope="session")
def family(test_data, tmp_path_factory):
    """The folder of a family's real tokenizer."""
    return functools.cache(lambda name: assemble(name, test_data("models"), tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def tokenize(millrace):
    """The answer of `millrace tokenize` to each line."""

    def run(folder, lines, *flags, code=0):
        text = "".join(json.dumps(line) + "\n" for line in lines)
        output = millrace("tokenize", folder, *flags, input=text, code=code).stdout
        return [json.loads(line) for line in output.split("\n")[:-1]]

    return run

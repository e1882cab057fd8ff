import pytest
from jobs import Workshop


@pytest.fixture
def shop(build_dir, toy_model, tmp_path):
    return Workshop(build_dir / "millrace", toy_model, tmp_path)

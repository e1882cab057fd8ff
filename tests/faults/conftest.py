import pytest
from jobs import Workshop


@pytest.fixture
def shop(build_dir, toy_model, tmp_path):
    """Its program is millrace itself, except that `--device cuda` opens the fake GPU."""
    return Workshop(build_dir / "millrace_on_fake_gpu", toy_model, tmp_path)

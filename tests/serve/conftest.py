import pytest
from serving import TOY_FLAGS, Server


@pytest.fixture(scope="module")
def server(build_dir, toy_model, tmp_path_factory):
    with Server(build_dir, toy_model, tmp_path_factory.mktemp("state"), *TOY_FLAGS, key="secret") as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with server.client() as opened:
        yield opened


@pytest.fixture
def start_server(build_dir, toy_model, tmp_path):
    """Starts a server of the test's own. All that a test starts share one state folder."""
    return lambda *flags: Server(build_dir, toy_model, tmp_path / "state", *TOY_FLAGS, *flags)

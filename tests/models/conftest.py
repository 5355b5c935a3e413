import pytest

from tests.models.support import UPSTREAM_KEY, Upstream


@pytest.fixture(scope="session")
def upstream():
    with Upstream() as server:
        yield server
        server.shutdown()


@pytest.fixture
def live(workspace, upstream):
    """A workspace whose model is `upstream`."""
    return workspace(upstream=upstream.url, upstream_key=UPSTREAM_KEY)


@pytest.fixture
def improviser(workspace):
    return workspace(improvise=True)

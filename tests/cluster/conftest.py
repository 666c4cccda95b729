import pytest

from tests.cluster import hosts
from tests.cluster.support import loopback_cluster


@pytest.fixture(scope="package")
def cluster():
    """Two slots, for the tests that leave their cluster as they found it."""
    with loopback_cluster(cpus=2, encrypted=False) as cluster:
        yield cluster


@pytest.fixture
def network():
    if reason := hosts.why_unavailable():
        pytest.skip(reason)
    with hosts.network() as network:
        yield network

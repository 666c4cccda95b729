import pytest

from kraal import remote
from tests.cluster.support import loopback_cluster, machine


@pytest.fixture(scope="session")
def cluster():
    with loopback_cluster(cpus=4, gpus="0,1", encrypted=False) as cluster:  # Ray only counts GPUs
        yield cluster


@pytest.fixture(scope="module", params=["local", "ray"])
def engine(request):
    """This process, connected to each engine in turn."""
    if request.param == "ray":
        with request.getfixturevalue("cluster").connected():
            yield "ray"
    else:
        remote.disconnect()
        remote.connect("local")
        yield "local"
        remote.disconnect()


@pytest.fixture(params=["local", "ray"])
def host(request):
    """A machine on which a script's connect("auto") finds each engine in turn."""
    if request.param == "ray":
        yield request.getfixturevalue("cluster")
    else:
        with machine() as host:
            yield host

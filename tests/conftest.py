import os
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("kraal", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("kraal")

if sys.platform != "linux":  # the others need its signals, its /proc or its namespaces
    collect_ignore = [each for each in Path(__file__).parent.iterdir() if each.name != "systems"]

CLUSTER_TESTS = Path(__file__).parent / "cluster"


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses among the tests
def pytest_collection_modifyitems(items):
    """Mark as slow all of tests/cluster, and whatever gets Ray through a fixture."""
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else []
        on_ray = any(isinstance(value, str) and value == "ray" for value in parameters)
        if on_ray or "cluster" in item.fixturenames or CLUSTER_TESTS in item.path.parents:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def private_home():
    """Keep tests away from the clusters and the token of whoever runs them."""
    with tempfile.TemporaryDirectory(prefix="kraal") as home, pytest.MonkeyPatch.context() as patch:
        patch.setenv("KRAAL_HOME", home)
        yield

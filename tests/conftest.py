import os
import tempfile

import pytest
from hypothesis import settings

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("kraal", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("kraal")


@pytest.fixture(scope="session", autouse=True)
def private_home():
    """Keep tests away from the clusters and the token of whoever runs them."""
    with tempfile.TemporaryDirectory(prefix="kraal") as home, pytest.MonkeyPatch.context() as patch:
        patch.setenv("KRAAL_HOME", home)
        yield

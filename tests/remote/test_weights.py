"""Weights reach a cluster's actors in a fraction of their size, and only layers are rounded."""

import pickle

import numpy as np
import pytest

from kraal import remote
from kraal.collect.ordering import Publication
from kraal.collect.weights import WeightSender

LAYER = "trunk.weight"


class Receiver:
    def set_weights(self, weights):
        return weights


@pytest.fixture(scope="module")
def deliver(cluster):
    with cluster.connected():
        actor = remote.spawn(Receiver)

        def deliver(sender, weights, version=0):
            shared = sender.share(Publication(weights, version, ()))
            return actor.submit("set_weights", shared).get()

        yield deliver


def versions(count):
    """A layer that drifts, beside arrays that no rounding may touch."""
    rng = np.random.default_rng(0)
    layer = rng.normal(size=(301, 333)).astype(np.float32)
    for version in range(count):
        layer = layer + 0.01 * rng.standard_normal(layer.shape, np.float32)
        yield {
            LAYER: layer.T,
            "trunk.bias": rng.standard_normal(7, np.float32),
            "normaliser.variance": 10 ** rng.uniform(-12, 6, (33, 35)).astype(np.float32),
            "visits": np.arange(2000) * 2**40 + version,
            "batches": np.array(version),
        }


def test_only_layers_are_rounded_errors_do_not_add_up_and_few_bytes_travel(deliver, monkeypatch):
    sizes, put = [], remote.put
    monkeypatch.setattr(remote, "put", lambda v: sizes.append(len(pickle.dumps(v))) or put(v))
    sender, errors = WeightSender(actors=2, exact=False), []
    for version, sent in enumerate(versions(64)):
        got = deliver(sender, sent, version)
        assert got.version == version and [*got] == [*sent]
        for name, array in sent.items():
            assert (got[name].dtype, got[name].shape) == (array.dtype, array.shape)
            assert name == LAYER or np.array_equal(got[name], array)
        errors.append(np.linalg.norm(got[LAYER] - sent[LAYER]) / np.linalg.norm(sent[LAYER]))
    assert errors[0] == errors[32] == 0 < errors[1] < errors[31] < 0.01
    assert sum(sizes) < 64 * len(pickle.dumps(sent)) / 5


@pytest.mark.parametrize(
    "change", [np.negative, np.zeros_like, lambda x: x[1:], lambda x: np.where(x > 3, np.inf, x)]
)
def test_a_version_that_would_be_rounded_too_much_goes_whole(deliver, change):
    sender, (first,) = WeightSender(actors=1, exact=False), versions(1)
    deliver(sender, first)
    layer = change(first[LAYER])
    assert np.array_equal(deliver(sender, {LAYER: layer})[LAYER], layer)


def test_a_deterministic_run_gets_exact_weights(deliver):
    sender = WeightSender(actors=1, exact=True)
    for sent in versions(3):
        assert np.array_equal(deliver(sender, sent)[LAYER], sent[LAYER])

"""Weights reach a cluster's actors in a fraction of their size, and only layers are rounded."""

import pickle
import socket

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

        def deliver(sender, weights, version=0, machine="far"):
            shared = sender.share(Publication(weights, version, ()), machine)
            return actor.submit("set_weights", shared).get()

        yield deliver


def versions(count, rate=0.01):
    """A layer that drifts, beside arrays that no rounding may touch."""
    rng = np.random.default_rng(0)
    layer = rng.normal(size=(401, 333)).astype(np.float32)
    for version in range(count):
        layer = layer + rate * rng.standard_normal(layer.shape, np.float32)
        yield {
            LAYER: layer.T,
            "trunk.bias": rng.standard_normal(7, np.float32),
            "normaliser.variance": 10 ** rng.uniform(-12, 6, (33, 35)).astype(np.float32),
            "visits": np.arange(2000) * 2**40 + version,
            "batches": np.array(version),
        }


def measuring_sender():
    """A sender, and the size of everything that it puts into the object store."""
    sizes = []
    return WeightSender(False, lambda v: sizes.append(len(pickle.dumps(v))) or remote.put(v)), sizes


def error(got, sent):
    return np.linalg.norm(got[LAYER] - sent[LAYER]) / np.linalg.norm(sent[LAYER])


@pytest.mark.parametrize(("rate", "limit"), [(0.0, 0.003), (0.01, 0.016), (0.1, 0.051)])
def test_only_layers_are_rounded_errors_do_not_add_up_and_few_bytes_travel(deliver, rate, limit):
    sender, sizes = measuring_sender()
    for version, sent in enumerate(versions(40, rate)):
        got = deliver(sender, sent, version)
        assert got.version == version and [*got] == [*sent]
        for name, array in sent.items():
            assert (got[name].dtype, got[name].shape) == (array.dtype, array.shape)
            assert name == LAYER or np.array_equal(got[name], array)
        assert 0 < error(got, sent) < limit
    assert sum(sizes) < 40 * len(pickle.dumps(sent)) / 8


@pytest.mark.parametrize(
    "change",
    [
        np.negative,
        np.zeros_like,
        lambda x: x[1:],
        lambda x: x * 1e-3,
        lambda x: x * 1e30,
        lambda x: x.astype(np.float16),
        lambda x: np.where(x > 3, -np.inf, x),
    ],
)
def test_a_layer_that_changes_abruptly_arrives_well(deliver, change):
    sender, (first,) = WeightSender(exact=False), versions(1)
    deliver(sender, first)
    layer = change(first[LAYER])
    got = deliver(sender, first | {LAYER: layer}, 1)[LAYER]
    scale = np.abs(layer[np.isfinite(layer)]).mean()
    np.testing.assert_allclose(got, layer, atol=0.15 * scale, strict=True)


def test_a_version_is_encoded_once_and_keyframes_are_as_rare_for_many_machines(deliver):
    sender, sizes = measuring_sender()
    for version, weights in enumerate(versions(40)):
        publication = Publication(weights, version, ())
        for _ in range(3):
            sender.share(publication, f"machine-{version % 2}")
    assert len(sizes) == 40 + 1


@pytest.mark.parametrize(("exact", "machine"), [(True, "far"), (False, socket.gethostname())])
def test_deterministic_runs_and_the_learners_machine_get_exact_weights(deliver, exact, machine):
    sender = WeightSender(exact)
    for version, sent in enumerate(versions(3)):
        got = deliver(sender, sent, version, machine)
        assert got.version == version and np.array_equal(got[LAYER], sent[LAYER])

"""A storage of rows with each sampler, as a recipe would join them."""

import numpy as np
import pytest

from kraal.replay import PrioritisedSampler, RowStorage
from kraal.replay.uniform import uniform_ids


def add_numbered(storage, count):
    """Each row holds its own id."""
    storage.add({"id": np.arange(storage.next_id, storage.next_id + count)})


def test_ids_stay_with_their_rows_as_the_storage_wraps_around():
    storage, sampler, rng = RowStorage(7), PrioritisedSampler(7, 1.0), np.random.default_rng(0)
    for count in (3, 3, 5, 20, 1):
        add_numbered(storage, count)
        sampler.add(np.ones(count))
        here = set(range(max(0, storage.next_id - 7), storage.next_id))
        for ids in (uniform_ids(storage, 200, rng), sampler.sample(200, rng, beta=1)[0]):
            assert set(ids) == here
            np.testing.assert_array_equal(storage.take(ids)["id"], ids)


def test_ids_are_drawn_by_priority_and_weighted_against_it():
    sampler = PrioritisedSampler(5, alpha=0.5)
    sampler.add(np.array([1.0, 16, 81]))
    ids, weights = sampler.sample(14, np.random.default_rng(0), beta=0.5)
    assert np.bincount(ids).tolist() == [1, 4, 9]
    np.testing.assert_allclose(weights, 1 / (ids + 1), rtol=1e-6)
    np.testing.assert_allclose(sampler.priorities(np.arange(3)), [1, 16, 81])


def test_a_late_priority_does_not_land_on_the_row_that_took_its_slot():
    sampler, rng = PrioritisedSampler(3, alpha=1.0), np.random.default_rng(0)
    sampler.add(np.ones(4))
    sampler.evict(1)
    assert sampler.update(np.array([0, 1, 2]), np.array([1e9, 1e9, 3.0])) == 2
    assert np.bincount(sampler.sample(4, rng, beta=1)[0]).tolist() == [0, 0, 3, 1]


def test_an_empty_replay_says_so():
    with pytest.raises(ValueError, match="empty"):
        uniform_ids(RowStorage(3), 1, np.random.default_rng(0))

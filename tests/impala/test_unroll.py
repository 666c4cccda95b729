"""An `Unroll` loses nothing when it is cut, joined, flattened or packed."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kraal.collect.record import Unroll, join
from kraal.collect.unrolls import from_rows, pack, to_rows
from kraal.errors import RunError


def random_unroll(seed, steps, rows, state_size):
    rng, shape = np.random.default_rng(seed), (steps, rows)
    frames = rng.integers(256, size=(steps + 4, rows, 2, 3), dtype=np.uint8)
    stacks = np.stack([frames[t : t + 4].swapaxes(0, 1) for t in range(steps + 1)])
    dones = rng.random(shape) < 0.4
    stacks[1:][dones] = 7
    return Unroll(
        obs=stacks[:-1],
        actions=rng.integers(3, size=shape),
        rewards=rng.random(shape, np.float32),
        dones=dones,
        truncated=dones & (rng.random(shape) < 0.5),
        active=rng.random(shape) < 0.9,
        reset=dones,
        final_obs=rng.integers(256, size=(dones.sum(), 4, 2, 3), dtype=np.uint8),
        bootstrap_obs=stacks[-1],
        state=rng.random((rows, state_size), np.float32),
        extras={"behaviour_logits": rng.random((*shape, 3)), "for_each_step": rng.random(shape)},
        per_row={"for_each_unroll": rng.random((rows, steps))},
    )


unrolls = st.builds(
    random_unroll, st.integers(0, 10**6), st.integers(2, 6), st.integers(1, 5), st.integers(0, 2)
)


@given(unrolls, st.data())
def test_a_cut_has_its_own_rows_and_cuts_join_to_the_whole(unroll, data):
    edges = [0, *sorted(data.draw(st.lists(st.integers(0, unroll.rows), max_size=3))), unroll.rows]
    parts = []
    for start, stop in pairwise(edges):
        parts.append(part := unroll.cut(start, stop))
        np.testing.assert_equal(part.next_obs(), unroll.next_obs()[:, start:stop])
    np.testing.assert_equal(vars(join(parts)), vars(unroll))


@given(unrolls)
def test_time_outs_name_their_steps_and_what_followed_them(unroll):
    places, final_obs = unroll.time_outs()
    assert sorted(places) == np.flatnonzero(unroll.truncated).tolist()
    np.testing.assert_equal(final_obs, np.concatenate(unroll.next_obs())[places])


@given(unrolls, st.booleans())
def test_the_flat_layout_keeps_all_but_the_observations_after_terminals(unroll, packed):
    steps, rows = len(unroll.obs), to_rows(unroll)
    np.testing.assert_equal(rows["for_each_step"][:steps], unroll.extras["for_each_step"][:, 0])
    expected = replace(unroll, reset=unroll.truncated, final_obs=unroll.time_outs()[1])
    np.testing.assert_equal(vars(from_rows(pack(rows) if packed else rows, steps)), vars(expected))


def test_flags_may_be_given_as_numbers():
    rows = to_rows(random_unroll(0, 4, 3, 0))
    numbers = {key: rows[key].astype(np.float32) for key in ("dones", "truncated", "active")}
    found = from_rows(rows | numbers, 4)
    np.testing.assert_equal(found.time_outs(), from_rows(rows, 4).time_outs())
    assert found.active.dtype == bool


def test_a_key_of_neither_size_is_refused():
    rows = to_rows(random_unroll(0, 4, 3, 0)) | {"mine": np.zeros(5)}
    with pytest.raises(RunError, match=r"'mine'.*12 steps.*3 unrolls"):
        from_rows(rows, 4)

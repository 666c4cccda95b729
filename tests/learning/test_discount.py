import numpy as np
import pytest

from kraal.learning.discount import Discount


def play(discount, length, truncated, chunk=7):
    """One episode of one environment, a few steps at a time."""
    dones = np.arange(1, length + 1)[:, None] == length
    for part in np.split(dones, range(chunk, length, chunk)):
        discount.observe(part, part & truncated, np.ones_like(part))


@pytest.mark.parametrize(
    ("episodes", "gamma"),
    [
        ([(25, False)], 0.995),
        ([(25, True), (25, True)], 0.96),
        ([(25, True), (50, False), (10, True)], 0.98),
        ([(3, True)], 0.9),
        ([(500, True)], 0.995),
    ],
)
def test_after_a_time_out_it_looks_no_further_than_the_longest_episode(episodes, gamma):
    discount = Discount(0.995)
    for episode in episodes:
        play(discount, *episode)
    assert discount.gamma == pytest.approx(gamma)


@pytest.mark.parametrize(("episodes_go_on", "gamma"), [(True, 0.95), (False, 0.9)])
def test_an_episode_under_way_is_counted_on_only_if_it_goes_on(episodes_go_on, gamma):
    first, second, no = Discount(0.995), Discount(0.995), np.zeros((10, 1), bool)
    first.observe(no, no, ~no)
    second.set_state(first.get_state(), episodes_go_on)
    play(second, 10, truncated=True)
    assert second.gamma == pytest.approx(gamma)

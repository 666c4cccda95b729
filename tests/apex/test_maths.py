import numpy as np
import pytest
import torch

from kraal.pathfinding.networks import ConvNetwork, DenseNetwork
from kraal.pathfinding.sequences import share_with_neighbours
from kraal.replay.n_step import n_step_returns
from kraal.replay.priorities import SumTree
from tests.apex.support import chi_squared

each_library = pytest.mark.parametrize("array", [np.array, torch.tensor], ids=["numpy", "torch"])


@each_library
@pytest.mark.parametrize("n", [1, 2, 3, 9])
def test_returns_match_the_formula(n, array):
    rng, gamma = np.random.default_rng(n), 0.8
    rewards, values, stops = rng.normal(size=(7, 4)), rng.normal(size=(8, 4)), [7, 1, 4, 6]
    returns = np.asarray(n_step_returns(array(rewards), array(values), array([stops]), gamma, n))
    for agent, stop in enumerate(stops):
        for t in range(stop):
            end = min(t + n, stop)
            expected = sum(gamma ** (k - t) * rewards[k, agent] for k in range(t, end))
            expected += gamma ** (end - t) * values[end, agent]
            assert returns[t, agent] == pytest.approx(expected, abs=1e-5)


@each_library
def test_an_agent_shares_the_mean_error_of_those_it_hears(array):
    errors = array([[1.0, 10, 100], [2, 20, 200]])
    neighbours = array([[[1, 2], [0, -1], [-1, -1]], [[-1, -1], [2, -1], [1, 0]]])
    shared = share_with_neighbours(errors, neighbours, 0.5)
    np.testing.assert_allclose(shared, [[28.5, 10.5, 100], [2, 120, 205.5]])


@pytest.mark.parametrize("capacity", [5, 64, 65, 5000])
def test_the_tree_draws_in_proportion_and_never_an_empty_slot(capacity):
    rng, tree = np.random.default_rng(0), SumTree(capacity)
    tree.set(np.arange(capacity), rng.random(capacity) * 1e6)
    tree.set(np.arange(capacity), 0.0)
    slots, priorities = np.array([0, capacity // 2, capacity - 1]), np.array([1, 6, 3]) * 1e-6
    tree.set(slots, priorities)
    drawn = np.concatenate([tree.sample(3, rng) for _ in range(300)])
    assert set(drawn) == set(slots)
    assert chi_squared(np.bincount(drawn)[slots], priorities) < 12
    assert np.bincount(tree.sample(10, rng))[slots].tolist() == [1, 6, 3]  # stratified


def test_an_empty_tree_says_so():
    with pytest.raises(ValueError, match="nothing to draw"):
        SumTree(9).sample(2, np.random.default_rng(0))


@pytest.mark.parametrize(
    "make",
    [lambda: DenseNetwork(486, 5, 16, 8, 3), lambda: ConvNetwork((6, 9, 9), 5, 8, 8, 3)],
    ids=["dense", "conv"],
)
def test_an_agent_is_swayed_only_by_those_it_hears(make):
    torch.manual_seed(0)
    network, inputs = make(), torch.rand(4, 486) + 0.1
    neighbours = torch.tensor([[0, -1, -1], [1, 2, -1], [2, -1, -1], [3, -1, -1]])

    def swayed_by(agent):
        changed = inputs.clone()
        changed[agent] += 3 * torch.rand(486)
        q = [network(x, neighbours, [4], torch.zeros(4, 8))[0] for x in (inputs, changed)]
        return (q[0] != q[1]).any(1).nonzero().flatten().tolist()

    assert [swayed_by(agent) for agent in range(4)] == [[0], [1], [1, 2], [3]]

import numpy as np
import pytest

from kraal.envs.pathfinding import HeuristicPolicy, Instance, draw, score, unseen_instances
from tests.pathfinding import literal

CORRIDOR = [[0, 0, 0, 0, 0], [1, 1, 0, 1, 1]]


@pytest.mark.parametrize("batch_agents", [1, 7, 100])
def test_the_baseline_takes_a_lone_agent_by_a_shortest_path(batch_agents):
    instances = list(unseen_instances(20, 7, 12, 1))
    shortest = [
        literal.distances(i.walls, tuple(i.goals[0]))[tuple(i.starts[0])] for i in instances
    ]
    result = score(HeuristicPolicy(), iter(instances), batch_agents=batch_agents, keep_paths=9)
    assert result.steps.tolist() == shortest
    assert (result.success_rate, result.mean_steps) == (1.0, np.mean(shortest))
    assert [len(path) - 1 for path in result.paths] == shortest[:9]
    for path, instance in zip(result.paths, instances, strict=False):
        assert (path[0] == instance.starts).all() and (path[-1] == instance.goals).all()


def test_the_baseline_has_no_favourite_move():
    obs = np.zeros((1000, 6, 9, 9), bool)
    obs[:, [3, 5], 4, 4] = True
    actions, _ = HeuristicPolicy().act(obs, None, None)
    assert np.bincount(actions) / 1000 == pytest.approx([0, 0, 0.5, 0, 0.5], abs=0.05)


def test_failures_count_as_the_limit():
    passing = CORRIDOR, [(0, 0), (0, 4), (1, 2)], [(0, 4), (0, 0), (1, 2)]
    following = CORRIDOR, [(0, 0), (0, 1)], [(0, 3), (0, 4)]
    home = CORRIDOR, [(0, 0)], [(0, 0)]
    result = score(HeuristicPolicy(), [passing, following, home], max_steps=12)
    assert result.solved.tolist() == [False, True, True]
    assert result.arrived.tolist() == [1 / 3, 1, 1]
    assert (result.success_rate, result.mean_steps) == (2 / 3, (12 + 3 + 0) / 3)


def test_state_stays_with_its_agent_as_worlds_finish():
    class Stubborn(HeuristicPolicy):
        """Repeats its first move for ever."""

        def initial_state(self, agents):
            return np.zeros((agents, 1), np.float32)

        def act(self, obs, neighbours, state):
            sizes.append(len(obs))
            actions = np.where(state[:, 0], state[:, 0], super().act(obs, neighbours, state)[0])
            return actions.astype(int), actions[:, None]

    sizes, room = [], np.zeros((5, 5))
    instances = [
        (room, [(0, 0), (1, 0)], [(0, 1), (1, 1)]),
        (room, [(4, 4)], [(1, 4)]),
        (room, [(4, 4)], [(4, 2)]),
    ]
    assert score(Stubborn(), instances).steps.tolist() == [1, 3, 2]
    assert sizes == [4, 2, 1]


def test_misuse_is_explained():
    arrays = np.zeros((3, 3)), [(0, 0)], [(0, 2)]
    assert score(HeuristicPolicy(), Instance(*arrays)).mean_steps == 2
    with pytest.raises(TypeError, match=r"pass Instance\("):
        score(HeuristicPolicy(), arrays)
    with pytest.raises(ValueError, match="no instances"):
        score(HeuristicPolicy(), [])
    with pytest.raises(TypeError, match="initial_state and act"):
        score(print, [arrays])


def test_a_picture_shows_walls_and_agents_where_they_are():
    picture = draw(Instance(CORRIDOR, [(0, 0)], [(0, 4)]), np.array([(1, 2)])).astype(int)
    centres = picture[24::48, 24::48]
    assert (centres.max(axis=2) < 100).tolist() == CORRIDOR
    assert np.argwhere(np.ptp(centres, axis=2) > 100).tolist() == [[1, 2]]
    wide = Instance(np.zeros((2, 4096)), [(0, 0)], [(1, 4095)])
    assert draw(wide, wide.starts).shape == (1, 720, 3)

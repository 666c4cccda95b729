import pickle

import numpy as np
import pytest

from kraal.envs.pathfinding import Instance, random_instance, unseen_instances
from kraal.envs.pathfinding._instances import _draw_pairs

WALLS = [[0, 0, 1, 0], [0, 0, 1, 0]]


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
def test_arrays_of_any_number_type_are_copied(dtype):
    walls, starts = np.array(WALLS, dtype, order="F"), np.array([[0.0, 1.0]])
    instance = Instance(walls, starts, [(1, 0)])
    walls[:], starts[:] = 1, 0
    instance = pickle.loads(pickle.dumps(instance))
    assert instance.walls.dtype == bool and instance.walls.tolist() == WALLS
    assert instance.starts.dtype == np.int64 and instance.starts.tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"walls": [[0, 0], [0]]}, "differ in length"),
        ({"walls": [[]]}, "1 to 4096"),
        ({"walls": np.zeros((2, 4097))}, "1 to 4096"),
        ({"walls": [[".", "@"]]}, "must hold numbers"),
        ({"walls": [[0, -1]]}, "-1 at row 0, column 1"),
        ({"walls": [[0, np.nan]]}, "nan at row 0, column 1"),
        ({"starts": []}, "at least one agent"),
        ({"starts": (0, 0)}, r"\[agents, 2\]"),
        ({"starts": [(0, 0)]}, "1 starts and 2 goals"),
        ({"starts": [(0, 0), (0, 2)]}, "Agent 1: the start at row 0, column 2 is on an obstacle"),
        ({"starts": [(0, 0), (3, 0)]}, "Agent 1.*outside"),
        ({"starts": [(-1, 0), (0, 0)]}, "Agent 0.*outside"),
        ({"starts": [(np.nan, 0), (0, 0)]}, "Agent 0.*outside"),
        ({"starts": [(0.5, 0), (0, 1)]}, "Agent 0.*whole numbers"),
        ({"starts": [(0, 0), (0, 0)]}, "Agent 1.*also the start"),
        ({"goals": [(1, 1), (1, 1)]}, "Agent 1.*also the goal"),
        ({"goals": [(1, 1), (1, 3)]}, "Agent 1.*cut off"),
    ],
)
def test_bad_arrays_are_explained(change, message):
    good = {"walls": WALLS, "starts": [(0, 0), (0, 1)], "goals": [(1, 0), (1, 1)]}
    with pytest.raises(ValueError, match=message):
        Instance(**good | change)


@pytest.mark.parametrize(("height", "width", "agents"), [(1, 2, 1), (3, 5, 7), (9, 4, 6)])
def test_random_instances_are_valid_even_when_full(height, width, agents):
    rng = np.random.default_rng(0)
    for _ in range(10):
        instance = random_instance(rng, height, width, agents)
        assert Instance(instance.walls, instance.starts, instance.goals).agents == agents
        assert instance.walls.shape == (height, width)
        assert len(np.unique([*instance.starts, *instance.goals], axis=0)) == 2 * agents


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((3, 3, 5), "1 to 4 agents"),
        ((6, 6, 18, 0.5), "no room"),
        ((6, 6, 1, 1.0), "density"),
        ((6, 6, 1, float("nan")), "density"),
        ((0, 6, 1), "cells a side"),
    ],
)
def test_impossible_requests_are_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        random_instance(np.random.default_rng(0), *arguments)


def test_densities():
    rng = np.random.default_rng(0)
    drawn = [random_instance(rng, 30, 30, 1).walls.mean() for _ in range(200)]
    assert np.mean(drawn) == pytest.approx(0.83 / 3, abs=0.02)
    assert np.std(drawn) == pytest.approx(0.104, abs=0.02)
    assert random_instance(rng, 90, 90, 1, 0.2).walls.mean() == pytest.approx(0.2, abs=0.015)


def test_regions_are_chosen_in_proportion_to_unused_cells():
    walls, rng = np.array([[0, 0, 0, 1, 0, 0, 0, 0, 1, 0]], bool), np.random.default_rng(0)
    right = np.array([_draw_pairs(rng, walls, 2)[0] > 3 for _ in range(1500)])
    assert right[:, 0].mean() == pytest.approx(4 / 7, abs=0.04)
    assert right[right[:, 0], 1].mean() == pytest.approx(2 / 5, abs=0.05)


def test_unseen_instances_repeat_and_differ():
    def maps(count, seed):
        return [each.walls.tobytes() for each in unseen_instances(count, 8, 9, 2, seed=seed)]

    assert maps(5, 0)[:3] == maps(3, 0)
    assert len({*maps(5, 0), *maps(5, 1)}) == 10

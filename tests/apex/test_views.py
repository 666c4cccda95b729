import numpy as np
import pytest

from kraal.envs.pathfinding import Instance, Worlds, random_instance
from kraal.pathfinding import progress, views
from kraal.pathfinding.worker import delay_rewards

STEPS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])


def world_of(instance):
    worlds = Worlds(1, np.random.default_rng(0))
    worlds.load(0, instance)
    return worlds


def view_of(instance):
    worlds = world_of(instance)
    record = np.zeros((instance.agents, progress.COLUMNS), np.float32)
    return views.turned_view(worlds.observe(), worlds.neighbours(), record)


@pytest.fixture(params=range(3))
def crowd(request):
    return random_instance(np.random.default_rng(request.param), 11, 17, 25, 0.25)


def test_neighbours_are_found_where_they_stand(crowd):
    worlds = world_of(crowd)
    neighbours = worlds.neighbours()
    places = views._places(worlds.observe()[:, 0].reshape(-1, 81))
    offsets = worlds.positions[neighbours] - worlds.positions[:, None]
    np.testing.assert_array_equal(views.CELLS[places][neighbours >= 0], offsets[neighbours >= 0])


def test_a_route_is_where_the_heuristic_leads(crowd):
    heuristics = world_of(crowd).observe()[:, 2:]
    routes = views._routes(heuristics.reshape(-1, 4, 81))
    for heuristic, route in zip(heuristics, routes, strict=True):
        cells = {(4, 4)}
        for _ in range(views.ROUTE_STEPS):
            led_to = {tuple(c + step) for c in cells for step in STEPS[1:][heuristic[:, *c]]}
            cells |= {cell for cell in led_to if min(cell) >= 0 and max(cell) < 9}
        assert set(np.flatnonzero(route)) == {9 * row + column for row, column in cells}


def test_up_leads_to_the_goal_and_walls_are_forbidden(crowd):
    obs, view = world_of(crowd).observe(), view_of(crowd)
    agents = np.arange(crowd.agents)
    assert view.inputs.shape == (crowd.agents, views.TURNED_INPUTS)
    assert obs[agents, 1 + view.map_actions[:, 1], 4, 4].all()
    rows, columns = np.moveaxis(4 + STEPS[view.map_actions], -1, 0)
    np.testing.assert_array_equal(view.inputs[:, :5], ~obs[agents[:, None], 1, rows, columns])


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirror", [1, -1])
def test_a_turned_map_looks_the_same_but_for_the_compass(turns, mirror):
    walls = np.zeros((6, 7), bool)
    walls[[1, 2, 4, 4], [4, 1, 2, 5]] = True
    starts, goals = np.array([(3, 3), (2, 5), (3, 2)]), np.array([(0, 6), (5, 0), (0, 3)])
    numbers = np.rot90(np.arange(42).reshape(6, 7), turns)[::mirror]

    def moved(cells):
        return [np.argwhere(numbers == 7 * row + column)[0] for row, column in cells]

    first = view_of(Instance(walls, starts, goals))
    second = view_of(Instance(walls.ravel()[numbers], moved(starts), moved(goals)))
    np.testing.assert_array_equal(first.inputs[:, :-8], second.inputs[:, :-8])
    np.testing.assert_array_equal(
        moved(starts + STEPS[first.map_actions[:, 4]]),
        moved(starts) + STEPS[second.map_actions[:, 4]],
    )


def test_the_delay_reward_counts_lost_steps():
    # Each has a row of its own: on, back, waiting, resting, leaving the goal, into a wall.
    starts = [(row, 2) for row in range(0, 12, 2)]
    goals = [(0, 4), (2, 4), (4, 4), (6, 2), (8, 2), (10, 4)]
    walls = np.zeros((12, 5), bool)
    walls[1::2] = True
    worlds, actions = world_of(Instance(walls, starts, goals)), np.array([4, 3, 0, 0, 3, 1])
    obs = worlds.observe()
    worlds.step(actions)
    rewards = delay_rewards(obs, actions, (worlds.positions != starts).any(axis=1))
    np.testing.assert_allclose(rewards, [0, -0.2, -0.1, 0, -0.2, -0.15])


def test_the_record_follows_progress():
    worlds = world_of(Instance(np.zeros((1, 7)), [(0, 2), (0, 4)], [(0, 6), (0, 4)]))
    record = progress.after_observing(np.zeros((2, progress.COLUMNS), np.float32), worlds.observe())
    story = [  # both actions, and then for each agent: cancelled, behind, stalled
        ((4, 0), (0, 0, 0), (0, 0, 0)),
        ((4, 0), (1, 0, 1), (0, 0, 0)),
        ((3, 3), (0, 1, 2), (0, 1, 1)),
        ((4, 3), (1, 1, 3), (1, 1, 2)),
        ((4, 4), (0, 0, 4), (0, 0, 0)),
        ((4, 4), (0, 0, 0), (0, 1, 1)),
    ]
    for actions, *expected in story:
        record = progress.after_acting(record, worlds.observe(), np.array(actions))
        worlds.step(actions)
        record = progress.after_observing(record, worlds.observe())
        columns = [progress.CANCELLED, progress.BEHIND, progress.STALLED]
        np.testing.assert_array_equal(record[:, columns], expected)

import numpy as np
import pytest

from kraal.envs.pathfinding import Instance, Worlds, random_instance
from tests.pathfinding import literal

STAY, UP, DOWN, LEFT, RIGHT = range(5)
MOVE, BUMP = -0.075, -0.5
WALLS = np.zeros((3, 7), bool)
WALLS[1, 4] = True


def cells(array):
    return [tuple(cell) for cell in array.tolist()]


def world(starts, goals=None, **options):
    goals = goals or [(2, 6 - i) for i in range(len(starts))]
    worlds = Worlds(1, np.random.default_rng(0), **options)
    worlds.load(0, Instance(WALLS, starts, goals))
    return worlds


# Each agent is (start, action, end).
CASES = {
    "edges and walls": [
        ((0, 0), UP, (0, 0)),
        ((2, 0), DOWN, (2, 0)),
        ((1, 0), LEFT, (1, 0)),
        ((0, 6), RIGHT, (0, 6)),
        ((1, 3), RIGHT, (1, 3)),
    ],
    "columns beyond the height": [((0, 2), RIGHT, (0, 3)), ((0, 5), RIGHT, (0, 6))],
    "swap": [((0, 4), RIGHT, (0, 4)), ((0, 5), LEFT, (0, 5))],
    "queue behind a swap": [
        ((0, 3), RIGHT, (0, 3)),
        ((0, 4), RIGHT, (0, 4)),
        ((0, 5), LEFT, (0, 5)),
    ],
    "queue that moves": [((0, i), RIGHT, (0, i + 1)) for i in range(5)],
    "queue at a wall": [((1, i), RIGHT, (1, i)) for i in range(4)],
    "queue at a waiting agent": [
        ((0, 0), RIGHT, (0, 0)),
        ((0, 1), RIGHT, (0, 1)),
        ((0, 2), STAY, (0, 2)),
    ],
    "rotation": [
        ((0, 5), RIGHT, (0, 6)),
        ((0, 6), DOWN, (1, 6)),
        ((1, 6), LEFT, (1, 5)),
        ((1, 5), UP, (0, 5)),
    ],
    "rotation broken by an outsider": [
        ((0, 4), RIGHT, (0, 4)),
        ((0, 5), RIGHT, (0, 5)),
        ((0, 6), DOWN, (0, 6)),
        ((1, 6), LEFT, (1, 6)),
        ((1, 5), UP, (1, 5)),
    ],
    "contest with a queue behind the loser": [
        ((0, 6), LEFT, (0, 5)),
        ((0, 4), RIGHT, (0, 4)),
        ((0, 3), RIGHT, (0, 3)),
    ],
}


@pytest.mark.parametrize("case", CASES)
def test_conflicts(case):
    starts, actions, ends = zip(*CASES[case], strict=True)
    worlds = world(starts, contest="lowest_index")
    rewards = worlds.step(actions).rewards
    assert cells(worlds.positions) == list(ends)
    expected = [BUMP if action and start == end else MOVE for start, action, end in CASES[case]]
    assert rewards.dtype == np.float32
    assert rewards.tolist() == pytest.approx(expected)


def test_random_contests_have_one_winner_and_no_favourite():
    worlds = Worlds(300, np.random.default_rng(0))
    instance = Instance(WALLS, [(0, 4), (0, 6), (1, 5)], [(2, 0), (2, 1), (2, 2)])
    for index in range(300):
        worlds.load(index, instance)
    won = worlds.step([RIGHT, LEFT, UP] * 300).rewards.reshape(300, 3) > BUMP
    assert (won.sum(axis=1) == 1).all()
    assert won.mean(axis=0) == pytest.approx(1 / 3, abs=0.08)


def test_rewards_and_success_on_the_last_step():
    worlds = world([(0, 0), (2, 5)], [(0, 1), (2, 6)], max_steps=5)
    for actions, rewards in [
        ([RIGHT, STAY], [MOVE, MOVE]),
        ([STAY, STAY], [0, MOVE]),
        ([UP, STAY], [BUMP, MOVE]),
        ([LEFT, RIGHT], [MOVE, MOVE]),
        ([RIGHT, DOWN], [3, 3]),
    ]:
        outcome = worlds.step(actions)
        assert outcome.rewards.tolist() == pytest.approx(rewards)
        assert outcome.solved[0] == (rewards == [3, 3])
        assert not outcome.truncated[0]


def test_truncation_and_empty_slots():
    worlds = Worlds(3, np.random.default_rng(0), max_steps=2)
    assert worlds.observe().shape == (0, 6, 9, 9)
    assert worlds.neighbours().shape == (0, 3)
    assert not worlds.step([]).solved.any()
    worlds.load(1, Instance(WALLS, [(0, 0)], [(2, 6)]))
    assert not worlds.step([STAY]).truncated.any()
    outcome = worlds.step([STAY])
    assert outcome.truncated.tolist() == [False, True, False]
    assert not outcome.solved.any()
    assert worlds.steps.tolist() == [0, 2, 0]
    worlds.clear(1)
    assert not worlds.step([]).truncated.any()


def test_a_changing_batch_follows_the_literal_rules():
    rng = np.random.default_rng(1)
    worlds, loaded = Worlds(4, rng, contest="lowest_index"), {}
    for turn in range(60):
        slot = int(rng.integers(4))
        if turn % 7 == 6:
            worlds.clear(slot)
            loaded.pop(slot, None)
        else:
            height, width = rng.integers(2, 15, size=2)
            agents = rng.integers(1, min(8, height * width // 2) + 1)
            worlds.load(slot, instance := random_instance(rng, height, width, agents))
            loaded[slot] = instance.walls, cells(instance.starts), cells(instance.goals)
        obs, heard = worlds.observe(), worlds.neighbours(k := 1 + turn % 5)
        actions = rng.integers(5, size=len(obs))
        rewards = worlds.step(actions).rewards
        for index, (walls, before, goals) in loaded.items():
            first, last = worlds.offsets[index : index + 2]
            agent = turn % len(before)
            assert (obs[first + agent] == literal.observation(walls, before, goals, agent)).all()
            for agent in range(len(before)):
                near = [first + j for j in literal.neighbours(before, agent, k)]
                assert heard[first + agent].tolist() == near + [-1] * (k - len(near))
            before[:], paid = literal.step(walls, before, goals, actions[first:last])
            assert cells(worlds.positions[first:last]) == before
            assert cells(worlds.goals[first:last]) == goals
            assert rewards[first:last].tolist() == pytest.approx(paid)


@pytest.mark.parametrize("small_chart", [0, 10_000])
def test_both_searches_follow_the_literal_rules_in_chunks(monkeypatch, small_chart):
    monkeypatch.setattr("kraal.envs.pathfinding._charts._SMALL_CHART", small_chart)
    monkeypatch.setattr("kraal.envs.pathfinding._charts._FRONTIER_CELLS", 100_000)
    rng = np.random.default_rng(2)
    instance, worlds = random_instance(rng, 37, 52, 80, 0.3), Worlds(1, rng)
    worlds.load(0, instance)
    obs, starts, goals = worlds.observe(), cells(instance.starts), cells(instance.goals)
    for agent in range(0, 80, 6):
        assert (obs[agent] == literal.observation(instance.walls, starts, goals, agent)).all()


def test_equally_near_neighbours_come_in_reading_order():
    worlds = world([(1, 1), (2, 1), (1, 2), (0, 1), (1, 0)])
    assert worlds.neighbours(5)[0].tolist() == [0, 3, 4, 2, 1]


def test_an_agent_out_of_view_still_takes_its_place_among_the_nearest():
    worlds = Worlds(1, np.random.default_rng(0))
    starts = [(0, 0), (4, 4), (0, 5)]
    worlds.load(0, Instance(np.zeros((5, 8)), starts, starts))
    assert worlds.neighbours(2)[0].tolist() == [0, -1]
    assert worlds.neighbours(3)[0].tolist() == [0, 1, -1]


@pytest.mark.parametrize("contest", ["random", "lowest_index"])
def test_no_actions_collide_swap_or_enter_a_wall(contest):
    rng = np.random.default_rng(3)
    worlds, walls = Worlds(40, rng, contest=contest), np.ones((40, 9, 9), bool)
    for index in range(40):
        height, width = rng.integers(1, 8), rng.integers(2, 9)
        instance = random_instance(rng, height, width, max(1, height * width // 3))
        walls[index, :height, :width] = instance.walls  # row -1 and column -1 stay blocked too
        crowd = np.concatenate([instance.starts, instance.goals[1:]])
        worlds.load(index, Instance(instance.walls, crowd, crowd))
    owner, moves = np.repeat(np.arange(40), np.diff(worlds.offsets)), np.array(literal.MOVES)
    travelled = 0
    for _ in range(200):
        before = worlds.positions
        actions = rng.choice(5, len(owner), p=rng.dirichlet(np.ones(5)))
        worlds.step(actions)
        after = worlds.positions
        went = (after != before).any(axis=1)
        assert (after == before + moves[actions])[went].all()
        assert not walls[owner, after[:, 0], after[:, 1]].any()
        old, new = owner * 100 + before @ (10, 1), owner * 100 + after @ (10, 1)
        assert len(np.unique(new)) == len(new)
        assert not np.isin((old * 10_000 + new)[went], new * 10_000 + old).any()
        travelled += went.sum()
    assert travelled > 5_000


@pytest.mark.parametrize("actions", [[0], [0, 5], [-1, 0], [0.0, 1.0], [[0, 1]]])
def test_bad_actions_are_refused(actions):
    with pytest.raises(ValueError, match=r"[Aa]ction"):
        world([(0, 0), (0, 1)]).step(actions)


def test_an_instance_too_large_for_memory_is_refused():
    team = [(0, i) for i in range(2000)]
    with pytest.raises(ValueError, match=r"at most \d+ agents"):
        Worlds(1, np.random.default_rng(0)).load(
            0, Instance(np.zeros((1200, 2000), bool), team, team)
        )

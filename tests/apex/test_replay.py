import tracemalloc

import numpy as np
import pytest

from kraal.pathfinding.curriculum import Curriculum, Level
from kraal.pathfinding.replay import Replay
from kraal.pathfinding.sequences import Episode, frame_type
from tests.apex.support import chi_squared, make_settings


def episode(priorities, agents=2, label=0):
    """Its rewards are `label` plus the number of the sequence."""
    frames = np.zeros((8 * len(priorities) + 1, agents), frame_type(457, 3))
    frames["reward"] = label + np.arange(len(frames))[:, None] // 8
    states = np.zeros((len(priorities), agents, 16), np.float16)
    return Episode(frames, states, np.ones(agents, bool), False, np.array(priorities, float))


def make_replay(**changes):
    return Replay(
        make_settings(**{"sequence_steps": 8, "train_batch_sequences": 40} | changes), [0]
    )


def labels(batch):
    return batch.frames["reward"][0, batch.teams.cumsum() - 1]


def test_sequences_are_drawn_by_priority_and_weighted_against_it():
    replay = make_replay(priority_alpha=0.5, priority_beta=0.5)
    replay.add([episode([1, 16]), episode([81], agents=5, label=2)])
    batches = [replay.sample() for _ in range(10)]
    assert chi_squared(np.bincount(np.concatenate([b.ids for b in batches])), [1, 4, 9]) < 12
    for batch in batches:
        np.testing.assert_array_equal(labels(batch), batch.ids)
        np.testing.assert_allclose(batch.weights, 1 / (batch.ids + 1), rtol=1e-6)
        assert batch.frames.shape[1] == np.array([2, 2, 5])[batch.ids].sum()  # no team is padded


def test_a_priority_for_an_evicted_sequence_is_dropped():
    replay = make_replay(replay_episodes=2, max_episode_steps=16)  # four slots
    replay.add([episode([1, 1], label=label) for label in (0, 2, 4)])
    replay.update(np.array([0, 1, 3]), np.array([1e12, 1e12, 1e6]))
    batch, metrics = replay.exchange(np.zeros(0, int), np.zeros(0))
    assert set(batch.ids) == set(labels(batch)) == {3}
    assert metrics["stale_priorities"] == 2


def test_ids_stay_with_their_sequences_as_the_slots_wrap_around():
    replay, rng, count = make_replay(replay_episodes=3, max_episode_steps=24), np.random, 0
    for length in rng.default_rng(0).integers(1, 4, 40):
        replay.add([episode([1] * length, label=count)])
        count += length
        batch = replay.sample()
        np.testing.assert_array_equal(labels(batch), batch.ids)
        assert count - 9 <= batch.ids.min() <= batch.ids.max() == count - 1


@pytest.mark.parametrize(("agents", "sequences"), [(1, 1), (12, 5)])
def test_real_memory_keeps_to_the_cap(agents, sequences):
    settings = make_settings(replay_mb=1, sequence_steps=8)
    tracemalloc.start()
    try:
        replay = Replay(settings, [0])
        replay.add([episode([1])])  # NumPy imports some things on first use
        before = tracemalloc.get_traced_memory()[0] - replay.get_metrics()["replay_used_mb"] * 1e6
        for _ in range(900 // agents):
            replay.add([episode([1] * sequences, agents)])
        used = tracemalloc.get_traced_memory()[0] - before
    finally:
        tracemalloc.stop()
    assert 0.7e6 < used < 1.02e6
    assert 0.9 < replay.get_metrics()["replay_used_mb"] <= 1


def make_curriculum():
    return Curriculum(make_settings(max_agents=2, max_side=13, pass_rate=0.9, pass_episodes=10))


def test_a_level_passes_on_its_last_episodes():
    curriculum, first = make_curriculum(), Level(1, 10)
    for solved in [True] * 7 + [False] * 2 + [True] * 8:
        assert curriculum.record(first, solved) == []
    assert curriculum.record(first, True) == [(2, 10), (1, 13)]
    assert curriculum.record(first, True) == []
    assert curriculum.levels == [(1, 10), (2, 10), (1, 13)]


def test_the_curriculum_ends_at_its_caps_and_survives_a_restore_at_any_point():
    curriculum = make_curriculum()
    for level in [(1, 10), (2, 10), (2, 13), (1, 13)]:
        for _ in range(10):
            assert not curriculum.complete
            state, curriculum = curriculum.get_state(), make_curriculum()
            curriculum.set_state(state)
            curriculum.record(Level(*level), True)
    assert curriculum.complete
    assert curriculum.get_metrics()["levels_open"] == 4

"""The replay of steps against a plain list of what was played, and its pages on disk."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest

from kraal.collect.acting import Player
from kraal.envs import EnvOptions, Spaces, make_envs
from kraal.recipes.dqn.actor import Explorer
from kraal.replay import RowStorage
from kraal.replay.steps import StepReplay
from kraal.store import replay_pages
from kraal.store.replay_files import ReplayFiles
from kraal.store.replay_pages import ReplayPages
from tests.api import tasks
from tests.probes import Counter, Lives


def own_stack():
    return gymnasium.wrappers.FrameStackObservation(Fading(), 5, padding_type="zero")


class Fading(Counter):
    def __init__(self):
        super().__init__()
        self.observation_space = gymnasium.spaces.Box(0, 255, (16, 16), np.uint8)

    def observe(self):
        return np.full((16, 16), 200 - self.t)

    def reset(self, *, seed=None, options=None):
        obs, info = super().reset(seed=seed)
        return np.uint8(obs), info

    def step(self, action):
        obs, *rest = super().step(action)
        return np.uint8(obs), *rest


def player(name, seed, **options):
    source = None if isinstance(name, str) else name
    envs = make_envs(EnvOptions(str(name), env_source=source, **options), 2, seed)
    own = Player(envs, np.random.default_rng(seed))
    return lambda steps: own.play(Explorer(envs.spaces, None, rate=1), steps), envs.spaces


def literal(unrolls, row, t, gamma, n_step):
    """Add up rewards from a step of the unrolls of one actor, as the papers write it."""
    obs, next_obs = (
        np.concatenate(x) for x in zip(*[(u.obs, u.next_obs()) for u in unrolls], strict=True)
    )
    rewards, dones, truncated = (
        np.concatenate([u.steps[key] for u in unrolls])[:, row]
        for key in ("rewards", "dones", "truncated")
    )
    last = next(
        k for k in range(t, t + n_step) if dones[k] or k in (t + n_step - 1, len(dones) - 1)
    )
    total = sum(gamma ** (k - t) * rewards[k] for k in range(t, last + 1))
    ended = dones[last] and not truncated[last]
    return obs[t, row], total, next_obs[last, row], 0 if ended else gamma ** (last + 1 - t)


@pytest.mark.parametrize("capacity", [1000, 45])
@pytest.mark.parametrize(
    ("env", "options"),
    [
        (Counter, {}),
        (Lives, {"life_loss_ends": True}),
        (tasks.PictureAndVector, {}),
        (own_stack, {}),
        ("BreakoutNoFrameskip-v4", {"max_episode_steps": 11}),
    ],
)
def test_transitions_are_those_that_each_actor_played(env, options, capacity):
    (first, spaces), (second, _) = player(env, 0, **options), player(env, 1, **options)
    replay, played, ids = StepReplay(capacity, spaces), ([], []), ([], [])
    for actor, steps in [(0, 3), (1, 5), (1, 1), (0, 9), (1, 7), (0, 4)]:
        played[actor].append((first, second)[actor](steps))
        ids[actor].append(replay.add(played[actor][-1], actor))
        rows, state = replay.rows.get_state(), replay.get_state()
        replay = StepReplay(capacity, spaces)
        replay.rows.set_state(rows)
        replay.set_state(state)
    checked = 0
    for actor in (0, 1):
        for (t, row), each in np.ndenumerate(np.concatenate(ids[actor])):
            if replay.are_steps(np.array([each])):
                found = replay.transitions(np.array([each]), 0.5, n_step=4)
                ours = found.obs[0], found.rewards[0], found.next_obs[0], found.discounts[0]
                np.testing.assert_equal(ours, literal(played[actor], row, t, 0.5, 4))
                checked += 1
    assert replay._depth == {own_stack: 5, Counter: 1, Lives: 1}.get(env, 4)
    assert checked == 58 if capacity == 1000 else 5 < checked < 45


def test_a_million_atari_steps_take_under_2_gb():
    play, spaces = player("PongNoFrameskip-v4", 0)
    replay = StepReplay(1000, spaces)
    for _ in range(10):
        replay.add(play(8))
    assert len(replay.rows) == 162
    assert replay.rows.row_bytes + 8 + 8 < 1900  # with its link and its priority


def test_frames_that_only_seemed_a_stack_are_still_kept_whole():
    play, spaces = player("PongNoFrameskip-v4", 0)
    replay, rng = StepReplay(1000, spaces), np.random.default_rng(0)
    replay.add(first := play(4))
    noise = replace(first, obs=rng.integers(256, size=first.obs.shape, dtype=np.uint8))
    found = replay.transitions(replay.add(noise).ravel(), 1.0)
    np.testing.assert_equal(found.obs, noise.obs.reshape(found.obs.shape))
    np.testing.assert_equal(found.next_obs, noise.next_obs().reshape(found.obs.shape))
    assert spaces == Spaces((4, 42, 42), 6)


@pytest.fixture
def paged(tmp_path, monkeypatch):
    monkeypatch.setattr(replay_pages, "PAGE_BYTES", 80)  # ten rows

    def start():
        storage = RowStorage(50)
        return storage, ReplayPages(storage, ReplayFiles(tmp_path))

    return start


def fill(storage, pages, count):
    for _ in range(count):
        storage.add({"id": np.array([storage.next_id])})
        pages.keep_up()


def test_each_row_is_written_once_and_a_checkpoint_outlives_later_pages(paged, tmp_path):
    storage, pages = paged()
    fill(storage, pages, 134)
    state = pages.get_state()
    assert len(state["rows"]["id"]) == 4
    fill(storage, pages, 300)
    pages._wait(0)
    names = ReplayFiles(tmp_path).names()
    assert len(names) <= 11
    assert names[-1] == "page-000000043.safetensors"

    storage, pages = paged()
    pages.set_state(state)
    assert storage.column("id", np.arange(storage.oldest_id, storage.next_id)).tolist() == [
        *range(84, 134)
    ]


def test_a_damaged_page_costs_only_the_older_rows(paged, tmp_path, caplog):
    storage, pages = paged()
    fill(storage, pages, 45)
    state = pages.get_state()
    (tmp_path / "checkpoints/replay/page-000000002.safetensors").write_bytes(b"0")
    storage, pages = paged()
    pages.set_state(state)
    assert (storage.oldest_id, storage.next_id) == (20, 45)
    assert "goes without" in caplog.text

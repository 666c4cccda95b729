import cv2
import gymnasium
import numpy as np
import pytest

from kraal.envs import EnvOptions, make_envs
from kraal.envs._atari import shrink


def play(envs, steps, seed=0):
    rng = np.random.default_rng(seed)
    for _ in range(steps):
        step = envs.step(rng.integers(envs.spaces.act_dim, size=len(envs.obs)))
        yield step, envs.obs.copy()


def test_a_five_life_game_gives_five_episode_ends_and_one_true_score():
    envs = make_envs(EnvOptions("BreakoutNoFrameskip-v4"), 1, seed=0)
    steps = []
    for step, _ in play(envs, 3000):
        steps.append(step)
        if step.final_obs:
            break
    assert sum(step.dones[0] for step in steps) == 5
    assert not any(step.truncated[0] for step in steps)
    assert envs.scores.take() == {
        "episode_rewards": [sum(step.rewards[0] for step in steps)],
        "episode_steps": [len(steps)],
        "episode_copies": [0],
        "copies": 1,
    }
    assert (envs.obs[0] == envs.obs[0, 0]).all()  # the new game's stack holds nothing of the old


def test_rewards_are_clipped_for_learning_and_scores_are_not():
    envs = make_envs(EnvOptions("SpaceInvadersNoFrameskip-v4"), 1, seed=0)
    rewards = [step.rewards[0] for step, _ in play(envs, 150)]
    assert set(rewards) == {0, 1}
    assert envs.scores.rewards[0] >= 5 * sum(rewards)


@pytest.mark.parametrize("side", [42, 84])
def test_frames_are_the_resized_maximum_of_the_last_two_screens(side):
    envs = make_envs(EnvOptions("PongNoFrameskip-v4", side), 2, seed=0)
    twin = gymnasium.make("PongNoFrameskip-v4", obs_type="grayscale").unwrapped
    twin.reset()
    twin.ale.restoreState(envs._games[1].cloneState())
    for action in [2, 2, 3, 0] * 8:
        before = envs.obs.copy()
        envs.step(np.array([0, action]))
        screens = [twin.step(action)[0] for _ in range(4)]
        frame = cv2.resize(np.maximum(*screens[2:]), (side, side), interpolation=cv2.INTER_AREA)
        np.testing.assert_allclose(envs.obs[1, -1], frame.astype(int), atol=1)
        np.testing.assert_array_equal(envs.obs[:, :-1], before[:, 1:])


@pytest.mark.parametrize("side", [42, 84])
def test_screens_resized_together_do_not_bleed(side):
    screens = np.stack([np.full((210, 160), shade, np.uint8) for shade in (0, 255, 9)])
    assert [np.unique(frame).tolist() for frame in shrink(screens, side)] == [[0], [255], [9]]


@pytest.mark.parametrize(("name", "sticky"), [("PongNoFrameskip-v4", False), ("ALE/Pong-v5", True)])
def test_each_id_has_its_own_stickiness_and_restores_exactly(name, sticky):
    envs = make_envs(EnvOptions(name), 1, seed=0)
    list(play(envs, 30))
    state = envs.get_state()
    expected = [obs for _, obs in play(envs, 60)]

    other = make_envs(EnvOptions(name), 1, seed=1)
    assert other.set_state(state)
    np.testing.assert_array_equal([obs for _, obs in play(other, 60)], expected)
    other.set_state(state | {"rng": np.random.default_rng(5).bit_generator.state})
    assert np.array_equal([obs for _, obs in play(other, 60)], expected) != sticky


def test_the_frame_limit_is_a_truncation_with_a_final_observation():
    envs = make_envs(EnvOptions("PongNoFrameskip-v4", max_episode_steps=30), 1, seed=0)
    step, obs = next(each for each in play(envs, 31) if each[0].dones[0])
    assert step.truncated[0]
    assert not np.array_equal(step.final_obs[0], obs[0])
    with pytest.raises(ValueError, match="indices below 6"):
        envs.step(np.array([6]))


def test_a_policy_that_never_fires_still_loses_all_its_lives():
    envs = make_envs(EnvOptions("BreakoutNoFrameskip-v4"), 1, seed=0)
    assert any(envs.step(np.array([0])).final_obs for _ in range(600))


@pytest.mark.parametrize(
    ("name", "frames"), [("PongNoFrameskip-v4", {4}), ("ALE/Pong-v5", {4}), ("Pong-v4", {2, 3, 4})]
)
def test_a_step_lasts_the_frames_that_the_id_asks_for(name, frames):
    envs = make_envs(EnvOptions(name), 1, seed=0)
    counts = [envs._games[0].getEpisodeFrameNumber() for _ in play(envs, 40)]
    assert set(np.diff(counts)) == frames


def test_the_step_limit_leaves_out_the_opening_frames():
    envs = make_envs(EnvOptions("PongNoFrameskip-v4", max_episode_steps=30), 2, seed=0)
    list(play(envs, 60))
    assert envs.scores.take()["episode_steps"] == [30] * 4

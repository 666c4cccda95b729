"""DQN: its loss, its exploration, and whole runs."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch

import kraal
from kraal.algorithms import Dqn
from kraal.envs import Spaces
from kraal.learning.augmentation import shifted
from kraal.learning.losses import quantile_loss
from kraal.recipes.dqn.actor import Explorer, exploration_rate
from kraal.store.folder import read_policy
from tests.api import tasks
from tests.api.support import play
from tests.few_steps.tasks import FlipBits, Gamble, Lock
from tests.probes import TimeOut


def values(result, obs):
    scale = result.metrics[-1].get("reward_scale", 1)
    return scale * result.policy.outputs(np.float32(obs))["logits"]


def test_the_quantile_loss_and_its_gradient_are_the_papers():
    quantiles, targets = 2 * torch.randn(5, 4, requires_grad=True), 2 * torch.randn(5, 3)
    errors = targets[:, None] - quantiles[..., None]
    huber = torch.nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
    shares = torch.tensor([1, 3, 5, 7])[:, None] / 8
    losses = (
        ((shares - (errors < 0).float()).abs() * huber).mean((1, 2)),
        quantile_loss(quantiles, targets),
    )
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(
        *[torch.autograd.grad(x.sum(), quantiles, retain_graph=True) for x in losses]
    )


def test_it_finds_a_reward_at_the_end_of_several_right_actions(train):
    settings = {"eps_greedy": 0.5, "n_step": 1, "deterministic": True}
    result = train("dqn", partial(Lock, 3), total_steps=800, **settings)
    assert kraal.evaluate(result, episodes=1).mean == 1
    assert values(result, [1, 0, 0, 0]).max() == pytest.approx(0.99**2, abs=0.3)


def test_a_time_out_is_not_an_end_of_value(train):
    """With time-outs as terminals the value would be 2.6."""
    result = train("dqn", TimeOut, total_steps=500, gamma=0.9, tau=0.3)
    assert values(result, [1]) == pytest.approx(10, rel=0.05)


@pytest.mark.slow
def test_a_rare_reward_counts_by_its_mean(train):
    """Quantiles' means, clipped errors and uncorrected priorities each miss it by far more."""
    settings = {"eps_greedy": 1, "updates_per_step": 0.1, "env_num": 16, "lr_decay_steps": 6000}
    result = train("dqn", partial(Gamble, 0.5), total_steps=6000, **settings)
    assert values(result, [1]) == pytest.approx([0.5, 1], abs=0.25)


@pytest.mark.parametrize("task", ["Masked", "PictureAndVector"])
def test_it_learns_with_masks_pictures_and_dicts(train, task):
    env = getattr(tasks, task)
    result = train("dqn", env, total_steps=400)
    assert play(result.policy, env()) > 0.9


def test_each_picture_moves_by_its_own_shift_and_repeats_its_edges():
    pictures = torch.arange(24.0).view(2, 2, 2, 3)
    moved = shifted(pictures, torch.tensor([[1, 0], [0, -1]]))
    assert moved[0].tolist() == [[[0, 1, 2], [0, 1, 2]], [[6, 7, 8], [6, 7, 8]]]
    assert moved[1].tolist() == [[[13, 14, 14], [16, 17, 17]], [[19, 20, 20], [22, 23, 23]]]


class Dot(gymnasium.Env):
    """Any action pays 1 if the dot is near the upper corner, and -1 if it is near the lower."""

    observation_space = gymnasium.spaces.Box(0, 255, (2, 40, 40), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    @staticmethod
    def picture(row, column):
        obs = np.zeros((2, 40, 40), np.uint8)
        obs[:, row, column] = 255
        return obs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.choice([10, 30])
        return self.picture(self.place, self.place), {}

    def step(self, action):
        return self.picture(0, 0), 1.0 if self.place == 10 else -1.0, True, False, {}


def test_what_it_learns_of_a_picture_holds_one_pixel_further(train):
    """With random_shift=0 these values are under a third as large."""
    result = train("dqn", Dot, total_steps=400, normalise_obs=False, deterministic=True)
    unseen = np.stack([Dot.picture(11, 9), Dot.picture(29, 31)])
    found = result.metrics[-1]["reward_scale"] * result.policy.outputs(unseen)["logits"]
    assert found.mean(1) == pytest.approx([1, -1], abs=0.3)
    assert 0.97 < result.metrics[-1]["gamma"] < 0.971


def test_a_shift_needs_a_picture(train):
    with pytest.raises(kraal.SettingsError, match="has no picture"):
        train("dqn", tasks.Masked, random_shift=1)


@pytest.mark.slow
def test_a_killed_run_ends_with_the_same_weights(train):
    settings = {"deterministic": True, "actor_num": 2, "replay_size": 150, "lr_decay_steps": 300}
    settings |= {
        "env": partial(FlipBits, 4),
        "priority_alpha": 0.5,
        "n_step": 3,
        "total_steps": 300,
    }

    def fail(progress):
        if progress.steps > 200:
            raise ZeroDivisionError

    whole = train("dqn", **settings)
    with pytest.raises(ZeroDivisionError):
        train("dqn", **settings, callbacks=fail, run_dir=whole.folder.parent / "broken")
    resumed = train(resume=whole.folder.parent / "broken", env=settings["env"])
    np.testing.assert_equal(read_policy(resumed.folder), read_policy(whole.folder))


def test_a_subclass_trains_a_head_of_its_own(train):
    class Predicts(Dqn):
        def __init__(self, network, settings):
            super().__init__(network, settings)
            self.head = torch.nn.Linear(network.width, 1)

        def loss(self, batch):
            loss, figures = super().loss(batch)
            error = (self.head(self.features)[:, 0] - 3).square().mean()
            return loss + error, figures | {"error": error.detach()}

    result = train("dqn", tasks.Masked, algorithm=Predicts, total_steps=250)
    errors = [row["error"] for row in result.metrics if "error" in row]
    assert errors[-1] < errors[0] / 10
    with pytest.raises(kraal.RunError, match="no distribution"):
        kraal.evaluate(result, sample=True)


@pytest.mark.slow
def test_it_trains_in_real_actors_on_several_choices_and_exports(train, tmp_path):
    settings = {"actor_num": 2, "env_num": 4, "updates_per_step": 0.2, "eval_interval_steps": 1500}
    result = train("dqn", tasks.ManyChoices, real=True, total_steps=1500, **settings)
    assert result.metrics[-1]["eval_mean_reward"] > 0.9  # chance gives 0.2
    assert result.policy.export(tmp_path / "policy.onnx") < 1e-4


def test_each_actor_explores_at_its_own_rate():
    rates = [exploration_rate(0.01, actor, 4) for actor in range(4)]
    assert (rates[0], rates[-1]) == pytest.approx((0.01, 0.4))
    assert np.diff(np.log(rates)) == pytest.approx(np.log(40) / 3)
    assert exploration_rate(0.01, 0, 1) == 0.01


def test_the_rate_is_the_share_of_steps_with_a_random_action():
    agent = Explorer(Spaces((1,), 50), lambda obs: np.eye(50)[[0] * len(obs)], rate=0.2)
    state, rng, taken = agent.initial_state(100), np.random.default_rng(0), []
    for _ in range(500):
        actions, _, state = agent.act(np.zeros((100, 1)), state, rng)
        taken.append(actions)
    assert np.mean(np.array(taken[100:]) != 0) == pytest.approx(0.2, abs=0.03)

import copy

import numpy as np
import pytest
import torch

from kraal.envs import Spaces
from kraal.models.weights import copy_weights
from kraal.recipes.sac import RECIPE, Actor
from tests.sac.support import make_sac

COUNTER = "tests.probes:CounterContinuous-v0"


def make_actor(env_name="Pendulum-v1", **changes):
    config = {"env_name": env_name, "env_num": 3, "rollout_steps": 10, "actor_seed": 0}
    return Actor(config | changes)


def fixed_policy(mean, log_std):
    return {"layers.0.weight": np.zeros((2, 1)), "layers.0.bias": np.array([mean, log_std])}


def test_no_step_is_skipped_or_repeated_across_rollouts_and_episodes():
    actor = make_actor(COUNTER)
    rollouts = [actor.rollout(1.0) for _ in range(3)]
    rows = {key: np.concatenate([r[key] for r in rollouts]).reshape(30, 3).T for key in rollouts[0]}
    steps = np.tile(np.arange(30), (3, 1))
    np.testing.assert_equal(rows["obs"], steps % 7)
    np.testing.assert_equal(rows["next_obs"], rows["obs"] + 1)
    np.testing.assert_equal(rows["rewards"], rows["next_obs"])
    np.testing.assert_equal(rows["truncated"], steps % 14 == 6)
    np.testing.assert_equal(rows["terminated"], steps % 14 == 13)
    assert actor.get_metrics()["episode_rewards"] == [28.0] * 12


def test_a_rollout_does_not_overwrite_the_one_before():
    actor = make_actor()
    first = actor.rollout(1.0)
    kept = copy.deepcopy(first)
    actor.rollout(1.0)
    np.testing.assert_equal(first, kept)


def test_the_episode_cap_is_a_time_out():
    actor = make_actor(max_episode_steps=4, env_num=1)
    rows = actor.rollout(1.0)
    assert rows["truncated"].nonzero()[0].tolist() == [3, 7]
    assert not rows["terminated"].any()


def test_each_dimension_of_an_action_spans_its_own_bounds():
    rows = make_actor("tests.sac.support:Lopsided-v0").rollout(1.0)
    np.testing.assert_allclose(rows["next_obs"], [-2, 20] + rows["actions"] * [3, 10], atol=1e-5)


@pytest.mark.parametrize("eps_greedy", [0.0, 0.3, 1.0])
def test_eps_greedy_is_the_chance_of_a_uniform_action_on_each_step(eps_greedy):
    actor = make_actor(COUNTER, rollout_steps=300)
    actor.set_weights(fixed_policy(mean=0.5, log_std=-20))
    actions = actor.rollout(eps_greedy)["actions"]
    random = actions[abs(actions - np.tanh(0.5)) > 1e-6]
    assert len(random) / 900 == pytest.approx(eps_greedy, abs=0.05)
    if eps_greedy:
        assert np.quantile(random, [0, 0.25, 0.5, 1]) == pytest.approx([-1, -0.5, 0, 1], abs=0.15)


def test_actions_are_drawn_from_the_squashed_gaussian():
    actor = make_actor(COUNTER, rollout_steps=300)
    actor.set_weights(fixed_policy(mean=0.5, log_std=-1))
    unsquashed = np.arctanh(actor.rollout()["actions"])
    assert (unsquashed.mean(), unsquashed.std()) == pytest.approx((0.5, np.exp(-1)), abs=0.04)


@pytest.mark.parametrize("hidden_layers", [1, 3])
def test_actor_learner_and_saved_network_agree_on_the_greedy_action(hidden_layers):
    sac = make_sac(3, 1, hidden_layers=hidden_layers, train_batch_size=30)
    actor = make_actor()
    actor.set_weights(copy_weights(sac.network))
    rows = actor.rollout(greedy=True)
    network = RECIPE.policy_network(sac.settings, Spaces((3,), 1, (-2.0,), (2.0,)), None)
    network.load_state_dict(sac.network.state_dict())
    obs, actions = torch.tensor(rows["obs"]), torch.tensor(rows["actions"])
    torch.testing.assert_close(
        network.action_head.distribution(network.policy(obs)).mode(), actions
    )
    torch.testing.assert_close(sac.network.policy(obs)[:, :1].tanh(), actions)


def test_a_seed_repeats_its_rollout_and_another_does_not():
    first, again, other = (make_actor(actor_seed=seed).rollout(1.0) for seed in (1, 1, 2))
    np.testing.assert_equal(first, again)
    assert (first["actions"] != other["actions"]).all()
    assert (first["obs"] != other["obs"]).all()


def test_misuse_names_the_remedy():
    actor = make_actor()
    with pytest.raises(RuntimeError, match="set_weights first"):
        actor.rollout(0.5)
    with pytest.raises(ValueError, match="Use 0 to 1"):
        actor.rollout(10)

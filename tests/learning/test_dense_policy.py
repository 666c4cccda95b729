"""An actor's policy in NumPy gives what the network does."""

import numpy as np
import pytest
import torch

from kraal.envs import EnvOptions, describe, make_envs
from kraal.envs._survey import sample_observations
from kraal.models import ActorCritic, copy_weights
from kraal.models.dense_policy import DensePolicy
from kraal.models.q_network import QNetwork
from kraal.models.soft_actor_critic import SquashedPolicy
from kraal.recipes.ppo.settings import PpoSettings
from tests.api import tasks


def actor_critic(**settings):
    return lambda spaces: ActorCritic(spaces, PpoSettings(**settings))


@pytest.mark.parametrize(
    ("env", "make", "options"),
    [
        (tasks.Mixed, actor_critic(), {}),
        (tasks.Masked, actor_critic(dense_layer_norm=False, normalise_obs=False), {}),
        (tasks.PictureAndVector, actor_critic(), {"obs_kind": "vector", "critic_obs": ["body"]}),
        (tasks.Steer, lambda spaces: SquashedPolicy(spaces, 8, 3, normalise=True), {}),
        (tasks.ManyChoices, lambda spaces: QNetwork(spaces, 8, 2, normalise=True), {}),
    ],
)
def test_the_outputs_are_the_networks(env, make, options):
    options = EnvOptions("own", env_source=env, **options)
    spaces, obs = describe(options), sample_observations(make_envs(options, 1, seed=0))
    network = make(spaces).requires_grad_(False)
    network.standardise.observe(obs[:20])
    for each in network.parameters():
        each += 0.2 * torch.randn_like(each)
    policy = DensePolicy(spaces)
    policy.set_weights(copy_weights(network))
    found, expected = policy(obs), network.policy(torch.from_numpy(obs)).numpy()
    if isinstance(network, QNetwork):  # it leaves out what all actions share
        found, expected = found - found[:, :1], expected - expected[:, :1]
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)

"""`critic_obs`: keys that only the values see."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import kraal
from kraal.algorithms import Sac
from kraal.envs import EnvOptions, make_envs
from kraal.models import ActorCritic
from kraal.recipes.ppo.settings import PpoSettings


class Windfall(gymnasium.Env):
    """The best action is the cue. Luck adds to the reward, whatever the action."""

    observation_space = spaces.Dict(
        cue=spaces.Box(-1, 1, (1,)), truth=spaces.Dict(luck=spaces.Box(-1, 1, (1,)))
    )
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.luck = self.np_random.choice([-0.5, 0.5], (2, 1)).astype(np.float32)
        return self.observe(), {}

    def observe(self):
        return {"cue": self.cue, "truth": {"luck": self.luck}}

    def step(self, action):
        return self.observe(), float(4 * self.luck[0] - abs(action - self.cue)[0]), True, False, {}


class Seeing(Windfall):
    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (16, 16, 3), np.uint8),
        cue=spaces.Discrete(3),
        map=spaces.MultiBinary((16, 16)),
        speed=spaces.Box(-1, 1, (2,)),
    )

    def observe(self):
        return self.observation_space.sample()


class Everything(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.layer = nn.Linear(sum(int(np.prod(part.shape)) for part in space.values()), 8)

    def forward(self, obs):
        return self.layer(torch.cat([x.reshape(len(x), -1) / 255 for x in obs.values()], 1))


def cue(value):
    return {"cue": np.float32([value])}


@pytest.mark.parametrize("recipe", ["ppo", "impala"])
@pytest.mark.slow
def test_the_values_use_the_key_and_acting_does_without(train, recipe):
    result = train(recipe, Windfall, critic_obs=["truth"], total_steps=5000, seed=0)
    assert result.metrics[-1]["explained_variance"] > 0.7  # without luck, it is about 0
    policy = kraal.load_policy(result.folder)
    assert policy.act(cue(0.5))[0] > 0.2 > -0.2 > policy.act(cue(-0.5))[0]
    for luck in (-1, 1):
        whole = cue(0.5) | {"truth": {"luck": np.float32([luck])}}
        assert policy.act(whole) == policy.act(cue(0.5))
        assert policy([0.5, luck]) == policy.act(cue(0.5))
    batch = policy.act({"cue": np.float32([[0.5], [-0.5]])})
    np.testing.assert_allclose(batch, [policy.act(cue(0.5)), policy.act(cue(-0.5))], atol=1e-6)


@pytest.mark.slow
def test_sacs_critics_use_the_key_and_its_policy_does_not(train):
    result = train("sac", Windfall, critic_obs=["truth.luck"], total_steps=500, seed=0)
    assert result.metrics[-1]["critic_loss"] < 1  # luck has a variance of 4
    policy = result.policy
    assert policy([0.5, -1]) == policy([0.5, 1]) == policy.act(cue(0.5)) > policy.act(cue(-0.5))


def test_sac_trains_an_encoder_for_each_side(train):
    seen = []

    class Watched(Sac):
        def policy_loss(self, batch):
            trunks = self.network.trunk, self.critic_trunk
            seen.append([trunk.layer.weight.detach().clone() for trunk in trunks])
            return super().policy_loss(batch)

    settings = {"critic_obs": ["truth"], "algorithm": Watched}

    class Nested(Everything):
        def __init__(self, space):
            super().__init__({"cue": space["cue"], "luck": space["truth"]["luck"]})

        def forward(self, obs):
            return self.layer(torch.cat([obs["cue"], obs["truth"]["luck"]], 1))

    train("sac", Windfall, encoder=Nested, total_steps=130, **settings)
    policys, critics = (last != first for first, last in zip(seen[0], seen[-1], strict=True))
    assert critics.all()
    assert policys[:, 0].all()
    assert not policys[:, 1].any()


@pytest.mark.parametrize("encoder", [None, Everything])
@pytest.mark.parametrize("keys", [["map"], ["cue", "camera"], ["cue", "speed"]])
def test_of_any_kind_of_part_only_the_values_depend_on_it(keys, encoder):
    options = EnvOptions("", env_source=Seeing, critic_obs=keys, raw_obs=encoder is not None)
    envs = make_envs(options, 1, seed=0)
    network, rows = ActorCritic(envs.spaces, PpoSettings(), encoder), envs._observations

    def predicted(obs):
        rows.write(0, obs, True)
        return network(torch.from_numpy(rows.obs.copy()))

    Seeing.observation_space.seed(0)
    obs, other = Seeing().observe() | {"cue": 0}, Seeing().observe() | {"cue": 1}
    before = predicted(obs)
    for key in obs:
        after = predicted(obs | {key: other[key]})
        assert after.values != before.values
        assert torch.equal(after.outputs, before.outputs) == (key in keys)


@pytest.mark.parametrize(
    ("env", "keys", "message"),
    [
        (Windfall, ["truht"], r"'truht' is none of the keys.*truth\.luck"),
        (Windfall, ["cue", "truth"], "nothing to see"),
        ("Pendulum-v1", ["state"], "has no keys"),
    ],
)
def test_a_mistake_is_named(train, env, keys, message):
    with pytest.raises(kraal.SettingsError, match=message):
        train("ppo", env, critic_obs=keys)


def test_a_run_cannot_start_from_one_that_hid_other_keys(train):
    source = train("ppo", Windfall, critic_obs=["truth"], total_steps=128).folder
    with pytest.raises(kraal.SettingsError, match=r"critic_obs were \['truth.luck'\]"):
        train("ppo", Windfall, init_from=source)

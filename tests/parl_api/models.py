"""Small models for `parl.algorithms`, which start from the same weights on both frameworks."""

import importlib
from itertools import chain
from types import SimpleNamespace

import numpy as np

from tests.parl_api.support import library, tensor

OBS, ACT, TEAM, HIDDEN = 4, 3, 2, 6


def models(framework, width=8, seed=0):
    lib = library(framework)
    Model = importlib.import_module(f"parl.core.{framework}.model").Model
    rng = np.random.default_rng(seed)

    def parameter(*shape):
        values = (rng.normal(size=shape) / np.sqrt(shape[0])).astype(np.float32)
        if framework == "torch":
            return lib.nn.Parameter(lib.tensor(values))
        start = lib.nn.initializer.Assign(values)
        return lib.create_parameter(shape, "float32", default_initializer=start)

    class Mlp(Model):
        def __init__(self, inputs=OBS, outputs=ACT):
            super().__init__()
            self.w1, self.b1 = parameter(inputs, width), parameter(width)
            self.w2, self.b2 = parameter(width, outputs), parameter(outputs)

        def forward(self, *inputs):
            return (lib.concat(list(inputs), -1) @ self.w1 + self.b1).tanh() @ self.w2 + self.b2

    class Probabilities(Mlp):
        def forward(self, obs):
            return super().forward(obs).sigmoid()  # rows that do not sum to 1

    class Discrete(Model):
        def __init__(self):
            super().__init__()
            self.actor, self.critic = Mlp(), Mlp(OBS, 1)

        def policy(self, obs):
            return self.actor(obs)

        def value(self, obs):
            return self.critic(obs)

        def policy_and_value(self, obs):
            return self.policy(obs), self.value(obs)[:, 0]

    class Continuous(Discrete):
        def __init__(self):
            super().__init__()
            self.log_std = parameter(ACT)

        def policy(self, obs):
            return self.actor(obs), self.log_std.exp()

    class Ddpg(Model):
        def __init__(self, outputs=ACT, critic=(OBS + ACT, 1)):
            super().__init__()
            self.actor, self.critic = Mlp(OBS, outputs), Mlp(*critic)

        def policy(self, obs):
            return self.actor(obs).tanh()

        def value(self, obs, action):
            return self.critic(obs, action)

        def get_actor_params(self):
            return self.actor.parameters()

        def get_critic_params(self):
            return self.critic.parameters()

    class Td3(Ddpg):
        def __init__(self, outputs=ACT):
            super().__init__(outputs)
            self.twin = Mlp(OBS + ACT, 1)

        def value(self, obs, action):
            return self.Q1(obs, action), self.twin(obs, action)

        def Q1(self, obs, action):
            return self.critic(obs, action)

        def get_critic_params(self):
            return chain(self.critic.parameters(), self.twin.parameters())

    class Sac(Td3):
        def __init__(self):
            super().__init__(2 * ACT)

        def policy(self, obs):
            outputs = self.actor(obs)
            return 0.5 * outputs[..., :ACT], outputs[..., ACT:].tanh() - 1

    class Member(Ddpg):
        def __init__(self, continuous=False):
            super().__init__((1 + continuous) * ACT, (TEAM * (OBS + ACT), 1))
            self.continuous = continuous

        def policy(self, obs):
            return Sac.policy(self, obs) if self.continuous else self.actor(obs)

        def value(self, obs_n, act_n):
            return self.critic(*obs_n, *act_n)[:, 0]

    class Recurrent(Mlp):
        def __init__(self):
            super().__init__(OBS + HIDDEN, ACT + HIDDEN)

        def init_hidden(self):
            return tensor(framework, np.full((1, HIDDEN), 0.1, np.float32))

        def forward(self, obs, hidden):
            outputs = super().forward(obs, hidden.reshape([-1, HIDDEN]))
            return outputs[:, :ACT], outputs[:, ACT:].tanh()

    class Mixer(Mlp):
        n_agents = TEAM

        def __init__(self):
            super().__init__(OBS, TEAM + 1)

        def forward(self, q, state):
            weights = super().forward(state)
            return (q * weights[..., 1:].abs()).sum(-1, keepdim=True) + weights[..., :1]

    class Coma(Ddpg):
        def __init__(self):
            Model.__init__(self)
            self.actor_model, self.critic = Recurrent(), Mlp()

        def policy(self, inputs, hidden):
            return self.actor_model(inputs, hidden)

        def value(self, inputs):
            return self.critic(inputs)

        def get_actor_params(self):
            return self.actor_model.parameters()

    return SimpleNamespace(**{k: v for k, v in locals().items() if isinstance(v, type)})

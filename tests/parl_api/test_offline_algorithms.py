"""IQL and the Decision Transformer against their formulas, written out literally."""

import copy
from types import SimpleNamespace

import pytest
import torch

from parl.algorithms import IQL, DecisionTransformer
from tests.parl_api.models import ACT, OBS
from tests.parl_api.reference import STEPS, Adam, B, Case, blend, close, mse, same_weights


def test_iql():
    case = Case("torch")

    class Iql(case.ours.Td3):
        qvalue = case.ours.Td3.value

        def __init__(self):
            super().__init__()
            self.v = case.ours.Mlp(OBS, 1)

        def policy(self, obs):
            return torch.distributions.MultivariateNormal(self.actor(obs), torch.eye(ACT))

        def value(self, obs):
            return self.v(obs)

        def get_value_params(self):
            return self.v.parameters()

    twin = copy.deepcopy(model := Iql())
    alg = IQL(model, max_steps=10, lr=0.01, tau=0.8, beta=5.0, discount=0.9, alpha=0.1)
    target = case.target_apart(alg.q_target, twin)
    parts = twin.get_critic_params(), twin.get_value_params(), twin.get_actor_params()
    optimisers = [Adam(part, 0.01) for part in parts]
    for _ in range(STEPS):
        batch = s, a, r, s2, d = case.transitions()
        u = torch.min(*target.qvalue(s, a)).detach() - twin.value(s)
        y = r + 0.9 * (1 - d) * twin.value(s2).detach()
        weight = (5.0 * u.detach()[:, 0]).exp().clamp(max=100)
        losses = (
            sum(mse(q, y) for q in twin.qvalue(s, a)),
            ((0.8 - (u < 0).float()).abs() * u**2).mean(),
            -(weight * twin.policy(s).log_prob(a)).mean(),
        )
        for adam, loss in zip(optimisers, losses, strict=True):
            adam.step(loss)
        blend(twin, target, 0.9)
        names = "observations actions rewards next_observations terminals"
        close(alg.update(**case.keywords(names, batch)), losses)
        same_weights((model, twin), (alg.q_target, target))

    model.actor_model = SimpleNamespace(
        act=lambda obs, deterministic: deterministic and model.v(obs)
    )
    close(alg.predict(s), twin.v(s))
    assert not alg.predict(s).requires_grad


def test_decision_transformer():
    case, K = Case("torch"), 5

    class Sequence(case.ours.Mlp):
        def forward(self, states, actions, rewards, rtg, timesteps, *, attention_mask):
            steps = (timesteps * attention_mask)[..., None] / K
            return None, super().forward(states, rewards, rtg, steps), None

        def get_action(self, *five):
            return five

    twin = copy.deepcopy(model := Sequence(OBS + 3, ACT))
    alg = DecisionTransformer(model, learning_rate=0.03, warmup_steps=3, weight_decay=0.5)
    adam = Adam(twin.parameters(), None)
    for adam.lr in 0.01, 0.02, 0.03, 0.03:
        s, a, r = case.floats(B, K, OBS), case.floats(B, K, ACT), case.floats(B, K, 1)
        rtg, steps, mask = case.floats(B, K + 1, 1), case.ints(9, B, K), case.ints(2, B, K)
        predicted = twin(s, a, r, rtg[:, :K], steps, attention_mask=mask)[1]
        gradients = adam.gradients(loss := mse(predicted[mask > 0], a[mask > 0]))
        for parameter in twin.parameters():
            parameter.data *= 1 - adam.lr * 0.5
        adam.apply(gradients, clip=0.25)
        close(alg.learn(s, a, r, None, rtg, steps, mask), loss)
        same_weights((model, twin))
    assert alg.predict(1, 2, 3, returns_to_go=4, timesteps=5, other=6) == (1, 2, 3, 4, 5)
    with pytest.raises(ValueError, match=r"rtg has shape \[7, 5, 1\]. It must be \[7, 6, 1\]"):
        alg.learn(s, a, r, None, rtg[:, 1:], steps, mask)

"""MADDPG, QMIX, COMA and MAPPO against their formulas, written out literally."""

import copy

import gymnasium
import numpy as np
import pytest
import torch

from parl.algorithms import COMA, MADDPG, MAPPO, QMIX, PopArt
from parl.core.torch import Model
from tests.parl_api.models import ACT, HIDDEN, OBS, TEAM
from tests.parl_api.reference import STEPS, Adam, B, Case, RmsProp, blend, close, mse, same_weights

T = 5
LENGTHS = [2, 5, 4, 1, 3, 5, 3]  # of the B episodes; the second is cut off before its end


@pytest.mark.parametrize("continuous", [True, False])
def test_maddpg(case, continuous):
    def act(model, obs):
        if continuous:
            mean, log_std = model.policy(obs)
            return (mean + log_std.exp() * case.normal(B, ACT)).tanh()
        uniform = 1e-4 + (1 - 2e-4) * case.uniform(B, ACT)
        return (model.policy(obs) - (-uniform.log()).log()).softmax(1)

    space = gymnasium.spaces.Box(-1, 1, (ACT,)) if continuous else gymnasium.spaces.Discrete(ACT)
    model, twin = case.model("Member", continuous)
    alg = MADDPG(model, 1, [space] * TEAM, gamma=0.9, tau=0.1, actor_lr=0.01, critic_lr=0.02)
    assert alg.continuous_actions is continuous
    target = case.target_apart(alg.target_model, twin)
    actor, critic = Adam(twin.get_actor_params(), 0.01), Adam(twin.get_critic_params(), 0.02)
    for _ in range(STEPS):
        obs_n, act_n = list(case.floats(TEAM, B, OBS)), list(case.floats(TEAM, B, ACT))
        y = 3 * case.floats(B)
        outputs = torch.cat(twin.policy(obs_n[1]), 1) if continuous else twin.policy(obs_n[1])
        gain = twin.value(obs_n, [act_n[0], act(twin, obs_n[1])]).mean()
        actor.step(-gain + 0.001 * (outputs**2).mean(), clip=0.5, each=case.paddle)
        critic.step(loss := mse(twin.value(obs_n, act_n), y), clip=0.5, each=case.paddle)
        blend(twin, target, 0.9)
        given = case.keywords("obs_n act_n target_q", (obs_n, act_n, y))
        close(alg.learn(**given), loss)
        close(given["act_n"][1], act_n[1])
        same_weights((model, twin), (alg.target_model, target))

    obs = obs_n[0]
    best = twin.policy(obs)[0].tanh() if continuous else twin.policy(obs).softmax(1)
    close(alg.predict(case.give(obs)), best)
    for flag, source in (False, twin), (True, target):
        close(alg.sample(case.give(obs), use_target_model=flag), act(source, obs))
        close(alg.Q(*case.give((obs_n, act_n)), use_target_model=flag), source.value(obs_n, act_n))


def episodes(case):
    """Return actions, what was available, ends and padding. Nothing is available on padding."""
    steps, lengths = torch.arange(T)[None, :, None], torch.tensor(LENGTHS)[:, None, None]
    padded, over = (steps >= lengths).float(), (steps >= lengths - 1).float()
    over[1] = 0
    actions = case.ints(ACT, B, T, TEAM)
    available = case.ints(2, B, T, TEAM, ACT).scatter(3, actions[..., None], 1)
    return actions, available * (1 - padded[..., None]).long(), over, padded


def unrolled(network, inputs):
    hidden, outputs = network.init_hidden().expand(B, TEAM, HIDDEN), []
    for t in range(T):
        output, hidden = network(inputs[:, t].reshape(B * TEAM, OBS), hidden)
        outputs.append(output.reshape(B, TEAM, ACT))
    return torch.stack(outputs, 1)


@pytest.mark.parametrize(("double_q", "clip"), [(True, 0.5), (False, None)])
def test_qmix(case, double_q, clip):
    (model, twin), (mixer, mix) = case.model("Recurrent"), case.model("Mixer")
    alg = QMIX(model, mixer, double_q=double_q, gamma=0.9, lr=0.001, clip_grad_norm=clip)
    target = case.target_apart(alg.target_agent_model, twin)
    target_mix = case.target_apart(alg.target_qmixer_model, mix)
    rmsprop = RmsProp([*twin.parameters(), *mix.parameters()], 0.001, eps=1e-5)
    rmsprop.under_the_root = case.paddle
    for _ in range(STEPS):
        s, r, obs = case.floats(B, T, OBS), case.floats(B, T, 1), case.floats(B, T, TEAM, OBS)
        u, available, d, filled = episodes(case)
        filled[4] = 0  # steps after an end do not count, even if they are not marked as padding
        q, target_q, errors = unrolled(twin, obs), unrolled(target, obs), []
        for b, length in enumerate(LENGTHS):
            for t in range(min(length, T - 1)):
                judge = (q if double_q else target_q)[b, t + 1]
                best = judge.masked_fill(available[b, t + 1] == 0, -torch.inf).argmax(1)
                ahead = target_mix(target_q[b, t + 1, range(TEAM), best], s[b, t + 1])
                y = r[b, t] + 0.9 * (1 - d[b, t]) * ahead.detach()
                errors.append(y - mix(q[b, t, range(TEAM), u[b, t]], s[b, t]))
        e = torch.cat(errors)
        rmsprop.step(loss := (e**2).mean(), clip or np.inf)
        names = "state actions reward terminated obs available_actions filled "
        given = case.keywords(names.replace(" ", "_batch "), (s, u, r, d, obs, available, filled))
        close(alg.learn(**given), (loss.item(), e.mean().item()))
        same_weights((model, twin), (mixer, mix), (alg.target_agent_model, target))

    alg.sync_target()
    same_weights((alg.target_agent_model, twin), (alg.target_qmixer_model, mix))
    alg._init_hidden_states(1)
    close((alg.hidden_states, alg.target_hidden_states), (torch.full((1, TEAM, HIDDEN), 0.1),) * 2)
    expected = twin(obs[0, 0], twin.init_hidden().expand(TEAM, -1))
    close(alg.predict_local_q(case.give(obs[0, 0]), alg.hidden_states), expected)


def test_coma():
    case = Case("torch")
    model, twin = case.model("Coma")
    rates = {"actor_lr": 0.001, "critic_lr": 0.002, "gamma": 0.9, "td_lambda": 0.8}
    alg = COMA(model, n_actions=ACT, n_agents=TEAM, grad_norm_clip=0.4, **rates)
    target = case.target_apart(alg.target_model, twin)
    actor, critic = (
        RmsProp(twin.get_actor_params(), 0.001),
        RmsProp(twin.get_critic_params(), 0.002),
    )
    for _ in range(STEPS):
        u, available, over, padded = episodes(case)
        r, (seen, now, after) = case.floats(B, T, 1), case.floats(3, B, T, TEAM, OBS)
        Q, Q2, logits = twin.value(now), target.value(after), unrolled(twin.actor_model, seen)
        critic_terms, actor_terms = [], []
        for b, n in np.ndindex(B, TEAM):
            G = 0.0
            for t in reversed(range(LENGTHS[b])):
                q = (1 - over[b, t, 0]) * Q2[b, t, n, u[b, t + 1, n] if t < T - 1 else 0].item()
                G = r[b, t, 0] + 0.9 * (q if t == T - 1 else 0.2 * q + 0.8 * G)
                values, legal, a = Q[b, t, n], available[b, t, n], u[b, t, n]
                critic_terms.append((values[a] - G) ** 2)
                pi = (0.7 * logits[b, t, n].softmax(0) + 0.3 / legal.sum()) * legal
                pi = pi / pi.sum()
                actor_terms.append(-pi[a].log() * (values[a] - (pi * values).sum()).detach())
        critic.step(torch.stack(critic_terms).mean(), clip=0.4)
        actor.step(torch.stack(actor_terms).mean(), clip=0.4)
        batch = {"u": u[..., None], "r": r, "isover": over, "padded": padded, "avail_u": available}
        batch |= {"actor_inputs": seen, "critic_inputs": now, "critic_inputs_next": after}
        assert alg.learn(batch, epsilon=0.3) is None
        same_weights((model, twin), (alg.target_model, target))

    hidden = alg.init_hidden(1)[0]
    logits, expected = twin.policy(seen[0, 0, :1], hidden[0])
    probs, hidden[0] = alg.predict(seen[0, 0, :1], hidden[0])
    close((probs, hidden), (logits.softmax(1), torch.cat([expected, torch.full((1, HIDDEN), 0.1)])))
    assert not probs.requires_grad
    alg.sync_target()
    same_weights((alg.target_model, twin))
    with pytest.raises(ValueError, match="lacks padded"):
        alg.learn({key: value for key, value in batch.items() if key != "padded"}, 0.3)
    with pytest.raises(ValueError, match=r"batch\['r'\] has shape \[7, 5\]"):
        alg.learn(batch | {"r": r[..., 0]}, 0.3)


class Mappo(Model):
    def __init__(self, layers, sizes):
        super().__init__()
        self.act_dim, self.actor, self.critic = sizes, layers.Mlp(OBS, sum(sizes)), layers.Mlp()
        self.actor.multi_discrete = len(sizes) > 1
        self.critic.v_out = torch.nn.Linear(ACT, 1)

    def policy(self, obs):
        logits = self.actor(obs)
        return list(logits.split(self.act_dim, 1)) if self.actor.multi_discrete else logits

    def value(self, cent_obs):
        return self.critic.v_out(self.critic(cent_obs))


@pytest.mark.parametrize(
    ("sizes", "popart", "masked", "value_masked"),
    [([3], True, False, True), ([3, 2], True, True, True), ([3, 2], False, True, False)],
)
def test_mappo(sizes, popart, masked, value_masked):
    def huber(e):
        return torch.where(e.abs() <= 0.8, e**2 / 2, 0.8 * (e.abs() - 0.4))

    def statistics():
        mean, square = moments[:2] / max(moments[2], 1e-5)
        return mean, max(square - mean**2, 0.01) ** 0.5

    torch.manual_seed(0)
    case, K = Case("torch"), len(sizes)
    twin = copy.deepcopy(model := Mappo(case.ours, sizes))
    limits = {"eps": 1e-3, "max_grad_norm": 0.2} if masked else {}
    flags = {"use_popart": popart, "use_value_active_masks": value_masked}
    alg = MAPPO(model, 0.2, 0.7, 0.05, 0.01, 0.8, **limits, **flags)
    assert isinstance(alg.value_normalizer, PopArt) if popart else alg.value_normalizer is None
    eps, clip = limits.get("eps", 1e-8), limits.get("max_grad_norm", np.inf)
    actor, critic = (Adam(part.parameters(), 0.01, eps) for part in (twin.actor, twin.critic))
    moments, last = np.zeros(3), twin.critic.v_out
    mask = (torch.arange(B)[:, None] % 3 > 0).float() if masked else torch.ones(B, 1)
    for _ in range(STEPS):
        (cent, obs), (R, adv) = case.floats(2, B, OBS), 2 * case.floats(2, B, 1) + 1
        actions, v = case.ints(2, B, K), twin.value(cent)
        heads = [part.log_softmax(1) for part in twin.actor(obs).split(sizes, 1)]
        log_pi = torch.stack([head[range(B), actions[:, k]] for k, head in enumerate(heads)], 1)
        old_log_pi, old = log_pi.detach() + 0.3 * case.floats(B, K), v.detach() + case.floats(B, 1)
        rho = (log_pi - old_log_pi).exp()
        P = -(torch.min(rho * adv, rho.clamp(0.8, 1.2) * adv) * mask).sum() / mask.sum()
        H = sum(-(head.exp() * head * mask).sum() for head in heads) / K / mask.sum()
        old_mean, old_std = statistics()
        moments = 0.99999 * moments + 1e-5 * np.array([R.mean(), (R**2).mean(), 1])
        mean, std = statistics() if popart else (0, 1)
        y, weights = (R - mean) / std, mask if value_masked else torch.ones(B, 1)
        losses = torch.max(huber(y - v), huber(y - (old + (v - old).clamp(-0.2, 0.2))))
        V = (losses * weights).sum() / weights.sum()
        actor.step(P - 0.05 * H, clip)
        gradients = critic.gradients(0.7 * V)
        if popart:
            last.weight.data *= old_std / std
            last.bias.data = (old_std * last.bias.data + old_mean - mean) / std
        critic.apply(gradients, clip)
        given = cent, obs, actions.float(), old, R, old_log_pi, adv, mask if masked else None
        close(alg.learn(*given), (V, P, H))
        same_weights((model, twin))

    best = [part.log_softmax(1).max(1) for part in twin.actor(obs).split(sizes, 1)]
    log_pi, actions = (torch.stack(parts, 1) for parts in zip(*best, strict=True))
    close(alg.sample(cent, obs, deterministic=True), (twin.value(cent), actions, log_pi))
    assert (alg.sample(cent, obs)[1] != actions).any()


def test_popart_preserves_outputs_and_takes_arrays():
    rng, layer = np.random.default_rng(0), torch.nn.Linear(3, 2)
    popart, inputs = PopArt(layer.weight, layer.bias, norm_axes=2, beta=0.5), torch.ones(4, 3)
    before = popart.denormalize(layer(inputs))
    popart.update(targets := rng.normal(5, 3, (6, 4, 2)))
    assert type(before) is np.ndarray
    np.testing.assert_allclose(popart.denormalize(layer(inputs)), before, atol=1e-5)
    expected = (targets - targets.mean((0, 1))) / targets.std((0, 1))
    close(popart.normalize(targets), torch.tensor(expected).float())

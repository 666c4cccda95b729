"""Each single-agent algorithm of both frameworks against its formulas, written out literally."""

import math

import pytest
import torch

from parl.algorithms import A2C, CQL, DDPG, DDQN, DQN, OAC, PPO, SAC, TD3, PolicyGradient
from tests.parl_api.models import ACT, OBS
from tests.parl_api.reference import STEPS, Adam, B, blend, close, log_normal, mse, same_weights
from tests.parl_api.support import library

ROWS = torch.arange(B)
TRANSITION = "obs action reward next_obs terminal"
RATES = {"gamma": 0.9, "tau": 0.1, "actor_lr": 0.01, "critic_lr": 0.02}


def test_policy_gradient(case):
    model, twin = case.model("Probabilities")
    alg, adam = PolicyGradient(model=model, lr=0.01), Adam(twin.parameters(), 0.01)
    for shape in [B], [B, 1], [B]:
        obs, action, reward = case.floats(B, OBS), case.ints(ACT, B), case.floats(B)
        close(alg.predict(case.give(obs[0])), twin(obs[0]))
        p = twin(obs) / twin(obs).sum(1, keepdim=True)
        adam.step(loss := (-p[ROWS, action].log() * reward).mean())
        given = obs, action.int().reshape(shape), reward.reshape(shape)
        close(alg.learn(**case.keywords("obs action reward", given)), loss)
        same_weights((model, twin))


@pytest.mark.parametrize("cls", [DQN, DDQN])
def test_dqn(case, cls):
    model, twin = case.model("Mlp")
    alg, adam = cls(model=model, gamma=0.9, lr=0.01), Adam(twin.parameters(), 0.01)
    target = case.target_apart(alg.target_model, twin)
    for _ in range(STEPS):
        batch = s, a, r, s2, d = case.transitions(discrete=True)
        v = target(s2).max(1).values if cls is DQN else target(s2)[ROWS, twin(s2).argmax(1)]
        y = r[:, 0] + 0.9 * (1 - d[:, 0]) * v.detach()
        adam.step(loss := mse(twin(s)[ROWS, a[:, 0]], y))
        close(alg.learn(**case.keywords(TRANSITION, batch)), loss if case.paddle else loss.item())
        same_weights((model, twin), (alg.target_model, target))
        adam.lr = 0.003  # a rate that the program sets stays in force
        if case.paddle:
            alg.optimizer.set_lr(0.003)
        else:
            alg.optimizer.param_groups[0]["lr"] = 0.003
    close(alg.predict(case.give(s[0])), twin(s[0]))
    alg.sync_target()
    same_weights((alg.target_model, twin))


def test_a2c(case):
    model, twin = case.model("Discrete")
    config = {"vf_loss_coeff": 2, "learning_rate": 0.5}
    alg = A2C(model, vf_loss_coeff=2) if case.paddle else A2C(model, config)
    assert alg.optimizer.get_lr() == 0.001 if case.paddle else alg.config is config
    adam = Adam(twin.parameters(), None)
    for adam.lr, size in (0.01, 30), (0.02, 0.1), (0.005, 10):  # the clip acts on large ones
        obs, a, adv, y = case.floats(B, OBS), case.ints(ACT, B), *size * case.floats(2, B)
        logits, value = twin.policy_and_value(obs)
        pi = logits.softmax(1)
        close(alg.prob_and_value(case.give(obs)), (pi, value))
        close(alg.predict(case.give(obs)), pi.argmax(1))
        gumbel = -(-case.uniform(B, ACT).log()).log()
        close(alg.sample(case.give(obs)), ((logits + gumbel).argmax(1), value))
        P, V = -(pi[ROWS, a].log() * adv).sum(), ((value - y) ** 2).sum() / 2
        H = -(pi * pi.log()).sum()
        adam.step(total := P + 2 * V - 0.3 * H, clip=40)
        given = case.keywords("obs actions advantages target_values", (obs, a, adv, y))
        given["learning_rate" if case.paddle else "lr"] = adam.lr
        close(alg.learn(**given, entropy_coeff=-0.3), (total, P, V, H))
        same_weights((model, twin))


def ppo_policy(twin, obs, action, continuous):
    if continuous:
        mean, std = twin.policy(obs)
        entropy = (0.5 * (2 * math.pi * math.e * std**2).log()).sum().expand(B)
        return log_normal(action, mean, std).sum(1), entropy
    pi = twin.policy(obs).softmax(1)
    return pi[ROWS, action.long()].log(), -(pi * pi.log()).sum(1)


@pytest.mark.parametrize("refined", [True, False])
@pytest.mark.parametrize("continuous", [True, False])
def test_ppo(case, continuous, refined):
    model, twin = case.model("Continuous" if continuous else "Discrete")
    alg = PPO(model, 0.2, 0.7, 0.05, 0.01, 1e-3, 0.3, refined, refined, continuous)
    adam = Adam(twin.parameters(), 0.01, eps=1e-3)
    for lr in None, 0.02, None, 0:
        obs, R, adv = case.floats(B, OBS), case.floats(B), case.floats(B)
        action = case.floats(B, ACT) if continuous else case.ints(ACT, B).float()
        (log_pi, entropy), v = ppo_policy(twin, obs, action, continuous), twin.value(obs)[:, 0]
        old_log_pi, old = log_pi.detach() + 0.3 * case.floats(B), v.detach() + 0.4 * case.floats(B)
        A = (adv - adv.mean()) / (adv.std() + 1e-8) if refined else adv
        rho = (log_pi - old_log_pi).exp()
        P = -torch.min(rho * A, rho.clamp(0.8, 1.2) * A).mean()
        squares = (v - R) ** 2
        if refined:
            squares = torch.max(squares, (old + (v - old).clamp(-0.2, 0.2) - R) ** 2)
        V, H = squares.mean() / 2, entropy.mean()
        adam.lr = adam.lr if lr is None else lr
        adam.step(P + 0.7 * V - 0.05 * H, clip=0.3, each=case.paddle)
        names = "batch_obs batch_action batch_value batch_return batch_logprob batch_adv"
        given = case.keywords(names, (obs, action, old, R, old_log_pi, adv))
        close(alg.learn(**given, lr=lr), (V.item(), P.item(), H.item()))
        same_weights((model, twin))
    assert all(map(math.isfinite, alg.learn(*(column[:1] for column in given.values()))))


@pytest.mark.parametrize("continuous", [True, False])
def test_ppo_acts_in_each_frameworks_shapes(case, continuous):
    model, twin = case.model("Continuous" if continuous else "Discrete")
    alg, obs = PPO(model, continuous_action=continuous), case.floats(B, OBS)
    if continuous:
        best, std = twin.policy(obs)
        action = best + std * case.normal(B, ACT)
    else:
        best = twin.policy(obs).argmax(1, keepdim=not case.paddle)
        action = (twin.policy(obs) - (-case.uniform(B, ACT).log()).log()).argmax(1)
    log_pi, entropy = ppo_policy(twin, obs, action, continuous)
    if case.paddle:
        action, log_pi = action[None], log_pi[None]
        entropy = entropy.mean() if continuous else entropy
    close(alg.sample(case.give(obs)), (twin.value(obs), action, log_pi, entropy))
    close(alg.predict(case.give(obs)), best)
    close(alg.value(case.give(obs)), twin.value(obs))


def actor_critic(case, cls, name, **options):
    model, twin = case.model(name)
    alg = cls(model, **RATES, **options)
    target = case.target_apart(alg.target_model, twin)
    optimisers = Adam(twin.get_actor_params(), 0.01), Adam(twin.get_critic_params(), 0.02)
    return alg, twin, target, *optimisers


def test_ddpg(case):
    alg, twin, target, actor, critic = actor_critic(case, DDPG, "Ddpg")
    for _ in range(STEPS):
        s, a, r, s2, d = case.transitions()
        y = r + 0.9 * (1 - d) * target.value(s2, target.policy(s2))
        critic.step(critic_loss := mse(twin.value(s, a), y.detach()))
        actor.step(actor_loss := -twin.value(s, twin.policy(s)).mean())
        blend(twin, target, 0.9)
        given = case.keywords(TRANSITION, (s, a, r, s2, d.bool()))
        close(alg.learn(**given), (critic_loss, actor_loss))
        same_weights((alg.model, twin), (alg.target_model, target))
    close(alg.predict(case.give(s)), twin.policy(s))
    alg.sync_target(decay=0)
    same_weights((alg.target_model, twin))


def test_td3(case):
    alg, twin, target, actor, critic = actor_critic(case, TD3, "Td3", policy_noise=0.6)
    for call in range(1, 5):
        batch = s, a, r, s2, d = case.transitions()
        a2 = (target.policy(s2) + (0.6 * case.normal(B, ACT)).clamp(-0.5, 0.5)).clamp(-1, 1)
        y = (r + 0.9 * (1 - d) * torch.min(*target.value(s2, a2))).detach()
        critic.step(loss := sum(mse(q, y) for q in twin.value(s, a)))
        if call % 2 == 0:
            actor.step(-twin.Q1(s, twin.policy(s)).mean())
            blend(twin, target, 0.9)
        close(alg.learn(**case.keywords(TRANSITION, batch)), loss)
        same_weights((alg.model, twin), (alg.target_model, target))
        assert alg.total_it == call


def squashed(case, twin, obs):
    mean, log_std = twin.policy(obs)
    u = mean + log_std.exp() * case.normal(*mean.shape)
    log_pi = log_normal(u, mean, log_std.exp()) - (1 - u.tanh() ** 2 + 1e-6).log()
    return u.tanh(), log_pi.sum(1, keepdim=True)


@pytest.mark.parametrize(("cls", "options"), [(SAC, {}), (OAC, {"beta": 4.0, "delta": 2.0})])
def test_sac(case, cls, options):
    alg, twin, target, actor, critic = actor_critic(case, cls, "Sac", alpha=0.3, **options)
    for _ in range(STEPS):
        batch = s, a, r, s2, d = case.transitions()
        a2, log_pi2 = squashed(case, twin, s2)
        y = r + 0.9 * (1 - d) * (torch.min(*target.value(s2, a2)) - 0.3 * log_pi2)
        critic.step(critic_loss := sum(mse(q, y.detach()) for q in twin.value(s, a)))
        fresh, log_pi = squashed(case, twin, s)
        actor.step(actor_loss := (0.3 * log_pi - torch.min(*twin.value(s, fresh))).mean())
        blend(twin, target, 0.9)
        close(alg.learn(**case.keywords(TRANSITION, batch)), (critic_loss, actor_loss))
        same_weights((alg.model, twin), (alg.target_model, target))
    close(alg.sample(case.give(s)), squashed(case, twin, s))
    close(alg.predict(case.give(s)), twin.policy(s)[0].tanh())


def test_oac_shifts_each_row_by_itself(case):
    alg, twin, *_ = actor_critic(case, OAC, "Sac", alpha=0.3, beta=4.0, delta=0.5)
    obs, expected = case.floats(B, OBS), []
    for s, noise in zip(obs[:, None], case.normal(B, ACT), strict=True):
        u, log_std = twin.policy(s)
        q1, q2 = twin.value(s, u.tanh())
        (g,) = torch.autograd.grad((q1 + q2) / 2 + 4.0 * (q1 - q2).abs() / 2, u)
        S = log_std.exp() ** 2
        shift = math.sqrt(2 * 0.5) * S * g / ((g**2 * S).sum().sqrt() + 1e-5)
        expected.append((u + shift + log_std.exp() * noise).tanh())
    with library(case.framework).no_grad():
        action = alg.get_optimistic_exploration_action(case.give(obs))
    close(action, torch.cat(expected))
    assert all(parameter.grad is None for parameter in alg.model.parameters())


@pytest.mark.parametrize(
    ("version", "lagrange", "tuning"), [(3, False, True), (2, False, False), (3, True, True)]
)
def test_cql(case, version, lagrange, tuning):
    options = {"with_lagrange": lagrange, "with_automatic_entropy_tuning": tuning}
    options |= {"min_q_version": version, "min_q_weight": 2.0, "lagrange_thresh": 1.5}
    options |= {"policy_eval_start": 3, "alpha": 0.4}
    alg, twin, target, actor, critic = actor_critic(case, CQL, "Sac", **options)
    log_alpha, log_w = torch.zeros((), requires_grad=True), torch.zeros((), requires_grad=True)
    tuner, multiplier, alpha = Adam([log_alpha], 0.01), Adam([log_w], 0.02), 0.4
    version = 2 if case.paddle and lagrange else version
    for call in range(1, 5):
        batch = s, a, r, s2, d = case.transitions()
        a[0, 0] = 1.0
        y = r + 0.9 * (1 - d) * torch.min(*target.value(s2, squashed(case, twin, s2)[0]))
        errors = sum(mse(q, y.detach()) for q in twin.value(s, a))

        many, many2 = s.repeat_interleave(10, 0), s2.repeat_interleave(10, 0)
        kinds = [(2 * case.uniform(10 * B, ACT) - 1, torch.tensor(ACT * math.log(0.5)))]
        kinds.append(squashed(case, twin, many))
        if version == 3 or not case.paddle:
            kinds.append(squashed(case, twin, many2))
        gaps = []
        for i, q in enumerate(twin.value(s, a)):
            pool = [] if version == 3 else [q]
            for actions, log_density in kinds:
                values = twin.value(many, actions.detach())[i]
                pool.append((values - log_density.detach() * (version == 3)).reshape(B, 10))
            gaps.append(2.0 * (torch.cat(pool, 1).exp().sum(1).log().mean() - q.mean()))
        if lagrange:
            gaps = [log_w.exp() * (gap - 1.5) for gap in gaps]
            multiplier.step(-(gaps[0] + gaps[1]) / 2)
        critic.step(critic_loss := errors + gaps[0] + gaps[1])

        fresh, log_pi = squashed(case, twin, s)
        if tuning:
            tuner.step(-(log_alpha * (log_pi.detach() - ACT)).mean())
            alpha = log_alpha.exp().item()
        gain = q = torch.min(*twin.value(s, fresh))
        if call < 3:
            mean, log_std = twin.policy(s)
            u = 0.5 * ((1 + a).clamp(min=1e-6).log() - (1 - a).clamp(min=1e-6).log())
            gain = (log_normal(u, mean, log_std.exp()) - (1 - a**2 + 1e-6).log()).sum(1)[:, None]
        actor.step(actor_loss := (alpha * log_pi - gain).mean())
        blend(twin, target, 0.9)

        expected = (critic_loss, errors, actor_loss, q.mean())
        close(alg.learn(**case.keywords(TRANSITION, batch)), expected[:: 1 if case.paddle else 2])
        same_weights((alg.model, twin), (alg.target_model, target))
        assert float(alg.alpha) == pytest.approx(alpha, 1e-5)

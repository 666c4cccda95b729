"""PPO as a plain loop on one core, with nothing but Gymnasium and PyTorch.

It does the work of `SAME_WORK` in cheap_envs.py, and reports to the file that it is given.
"""

import sys

import gymnasium
import torch
from torch import nn
from work import report

ROWS, STEPS, EPOCHS, MINIBATCH = 256, 32, 2, 2048


def network(outputs):
    layers = nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    return nn.Sequential(*layers)


def main(path):
    torch.set_num_threads(1)
    envs = gymnasium.make_vec("CartPole-v1", ROWS, vectorization_mode="vector_entry_point")
    policy, value = network(2), network(1)
    parameters = [*policy.parameters(), *value.parameters()]
    optimiser = torch.optim.Adam(parameters, 1e-3, fused=True)
    seen = torch.zeros(STEPS + 1, ROWS, 4)
    rewards, going_on, old = torch.zeros(3, STEPS, ROWS)
    actions = torch.zeros(STEPS, ROWS, 1, dtype=torch.int64)
    seen[-1] = torch.from_numpy(envs.reset(seed=0)[0])
    for rollout in range(1, 10**9):
        with torch.no_grad():
            seen[0] = seen[-1]
            for t in range(STEPS):
                log_probs = policy(seen[t]).log_softmax(1)
                actions[t] = log_probs.exp().multinomial(1)
                old[t] = log_probs.gather(1, actions[t])[:, 0]
                obs, paid, terminated, truncated, _ = envs.step(actions[t, :, 0].numpy())
                seen[t + 1], rewards[t] = torch.from_numpy(obs), torch.from_numpy(paid)
                going_on[t] = torch.from_numpy(~(terminated | truncated))
            values, advantages = value(seen)[..., 0], torch.zeros(STEPS + 1, ROWS)
            for t in reversed(range(STEPS)):
                future = values[t + 1] + 0.95 * advantages[t + 1]
                advantages[t] = rewards[t] + 0.99 * going_on[t] * future - values[t]
            targets, gains = (advantages + values)[:-1], advantages[:-1]
            gains = (gains - gains.mean()) / (gains.std() + 1e-8)
        batch = [each.flatten(0, 1) for each in (seen[:-1], actions, old, gains, targets)]
        for _ in range(EPOCHS):
            for rows in torch.randperm(ROWS * STEPS).split(MINIBATCH):
                obs, taken, before, gain, target = (each[rows] for each in batch)
                log_probs = policy(obs).log_softmax(1)
                ratios = (log_probs.gather(1, taken)[:, 0] - before).exp()
                loss = -torch.minimum(ratios * gain, ratios.clip(0.8, 1.2) * gain).mean()
                loss += 0.25 * (value(obs)[:, 0] - target).square().mean()
                loss += 0.002 * (log_probs.exp() * log_probs).sum(1).mean()
                optimiser.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(parameters, 0.5)
                optimiser.step()
        report(path, rollout, rollout * ROWS * STEPS)


if __name__ == "__main__":
    main(sys.argv[1])

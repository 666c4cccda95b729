"""DQN on CartPole through PARL's interface: a model, an algorithm and an agent."""

import argparse

import gymnasium
import numpy as np
import torch
from torch import nn

import parl
from parl.algorithms import DQN
from parl.env import CompatWrapper
from parl.utils import ReplayMemory, logger
from parl.utils.window_stat import WindowStat


class QModel(parl.Model):
    def __init__(self, obs_dim, act_dim):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(obs_dim, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, act_dim)
        )

    def forward(self, obs):
        return self.layers(obs)


class QAgent(parl.Agent):
    """The algorithm works on tensors. The agent turns arrays into tensors, and back."""

    def predict(self, obs):
        return int(self.alg.predict(torch.tensor(obs, device=self.alg.device)).argmax())

    def learn(self, batch):
        return self.alg.learn(*(torch.tensor(part, device=self.alg.device) for part in batch))


def main(steps, seed):
    env = CompatWrapper(gymnasium.make("CartPole-v1"))
    env.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    obs_dim, act_dim = env.observation_space.shape[0], env.action_space.n
    agent = QAgent(DQN(QModel(obs_dim, act_dim), gamma=0.99, lr=2e-3))
    memory, scores = ReplayMemory(50_000, obs_dim, act_dim=0), WindowStat(10)

    obs, score = env.reset(), 0
    for step in range(1, steps + 1):
        exploring = np.random.random() < max(0.05, 1 - step / 2000)
        action = np.random.randint(act_dim) if exploring else agent.predict(obs)
        next_obs, reward, done, info = env.step(action)
        # An episode that ran out of time did not end, so its last state still has a value.
        memory.append(obs, action, reward, next_obs, done and not info.get("TimeLimit.truncated"))
        obs, score = next_obs, score + reward
        if done:
            scores.add(score)
            obs, score = env.reset(), 0
        if step >= 500 and step % 2 == 0:
            agent.learn(memory.sample_batch(64))
        if step % 100 == 0:
            agent.alg.sync_target()
        if step % 1000 == 0:
            logger.info(f"step {step}: mean score {scores.mean:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))

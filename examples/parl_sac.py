"""SAC on Pendulum through PARL's interface, on Paddle. It needs the `paddle` extra."""

import argparse

import gymnasium
import numpy as np
import paddle
from paddle import nn

import parl
from parl.algorithms import SAC
from parl.env import ActionMappingWrapper, CompatWrapper
from parl.utils import ReplayMemory, logger

WARM_UP = 400  # steps of random actions


def mlp(inputs, outputs):
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, outputs)
    )


class SacModel(parl.Model):
    def __init__(self, obs_dim, act_dim):
        super().__init__()
        self.actor = mlp(obs_dim, 2 * act_dim)
        self.critics = nn.LayerList([mlp(obs_dim + act_dim, 1) for _ in range(2)])

    def policy(self, obs):
        mean, log_std = self.actor(obs).chunk(2, axis=1)
        return mean, log_std.clip(-20, 2)

    def value(self, obs, action):
        both = paddle.concat([obs, action], axis=1)
        return self.critics[0](both), self.critics[1](both)

    def get_actor_params(self):
        return self.actor.parameters()

    def get_critic_params(self):
        return self.critics.parameters()


class SacAgent(parl.Agent):
    def sample(self, obs):
        action, _ = self.alg.sample(paddle.to_tensor(obs[None]))
        return action.numpy()[0]

    def learn(self, batch):
        return self.alg.learn(*map(paddle.to_tensor, batch))


def main(episodes, seed):
    # The agent acts in [-1, 1], which the wrapper stretches to the environment's bounds.
    env = ActionMappingWrapper(CompatWrapper(gymnasium.make("Pendulum-v1")))
    env.seed(seed)
    np.random.seed(seed)
    paddle.seed(seed)
    obs_dim, act_dim = env.observation_space.shape[0], env.action_space.shape[0]
    model = SacModel(obs_dim, act_dim)
    agent = SacAgent(SAC(model, gamma=0.98, tau=0.02, alpha=0.1, actor_lr=2e-3, critic_lr=2e-3))
    memory = ReplayMemory(100_000, obs_dim, act_dim)

    for episode in range(1, episodes + 1):
        obs, done, score = env.reset(), False, 0
        while not done:
            warm = len(memory) >= WARM_UP
            action = agent.sample(obs) if warm else np.random.uniform(-1, 1, act_dim)
            next_obs, reward, done, _ = env.step(action)
            memory.append(obs, action, reward, next_obs, False)  # Pendulum only runs out of time
            obs, score = next_obs, score + reward
            if warm:
                agent.learn(memory.sample_batch(128))
        logger.info(f"episode {episode}: score {score:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=25)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))

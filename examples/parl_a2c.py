"""A2C on CartPole through PARL's interface, with actors in other processes or on a cluster."""

import argparse

import gymnasium
import numpy as np
import torch
from torch import nn

import parl
from parl.algorithms import A2C
from parl.env import CompatWrapper, VectorEnv
from parl.env.atari_wrappers import MonitorEnv
from parl.utils import logger
from parl.utils.window_stat import WindowStat

CONFIG = {"vf_loss_coeff": 0.5, "learning_rate": 3e-3}
ENVS, UNROLL, GAMMA = 8, 10, 0.98  # each actor steps 8 environments 10 times for an update


class ActorCritic(parl.Model):
    def __init__(self):
        super().__init__()
        self.actor = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 2))
        self.critic = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 1))

    def policy(self, obs):
        return self.actor(obs)

    def value(self, obs):
        return self.critic(obs).squeeze(1)

    def policy_and_value(self, obs):
        return self.policy(obs), self.value(obs)


@parl.remote_class(wait=False)  # calls return futures, so the actors work at the same time
class Actor:
    def __init__(self, seed):
        torch.manual_seed(seed)
        envs = [MonitorEnv(CompatWrapper(gymnasium.make("CartPole-v1"))) for _ in range(ENVS)]
        for index, env in enumerate(envs):
            env.seed(seed * ENVS + index)
        self.envs = VectorEnv(envs)
        self.obs = torch.tensor(np.array(self.envs.reset()))
        self.model = ActorCritic()

    @torch.no_grad()
    def sample(self, weights):
        """Return observations, actions, advantages and returns, and the finished games' scores."""
        self.model.set_weights(weights)
        steps = []
        for _ in range(UNROLL):
            logits, values = self.model.policy_and_value(self.obs)
            actions = torch.distributions.Categorical(logits=logits).sample()
            obs, rewards, dones, _ = self.envs.step(actions.tolist())
            steps.append((self.obs, actions, values, torch.tensor(rewards), torch.tensor(dones)))
            self.obs = torch.tensor(np.array(obs))

        rows, returns = [], self.model.value(self.obs)
        for obs, actions, values, rewards, dones in reversed(steps):
            returns = rewards + GAMMA * ~dones * returns
            rows.append((obs, actions, returns - values, returns))
        scores = [score for env in self.envs.envs for score, _ in env.next_episode_results()]
        return [torch.cat(column).numpy() for column in zip(*rows, strict=True)], scores


def main(address, actors, updates, seed):
    parl.connect(address)
    torch.manual_seed(seed)
    alg, scores = A2C(ActorCritic(), CONFIG), WindowStat(20)
    team = [Actor(seed * actors + index) for index in range(actors)]

    for update in range(1, updates + 1):
        weights = alg.get_weights()
        futures = [actor.sample(weights) for actor in team]
        batches, finished = zip(*(future.get() for future in futures), strict=True)
        batch = [torch.tensor(np.concatenate(parts)) for parts in zip(*batches, strict=True)]
        alg.learn(*batch, lr=CONFIG["learning_rate"], entropy_coeff=-0.01)
        for score in np.concatenate(finished):
            scores.add(score)
        if update % 50 == 0:
            logger.info(f"update {update}: mean score {scores.mean:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--address", default="local", help="or the host:port of an xparl cluster")
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--updates", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))

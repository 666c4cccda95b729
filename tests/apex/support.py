"""Ape-X's parts joined in one process, where a seed decides everything."""

import numpy as np
import torch

from kraal.envs.pathfinding import HeuristicPolicy, Worlds, score
from kraal.pathfinding.policy import build_policy
from kraal.pathfinding.replay import Replay
from kraal.pathfinding.settings import PRESETS, ApexSettings
from kraal.pathfinding.update import QLearning
from kraal.pathfinding.worker import Worker
from kraal.training import ActorSetup

SMALL = {"hidden_size": 32, "state_size": 16, "env_num": 8, "sample_batch_actions": 200}
SMALL_DHC = PRESETS["dhc"] | {
    "hidden_size": 4,
    "state_size": 8,
    "burn_in_steps": 3,
    "actor_num": 1,
    "env_num": 4,
}
QUICK = {"lr": 5e-3, "target_update_interval": 5, "env_num": 32, "train_batch_sequences": 32}
PUBLISHED = {"reward": "environment", "gamma": 0.99, "n_step": 2, "epsilon_spread": 7}
WORTH = [3, 2.895, 2.791]  # of being 1, 2 and 3 steps from the goal


def make_settings(**changes):
    return ApexSettings(**SMALL | changes)


def make_worker(settings, index=0):
    return Worker(ActorSetup(settings, None, None, index, [settings.seed]), 0)


class System:
    def __init__(self, **changes):
        self.settings = settings = make_settings(**changes)
        torch.manual_seed(settings.seed)
        self.algorithm, self.replay = QLearning(settings, "cpu"), Replay(settings, [settings.seed])
        self.worker = make_worker(settings)
        self.worker.set_weights(self.algorithm.policy_weights())

    def episodes(self, levels, count):
        episodes = []
        while len(episodes) < count:
            episodes += self.worker.play(levels)[1]
        return episodes

    def train(self, levels, updates, updates_per_rollout=4):
        """Return the greedy policy."""
        algorithm, replay = self.algorithm, self.replay
        replay.add(self.episodes(levels, 8))
        for update in range(updates):
            if update % updates_per_rollout == 0:
                self.worker.set_weights(algorithm.policy_weights())
                replay.add(self.worker.play(levels)[1])
            batch = replay.sample()
            result = algorithm.update(batch, self.settings.lr * (1 - update / updates))
            replay.update(batch.ids, result.priorities)
        return build_policy(self.settings.model_dump(), algorithm.policy_weights())


def first_values(policy, instances):
    """Each agent's best Q-value at the start."""
    worlds = Worlds(len(instances), np.random.default_rng(0))
    for index, instance in enumerate(instances):
        worlds.load(index, instance)
    state = policy.initial_state(worlds.offsets[-1])
    return policy.forward(worlds.observe(), worlds.neighbours(), state).q.max(axis=1)


def values_by_distance(policy, maps):
    values, distances = first_values(policy, maps), score(HeuristicPolicy(), maps).steps
    return [values[distances == distance].mean() for distance in (1, 2, 3)]


def chi_squared(counts, chances):
    expected = np.sum(counts) * np.asarray(chances) / np.sum(chances)
    return ((counts - expected) ** 2 / expected).sum()

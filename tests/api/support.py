"""Actors in the test's own process, since starting a real one takes longer than most tests."""

from contextlib import contextmanager
from unittest import mock

import torch

from kraal import remote
from tests.ppo.support import InlineActor


class InlineAnything(InlineActor):
    def __init__(self, cls, *args):
        with torch.random.fork_rng():
            super().__init__(getattr(cls, "_original", cls), *args)


@contextmanager
def inline_actors():
    with (
        mock.patch.object(remote, "spawn", InlineAnything),
        mock.patch.object(remote, "put", lambda value: value),
    ):
        yield


def play(policy, env, episodes=20, masks=False):
    """Return the mean score of `policy.act` on the environment as its user has it."""
    total = 0.0
    for seed in range(episodes):
        (obs, info), reward, over = env.reset(seed=seed), 0.0, False
        policy.reset()
        while not over:
            mask = env.action_masks() if masks else None
            action = policy.act(obs, info, reward, action_mask=mask)
            obs, reward, terminated, truncated, info = env.step(action)
            total, over = total + reward, terminated or truncated
    return total / episodes

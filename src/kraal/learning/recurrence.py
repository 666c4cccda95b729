"""What a recurrent policy remembers, built the same way for the actor and for the learner."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

__all__ = ["Hints", "Memory", "replay_memory"]


class Memory(NamedTuple):
    """A recurrent model's inputs besides the observations, for B unrolls of T rows."""

    hints: Any  # [B * T, hints] the previous action and reward; zero at an episode's start
    keep: Any  # [B, T] 0.0 where the state is cleared before the row, else 1.0
    state: Any  # [B, state] from before each unroll's first row


@dataclass(frozen=True)
class Hints:
    """Which parts of one step the policy is told at the next."""

    act_dim: int
    action: bool = True
    reward: bool = True

    @property
    def size(self) -> int:
        return self.action * self.act_dim + self.reward

    def after(
        self,
        actions: np.ndarray,  # [N]
        rewards: np.ndarray,  # [N]
    ) -> np.ndarray:  # [N, size] the one-hot action, then the reward clipped to [-1, 1]
        hints = np.zeros((len(actions), self.size), np.float32)
        if self.action:
            hints[np.arange(len(actions)), actions] = 1
        if self.reward:
            hints[:, -1] = np.clip(rewards, -1, 1)
        return hints


def replay_memory(
    start: np.ndarray,  # [B, hints + state] what the actor carried into each unroll
    next_hints: np.ndarray,  # [B * T, hints] what each row passed on
    dones: np.ndarray,  # [B * T]
) -> Memory:
    """Rebuild, for whole unrolls, the inputs that the actor saw one row at a time."""
    unrolls, size = len(start), next_hints.shape[1]
    keep = np.ones((unrolls, len(dones) // unrolls), np.float32)
    keep[:, 1:] = ~dones.reshape(keep.shape)[:, :-1]
    passed = next_hints.reshape(*keep.shape, size)
    hints = np.concatenate([start[:, None, :size], passed[:, :-1]], axis=1) * keep[:, :, None]
    return Memory(hints.reshape(len(dones), size), keep, start[:, size:])

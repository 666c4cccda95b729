"""What a recurrent policy remembers, built the same way for the actor and for the learner."""

import sys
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
    choices: tuple[int, ...] = ()  # as in `Spaces`, for actions that are rows

    @property
    def size(self) -> int:
        return self.action * self.act_dim + self.reward

    def after(
        self,
        actions: Any,  # [N] or [N, columns]; an index of -1 stands for no action
        rewards: Any,  # [N]
    ) -> Any:  # [N, size] one-hot choices, then continuous values and the reward, within [-1, 1]
        """Takes NumPy's arrays, or PyTorch's tensors so that an exported graph includes it."""
        xp = np if isinstance(actions, np.ndarray) else sys.modules["torch"]
        sizes = (self.act_dim,) if actions.ndim == 1 else self.choices
        rows = actions[:, None] if actions.ndim == 1 else actions
        columns = [rows[:, [place]] == xp.arange(size) for place, size in enumerate(sizes)]
        columns += [rows[:, len(sizes) :].clip(-1, 1), rewards[:, None].clip(-1, 1)]
        hints = xp.concatenate([xp.asarray(each, dtype=xp.float32) for each in columns], 1)
        first = 0 if self.action else self.act_dim
        return hints[:, first : first + self.size]

    def memory_of(self, carried: np.ndarray) -> Memory:  # [N, size + state]
        """Return one step's inputs from what an actor carries: zeros at an episode's start."""
        keep = np.ones((len(carried), 1), np.float32)
        return Memory(carried[:, : self.size], keep, carried[:, self.size :])

    def carry(
        self, actions: np.ndarray, rewards: np.ndarray, dones: np.ndarray, state: np.ndarray
    ) -> np.ndarray:  # [N, size + state]
        return np.hstack([self.after(actions, rewards), state]) * ~dones[:, None]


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

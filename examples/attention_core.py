"""A memory of your own: attention over the last few steps.

python examples/attention_core.py
"""

import gymnasium
import numpy as np
import torch
from torch import Tensor, nn

import kraal

State = tuple[Tensor, Tensor]  # the last steps [B, window, width], and which are real [B, window]


class WindowAttention(nn.Module):
    """Each step attends to itself and to the `window` steps before it, within its own episode."""

    def __init__(self, features: int, window: int = 8, width: int = 32, heads: int = 4) -> None:
        super().__init__()
        self.window, self.width, self.heads = window, width, heads
        self.embed = nn.Sequential(nn.Linear(features, width), nn.LayerNorm(width))
        self.project = nn.Linear(width, 3 * width)
        self.by_age = nn.Parameter(torch.randn(heads, window + 1))  # what each head likes to see

    def initial_state(self, rows: int) -> State:
        steps = torch.zeros(rows, self.window, self.width)
        return steps, torch.zeros(rows, self.window, dtype=torch.bool)

    def forward(self, features: Tensor, state: State, first: Tensor) -> tuple[Tensor, State]:
        past, real = state
        steps = torch.cat([past, self.embed(features).transpose(0, 1)], 1)  # [B, window + T, width]
        # Number each step's episode. The one under way is 0, and -1 marks an empty place.
        episodes = torch.cat([real.long() - 1, first.T.long().cumsum(1)], 1)
        times = torch.arange(steps.shape[1], device=steps.device)
        ages = times[self.window :, None] - times  # [T, window + T]
        same_episode = episodes[:, self.window :, None] == episodes[:, None]
        seen = same_episode & (ages >= 0) & (ages <= self.window)  # [B, T, window + T]

        parts = self.project(steps).unflatten(2, (3, self.heads, -1))
        queries, keys, values = parts.permute(2, 0, 3, 1, 4)  # each [B, heads, window + T, size]
        scores = queries[:, :, self.window :] @ keys.mT / keys.shape[-1] ** 0.5
        scores = scores + self.by_age[:, ages.clamp(0, self.window)]
        recalled = scores.masked_fill(~seen[:, None], -1e9).softmax(-1) @ values
        real = episodes[:, -self.window :] == episodes[:, -1:]
        state = steps[:, -self.window :] * real[..., None], real
        return recalled.permute(2, 0, 1, 3).flatten(2), state


class Echo(gymnasium.Env):
    """Name the symbol of two steps ago. Guessing scores 2.5 of 10."""

    observation_space = action_space = gymnasium.spaces.Discrete(4)

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[np.int64, dict]:
        super().reset(seed=seed)
        self.symbols, self.t = self.np_random.integers(4, size=13), 0
        return self.symbols[0], {}

    def step(self, action: int) -> tuple[np.int64, float, bool, bool, dict]:
        reward = float(self.t >= 2 and action == self.symbols[self.t - 2])
        self.t += 1
        return self.symbols[self.t], reward, self.t == 12, False, {}


if __name__ == "__main__":
    result = kraal.train("ppo", Echo, core=WindowAttention, target_reward=8, total_steps=100_000)
    print("Mean score:", kraal.evaluate(result.policy).mean)

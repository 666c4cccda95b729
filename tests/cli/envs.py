"""Environments for the command's tests, beyond the shared probes."""

import threading

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.probes import Probe


class Uneven(Probe):
    """Pays 1 a step, in games of 1 step and of 30 in turn."""

    games = 0

    def outcome(self, action):
        over = self.t == (30 if self.games % 2 else 1)
        self.games += over
        return 1.0, over, False


class Endless(Probe):
    def outcome(self, action):
        print("a talkative environment")
        return 2.0, False, False


class PaysAction(Probe):
    """Pays the action's index for 20 steps, and draws a bar that grows, on odd sides."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def outcome(self, action):
        return float(action), self.t == 20, False

    def render(self):
        picture = np.zeros((301, 41, 3), np.uint8)
        picture[:, : 2 * self.t + 1, 0] = 255
        return picture


class Lopsided(Probe):
    """Continuous, with unequal bounds. It pays the sum of its action."""

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Box(np.float32([10, -3]), np.float32([20, -1]))

    def outcome(self, action):
        return float(action.sum()), True, False


class Stalls(Probe):
    released = threading.Event()

    def outcome(self, action):
        return float(self.released.wait(60)), True, False


for each in (Uneven, Endless, PaysAction, Lopsided, Stalls):
    gymnasium.register(f"Cli{each.__name__}-v0", each)

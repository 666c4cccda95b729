"""Cheap environments for cheap_envs.py."""

import gymnasium
import numpy as np
from gymnasium import spaces


def many_cartpoles():
    return gymnasium.make_vec("CartPole-v1", 256, vectorization_mode="vector_entry_point")


class PictureAndVector(gymnasium.Wrapper):
    """CartPole, beside a picture that shows where the cart is."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))
        picture = spaces.Box(0, 255, (42, 42), np.uint8)
        self.observation_space = spaces.Dict(picture=picture, vector=self.env.observation_space)

    def show(self, vector):
        picture = np.full((42, 42), 100, np.uint8)
        picture[:, int(np.clip(21 + 8 * vector[0], 0, 41))] = 255
        return {"picture": picture, "vector": vector}

    def reset(self, *, seed=None, options=None):
        obs, info = self.env.reset(seed=seed)
        return self.show(obs), info

    def step(self, action):
        obs, *rest = self.env.step(action)
        return self.show(obs), *rest

"""Small tasks on which a replay, hindsight, demonstrations or a bonus make the difference."""

import gymnasium
import numpy as np
from gymnasium import spaces


class FlipBits(gymnasium.Env):
    """Turn one row of bits into another, a bit at a time. Each step that fails pays -1."""

    def __init__(self, bits=8):
        row = spaces.MultiBinary(bits)
        self.observation_space = spaces.Dict({"achieved_goal": row, "desired_goal": row})
        self.action_space, self.bits = spaces.Discrete(bits), bits

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        return {"achieved_goal": self.state, "desired_goal": self.goal}  # it reuses its arrays

    def step(self, action):
        self.state[action] ^= 1
        self.steps += 1
        done = self.compute_terminated(self.state, self.goal, {})
        reward = self.compute_reward(self.state, self.goal, {})
        return self.observe(), reward, done, self.steps == self.bits, {"is_success": done}

    def compute_reward(self, achieved, desired, info):
        return self.compute_terminated(achieved, desired, info) - 1.0

    def compute_terminated(self, achieved, desired, info):
        return bool((achieved == desired).all())


class Reach(gymnasium.Env):
    """Move a point to within 0.1 of a goal in four dimensions, and keep it there."""

    point = spaces.Box(-1, 1, (4,))
    observation_space = spaces.Dict({"achieved_goal": point, "desired_goal": point})
    action_space = point

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(-1, 1, (2, 4)).astype(np.float32)
        self.steps = 0
        return {"achieved_goal": self.place, "desired_goal": self.goal}, {}

    def step(self, action):
        self.place, self.steps = (self.place + 0.4 * action).clip(-1, 1), self.steps + 1
        reward = self.compute_reward(self.place[None], self.goal[None], [{}])[0]
        obs = {"achieved_goal": self.place, "desired_goal": self.goal}
        return obs, reward, False, self.steps == 10, {"is_success": reward == 0}

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (np.linalg.norm(achieved - desired, axis=1) > 0.25)  # only for batches


class Lock(gymnasium.Env):
    """Each place has one right action of three. A wrong one ends it, and the last place pays."""

    action_space = spaces.Discrete(3)

    def __init__(self, length=12):
        self.observation_space, self.length = spaces.Discrete(length + 1), length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return self.place, {}

    def step(self, action):
        right = action == opens_the_lock(self.place)
        self.place += int(right)
        opened = self.place == self.length
        return self.place, float(opened), opened or not right, False, {}


def opens_the_lock(place):
    return (place * place + place // 2) % 3


class Corridor(Lock):
    """A wrong action leads back to the start, and time runs out after twice the length."""

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.steps += 1
        self.place = self.place + 1 if action == opens_the_lock(self.place) else 0
        opened = self.place == self.length
        return self.place, float(opened), opened, self.steps == 2 * self.length, {}


class Gamble(gymnasium.Env):
    """One step. Action 0 pays `sure`, and action 1 pays 10 one time in ten."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, sure):
        self.sure = sure

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, 10.0 * (self.np_random.random() < 0.1) if action else self.sure, True, False, {}


def played(env, function, count):
    """Return episodes as lists, with Minari's fields."""
    episodes = []
    for seed in range(count):
        episode = {"observations": [env.reset(seed=seed)[0]], "actions": [], "rewards": []}
        episode |= {"terminations": [], "truncations": []}
        while not any(episode["terminations"] + episode["truncations"]):
            action = function(episode["observations"][-1])
            obs, *outcome, _ = env.step(action)
            for values, value in zip(episode.values(), [obs, action, *outcome], strict=True):
                values.append(value)
        episodes.append(episode)
    return episodes

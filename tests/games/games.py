"""Small games with known answers."""

from typing import ClassVar

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from pettingzoo import AECEnv, ParallelEnv


class Turns(AECEnv):
    """The bookkeeping of PettingZoo's AEC interface. It never clears its sums, as many do not."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}
    possible_agents = ("player_0", "player_1")

    def reset(self, seed=None, options=None):
        self.rng, self.agents = np.random.default_rng(seed), list(self.possible_agents)
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "ab")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "ab")
        self.infos, self.t = {agent: {} for agent in self.agents}, 0
        self.agent_selection = self.agents[0]
        self.begin()

    def step(self, action):
        if self.terminations[self.agent_selection] or self.truncations[self.agent_selection]:
            return self._was_dead_step(action)
        self._clear_rewards()
        self.t += 1
        self.move(action)
        self._accumulate_rewards()
        self._deads_step_first()

    def render(self):
        return np.full((16, 16, 3), 20 * self.t, np.uint8)

    def begin(self):
        pass


class Scripted(Turns):
    """Each move of the script is (mover, rewards, who is out, who is late). All see the time."""

    def __init__(self, script, players=2):
        self.script, self.possible_agents = script, [f"p{index}" for index in range(players)]

    def observation_space(self, agent):
        return Box(0, 99, (2,))

    def action_space(self, agent):
        return Discrete(2)

    def observe(self, agent):
        return np.float32([self.t, int(agent[1])])

    def begin(self):
        self.agent_selection = f"p{self.script[0][0]}"

    def move(self, action):
        _, rewards, out, late = self.script[self.t - 1]
        self.rewards |= {f"p{i}": each for i, each in enumerate(rewards) if f"p{i}" in self.agents}
        self.terminations |= {f"p{index}": True for index in out}
        self.truncations |= {f"p{index}": True for index in late}
        if self.t < len(self.script):
            self.agent_selection = f"p{self.script[self.t][0]}"


class Nim(Turns):
    """Take one or two of 7 or 8 stones. Whoever takes the last wins, so leave a multiple of 3."""

    def observation_space(self, agent):
        return Dict(observation=Discrete(9), action_mask=MultiBinary(2))

    def action_space(self, agent):
        return Discrete(2, start=1)

    def begin(self):
        self.stones = int(self.rng.integers(7, 9))

    def observe(self, agent):
        return {"observation": self.stones, "action_mask": np.int8([1, self.stones > 1])}

    def move(self, action):
        assert 1 <= action <= self.stones, "an illegal move"
        self.stones -= action
        mover, other = sorted(self.agents, key=self.agent_selection.__ne__)
        if not self.stones:
            self.rewards |= {mover: 1, other: -1}
            self.terminations = dict.fromkeys(self.agents, True)
        self.agent_selection = other


class UnsignedNim(Nim):
    """A loss pays 0."""

    def move(self, action):
        super().move(action)
        self.rewards = {agent: max(0, each) for agent, each in self.rewards.items()}


def perfect_nim(obs):
    return obs["observation"] % 3 or 1


class RecallInTurns(Turns):
    """Each player is shown a bit at its first turn, and is paid for naming it at its second."""

    def observation_space(self, agent):
        return Box(-1, 1, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def begin(self):
        self.bits = self.rng.integers(2, size=2)

    def observe(self, agent):
        return np.float32([(2 * self.bits[int(agent[-1])] - 1) * (self.t < 2)])

    def move(self, action):
        if self.t > 2:
            self.rewards = dict.fromkeys(self.agents, float(action == self.bits[self.t - 3]))
        self.terminations = dict.fromkeys(self.agents, self.t == 4)
        self.agent_selection = self.agents[self.t % 2]


class EachForItself(RecallInTurns):
    def move(self, action):
        super().move(action)
        self.rewards[self.agent_selection] = 0


class OneRound(ParallelEnv):
    def reset(self, seed=None, options=None):
        self.agents, self.bit = list(self.possible_agents), np.random.default_rng(seed).integers(2)
        return self.observe(), {}

    def step(self, actions):
        obs, self.agents = self.observe(), []
        return obs, self.pay(actions), dict.fromkeys(actions, True), {}, {}


class Lopsided(OneRound):
    """Rock, paper, scissors, where rock beats scissors twice over. The equilibrium is 1:2:1."""

    possible_agents = ("player_0", "player_1")
    payoffs = np.array([[0, -1, 2], [1, 0, -1], [-2, 1, 0]])

    def observation_space(self, agent):
        return Discrete(2)

    def action_space(self, agent):
        return Discrete(3)

    def observe(self):
        return dict.fromkeys(self.agents, self.bit)

    def pay(self, actions):
        paid = self.payoffs[actions["player_0"], actions["player_1"]]
        return {"player_0": paid, "player_1": -paid}


class TwentyRounds(Lopsided):
    def reset(self, seed=None, options=None):
        self.rounds = 0
        return super().reset(seed)

    def step(self, actions):
        obs, self.rounds = self.observe(), self.rounds + 1
        self.agents = self.agents if self.rounds < 20 else []
        timed_out = dict.fromkeys(actions, not self.agents)
        return obs, self.pay(actions), dict.fromkeys(actions, False), timed_out, {}


class Unlike(OneRound):
    """The pointer names the bit that it sees, and the steerers steer by it. Each has its pay."""

    possible_agents = ("pointer", "steerer_0", "steerer_1")

    def observation_space(self, agent):
        return Discrete(2) if agent == "pointer" else Box(0, 1, (3,))

    def action_space(self, agent):
        return Discrete(3) if agent == "pointer" else Box(-np.inf, np.inf, (1,))

    def observe(self):
        return {a: self.bit if a == "pointer" else np.float32([self.bit] * 3) for a in self.agents}

    def state(self):
        return np.float32([self.bit, 7])

    def pay(self, actions):
        paid = {a: -abs(float(np.ravel(action)[0]) - self.bit) for a, action in actions.items()}
        return paid | {"pointer": 10.0 * (actions["pointer"] == self.bit)}

"""An agent that plays in environments of the same process."""

import time
from typing import Protocol

import numpy as np

from kraal._types import Report, StateDict
from kraal.collect.record import Unroll, UnrollWriter
from kraal.collect.stopwatch import Stopwatch
from kraal.envs import VectorEnv


class Agent(Protocol):
    """Whatever acts. For each step, call `act` and then `observe`, and pass the state along.

    A state is an array with a row for each episode, which only the agent understands.
    """

    def initial_state(self, rows: int) -> np.ndarray: ...

    def act(
        self, obs: np.ndarray, state: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
        """Return the actions, any extras that are to be recorded with them, and the state."""

    def observe(
        self, state: np.ndarray, actions: np.ndarray, rewards: np.ndarray, dones: np.ndarray
    ) -> np.ndarray:
        """Return the state for the next step. Where an episode ended, it is the initial one."""


def unroll(
    envs: VectorEnv,
    agent: Agent,
    state: np.ndarray,
    steps: int,
    rng: np.random.Generator,
    stopwatch: Stopwatch,
) -> tuple[Unroll, np.ndarray]:
    """Take this many steps in every row, and return their record and the agent's new state."""
    writer = UnrollWriter(envs.spaces, steps, state)
    for t in range(steps):
        state = take_step(envs, agent, state, writer, t, rng, stopwatch)
    return writer.finish(envs.obs), state


def take_step(
    envs: VectorEnv,
    agent: Agent,
    state: np.ndarray,
    writer: UnrollWriter,
    t: int,
    rng: np.random.Generator,
    stopwatch: Stopwatch,
) -> np.ndarray:
    """Take and record step `t` of an unroll, and return the agent's new state."""
    started = time.perf_counter()
    actions, extras, state = agent.act(envs.obs, state, rng)
    writer.add_actions(t, envs.obs, envs.active, actions, extras)
    chosen = time.perf_counter()
    step = envs.step(actions)
    stopwatch.add("inference", chosen - started)
    stopwatch.add("environment", time.perf_counter() - chosen)
    writer.add_outcomes(t, step.rewards, step.dones)
    for row, obs in step.final_obs.items():
        writer.add_final_obs(t, row, obs, step.truncated[row])
    return agent.observe(state, actions, step.rewards, step.dones)


class Player:
    """What an actor keeps between unrolls, and the methods that `SampleStream` calls."""

    def __init__(self, envs: VectorEnv, rng: np.random.Generator) -> None:
        self.envs, self.rng = envs, rng
        self._state = np.zeros((len(envs.obs), 0), np.float32)  # the agent's, once it has one
        self._stopwatch = Stopwatch()

    def play(self, agent: Agent, steps: int) -> Unroll:
        state = self._state if self._state.size else agent.initial_state(len(self.envs.obs))
        record, self._state = unroll(self.envs, agent, state, steps, self.rng, self._stopwatch)
        return record

    def get_metrics(self) -> Report:
        """Return the true scores and lengths of the episodes that ended since the last call."""
        return {**self.envs.scores.take(), "seconds": self._stopwatch.take()}

    def get_state(self) -> StateDict:
        rng = self.rng.bit_generator.state
        return {"envs": self.envs.get_state(), "rng": rng, "memory": self._state}

    def set_state(self, state: StateDict) -> bool:
        """Continue exactly from `state`, or say False and play fresh episodes."""
        self.rng.bit_generator.state = state["rng"]
        restored = self.envs.set_state(state["envs"])
        self._state = state["memory"] if restored else self._state[:, :0]
        return restored

    def close(self) -> None:
        self.envs.close()

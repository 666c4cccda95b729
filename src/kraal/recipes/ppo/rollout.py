"""One rollout: T steps of all rows in lockstep, with one pass of the network for each step."""

import numpy as np

from kraal.collect.acting import Agent
from kraal.collect.lockstep import Lockstep
from kraal.collect.record import Unroll, UnrollWriter
from kraal.training import Run


class Rollout:
    """`begin`, `extend` until it is `complete`, and `finish`. The agent must not change meanwhile.

    Attributes:
        state: The agent's, for the next step.
        final_states: The agent's after each time-out, had the episode gone on, by row and time.
    """

    def __init__(self, run: Run, envs: Lockstep, agent: Agent, rng: np.random.Generator) -> None:
        self._envs, self._agent, self._rng = envs, agent, rng
        self._spaces, self._steps = run.spaces, run.settings.sample_batch_steps
        self._stopwatch = run.metrics.stopwatch
        self.begin(agent.initial_state(len(envs.live)))

    def begin(self, state: np.ndarray) -> None:
        self.state, self.length = state, 0
        self.final_states: dict[tuple[int, int], np.ndarray] = {}
        self._writer = UnrollWriter(self._spaces, self._steps, state)

    @property
    def complete(self) -> bool:
        return self.length == self._steps

    def extend(self) -> None:
        """Take one step in every row. Those of a worker that is lost are inactive."""
        envs, agent, writer, t = self._envs, self._agent, self._writer, self.length
        obs, active = envs.read("obs"), envs.read("active")
        with self._stopwatch("inference"):
            actions, extras, state = agent.act(obs, self.state, self._rng)
        timed_out = envs.step(actions, last=t + 1 == self._steps)
        rewards, dones = envs.read("reward"), envs.read("done")
        writer.add_actions(t, obs, active & envs.live, actions, extras)
        writer.add_outcomes(t, rewards, dones)
        if timed_out:
            going_on = agent.observe(state, actions, rewards, np.zeros_like(dones))
            for row, final_obs in timed_out.items():
                writer.add_final_obs(t, row, final_obs, truncated=True)
                self.final_states[row, t] = going_on[row]
        self.state = agent.observe(state, actions, rewards, dones | ~envs.live)
        self.length = t + 1 if envs.live.any() else self._steps

    def finish(self) -> Unroll:
        return self._writer.finish(self._envs.read("obs"))

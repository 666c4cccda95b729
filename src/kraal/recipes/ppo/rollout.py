"""One rollout of T steps in all rows, for which either the learner or each worker acts."""

from collections.abc import Callable

import numpy as np

from kraal._types import Weights
from kraal.collect.acting import Agent
from kraal.collect.lockstep import Lockstep
from kraal.collect.record import Unroll, UnrollWriter, join
from kraal.models.dense_policy import draw_noise
from kraal.training import Run


class Rollout:
    """`begin`, `extend` until it is `complete`, and `finish`. The agent must not change meanwhile.

    All rows step together, with one pass of the network for each step.

    Attributes:
        state: The agent's, for the next step.
    """

    def __init__(self, run: Run, envs: Lockstep, agent: Agent, rng: np.random.Generator) -> None:
        self._envs, self._agent, self._rng = envs, agent, rng
        self._spaces, self._steps = run.spaces, run.settings.sample_batch_steps
        self._stopwatch = run.metrics.stopwatch
        self.begin(agent.initial_state(len(envs.live)))

    def begin(self, state: np.ndarray) -> None:
        self.state, self.length = state, 0
        self._writer = UnrollWriter(self._spaces, self._steps, state)

    @property
    def begun(self) -> bool:
        return self.length > 0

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
        for row, final_obs in timed_out.items():
            writer.add_final_obs(t, row, final_obs, truncated=True)
        self.state = agent.observe(state, actions, rewards, dones | ~envs.live)
        self.length = t + 1 if envs.live.any() else self._steps

    def finish(self) -> Unroll:
        return self._writer.finish(self._envs.read("obs"))


class WorkersRollout:
    """The same for a dense policy, which costs less in each worker than a message would.

    The learner still draws the noise, so the actions do not depend on where they are chosen.
    """

    def __init__(
        self, run: Run, envs: Lockstep, weights: Callable[[], Weights], rng: np.random.Generator
    ) -> None:
        self._envs, self._weights, self._rng = envs, weights, rng
        self._spaces, self._steps = run.spaces, run.settings.sample_batch_steps
        self._workers, self._stopwatch = run.settings.actor_num, run.metrics.stopwatch
        self.begin(np.zeros((len(envs.live), 0), np.float32))

    def begin(self, state: np.ndarray) -> None:
        self.state, self.begun, self.complete = state, False, False
        self._rollouts: dict[int, Unroll] = {}

    def extend(self) -> None:
        weights = noise = None
        if not self.begun:
            weights = dict(self._weights())
            with self._stopwatch("inference"):
                noise = draw_noise(self._spaces, (self._steps, len(self.state)), self._rng)
        self.begun = True
        self.complete = self._envs.play(self._rollouts, weights, noise)

    def finish(self) -> Unroll:
        """The rows of a worker that is lost are inactive."""
        return join([self._rollouts.get(index) or self._idle() for index in range(self._workers)])

    def _idle(self) -> Unroll:
        spaces, rows = self._spaces, len(self.state) // self._workers
        writer = UnrollWriter(spaces, self._steps, self.state[:rows])
        logits = np.zeros((rows, spaces.act_dim + spaces.continuous_dim), np.float32)
        writer.add_actions(
            0, writer.obs[0], writer.active[0], writer.actions[0], {"behaviour_logits": logits}
        )
        return writer.finish(writer.obs[0])

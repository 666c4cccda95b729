"""PPO's worker: a process that steps its environments by the actions or weights that it is sent."""

import time

import numpy as np

from kraal._types import Report, StateDict, Weights
from kraal.collect.acting import take_step
from kraal.collect.record import Unroll, UnrollWriter
from kraal.collect.setup import ActorSetup
from kraal.collect.shared import Window
from kraal.collect.stopwatch import Stopwatch
from kraal.envs import Spaces
from kraal.models.dense_policy import DenseAgent

PLAY_S = 0.25  # a slow rollout takes several calls, each of which shows that the worker is alive

# The records, the last observations of time-outs, scores, and the seconds taken.
StepReply = tuple[bytes | None, dict[int, np.ndarray], Report, float]
# The rollout once it is whole, scores, and the seconds of each activity.
PlayReply = tuple[Unroll | None, Report, dict[str, float]]


def record_type(spaces: Spaces) -> np.dtype:
    """What one row shows after a step. `obs` starts a new episode if it was reset."""
    obs = ("obs", spaces.obs_dtype, spaces.obs_shape)
    return np.dtype([obs, ("reward", np.float32), ("done", bool), ("active", bool)], align=True)


class EnvWorker:
    """Call `join`, and then either `step` or `play` again and again.

    Records are None in a reply if they are in shared memory. Arrays travel as bytes, since
    pickling a small one takes longer than a cheap environment's step.
    """

    def __init__(self, setup: ActorSetup) -> None:
        self._envs = setup.make_envs()
        self._records = np.zeros(len(self._envs.obs), record_type(self._envs.spaces))
        self._action_type = self._envs.spaces.action_type
        self._shared = False
        self._agent: DenseAgent | None = None
        self._rng, self._stopwatch = np.random.default_rng(setup.seed), Stopwatch()

    def join(self, window: Window | None, state: StateDict | None) -> tuple[bytes | None, bool]:
        """Show the first observations. Also say False if `state` could not be restored."""
        if window is not None and (records := window.open()) is not None:
            self._records, self._shared = records, True
        restored = state is None or self._envs.set_state(state)
        self._envs.scores.take()  # games that ended after `state` will be played again
        return self._show(), restored

    def step(self, actions: bytes) -> StepReply:
        start = time.perf_counter()
        step = self._envs.step(np.frombuffer(actions, self._action_type))
        seconds = time.perf_counter() - start
        self._records["reward"], self._records["done"] = step.rewards, step.dones
        timed_out = {index: obs for index, obs in step.final_obs.items() if step.truncated[index]}
        return self._show(), timed_out, self._envs.scores.take(), seconds

    def play(self, weights: Weights | None, noise: np.ndarray | None) -> PlayReply:
        """Begin a rollout with a dense policy and its noise [T, B, ...], or with None go on."""
        agent = self._agent = self._agent or DenseAgent(self._envs.spaces)
        state, pause_at = agent.initial_state(len(self._records)), time.monotonic() + PLAY_S
        if weights is not None and noise is not None:
            agent.set_weights(weights)
            agent.noise, self._times = iter(noise), iter(range(len(noise)))
            self._writer = UnrollWriter(self._envs.spaces, len(noise), state)
        for t in self._times:
            take_step(self._envs, agent, state, self._writer, t, self._rng, self._stopwatch)
            if time.monotonic() > pause_at:
                return None, self._envs.scores.take(), self._stopwatch.take()
        return self._writer.finish(self._envs.obs), self._envs.scores.take(), self._stopwatch.take()

    def _show(self) -> bytes | None:
        self._records["obs"], self._records["active"] = self._envs.obs, self._envs.active
        return None if self._shared else self._records.tobytes()

    def get_state(self) -> StateDict:
        return self._envs.get_state()

    def close(self) -> None:
        self._records = self._records.copy()  # lets go of the shared memory
        self._envs.close()

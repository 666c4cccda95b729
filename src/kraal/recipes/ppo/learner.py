"""The learner: collects a rollout from all its workers, and trains on it."""

import time

from kraal._types import StateDict, Weights
from kraal.collect.env_worker import EnvWorker
from kraal.collect.lockstep import Lockstep
from kraal.errors import require_numbers
from kraal.models.agent import NetworkAgent
from kraal.models.dense_policy import is_dense
from kraal.recipes.cloning import clone
from kraal.recipes.ppo.rollout import Rollout, WorkersRollout
from kraal.recipes.ppo.trainer import PpoTrainer
from kraal.training import Run

SLICE_S = 0.5  # a slow rollout is collected in slices, so that the run can stop between them


class PpoLearner(PpoTrainer):
    """Its saved state is always that from before the current rollout, which can be taken again."""

    def __init__(self, run: Run) -> None:
        self.envs = Lockstep(run, run.start_pool(EnvWorker), run.spaces)
        super().__init__(run)
        self.rollout: Rollout | WorkersRollout
        if is_dense(run.spaces, run.encoder, self.settings.core):
            self.rollout = WorkersRollout(run, self.envs, self.policy_weights, self.rng)
        else:
            # Values with a trunk of their own, or a memory, wait for one pass over the rollout.
            shared = self.network.value_trunk is None and self.network.memory is None
            agent = NetworkAgent(self.network, with_values=shared)
            self.rollout = Rollout(run, self.envs, agent, self.rng)
        self._note_start()

    def step(self) -> None:
        if not self.collect():
            return
        unroll = self.rollout.finish()
        if unroll.active.any():
            with self.metrics.stopwatch("learning"):
                self.train_on(unroll)
            self.metrics.set(policy_lag=0)
        self.metrics.steps += int(unroll.active.sum())
        for report in self.envs.take_reports():
            self.metrics.add_report(report)
        self.rollout.begin(self.rollout.state)
        self._note_start()

    def collect(self) -> bool:
        """Go on with the rollout for a moment, and say whether it is complete."""
        rollout, envs, exact = self.rollout, self.envs, self.settings.deterministic
        if not rollout.begun and not envs.assemble():
            return False
        pause_at = time.monotonic() + SLICE_S
        while not rollout.complete:
            rollout.extend()
            if exact and (not envs.live.all() or (rollout.complete and not envs.save_states())):
                self._rewind()
                return False
            if time.monotonic() >= pause_at:
                break
        return rollout.complete

    def _note_start(self) -> None:
        """Note where the next rollout starts. Collecting it changes no more than this."""
        self._weights = super().policy_weights()
        require_numbers(self._weights)
        self._start: StateDict = {"rng": self.rng.bit_generator.state, "memory": self.rollout.state}

    def _rewind(self) -> None:
        self.rng.bit_generator.state = self._start["rng"]
        self.rollout.begin(self._start["memory"])
        self.envs.rewind()

    def policy_weights(self) -> Weights:
        return self._weights

    def start_from(self, weights: Weights, state: StateDict | None) -> None:
        super().start_from(weights, state)
        self._note_start()

    def take_demonstrations(self, run: Run) -> None:
        clone(self.network, self.rewards, run)
        self._note_start()

    def get_state(self) -> StateDict:
        return super().get_state() | self._start | {"workers": self.envs.states}

    def set_state(self, state: StateDict) -> None:
        super().set_state(state)
        if self.settings.deterministic:  # otherwise episodes start afresh
            self.envs.states = state["workers"]
            self.rollout.begin(state["memory"])
        self._note_start()

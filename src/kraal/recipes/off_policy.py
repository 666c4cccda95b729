"""The learner that SAC and DQN share: it stores rollouts, updates, and offers the new policy."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
from torch import Tensor

from kraal._types import StateDict, Weights
from kraal.collect.pool import ActorPool
from kraal.envs import STACKED_FRAMES, Spaces
from kraal.envs._goals import GOALS_PER_STEP
from kraal.models.q_network import QNetwork
from kraal.models.soft_actor_critic import SquashedPolicy
from kraal.models.weights import copy_weights, load_weights
from kraal.ops.on_torch import upload
from kraal.recipes.experience import Experience
from kraal.settings.replay import ReplaySettings, row_bytes
from kraal.training import Run, SampleStream, footprint
from kraal.training.footprint import Need

# A rollout's steps are counted in slices worth this many updates. However long it is, the run then
# answers Ctrl-C at once, and no checkpoint holds steps whose updates are still owed.
UPDATES_PER_SLICE = 10


class OffPolicyLearner(ABC):
    """A subclass builds its algorithm, and then calls `publish`. Its actors are `ReplayActor`s."""

    def __init__(
        self,
        run: Run,
        pool: ActorPool,
        network: QNetwork | SquashedPolicy,
        return_deviation: float,  # that rewards are scaled to
        priority_alpha: float = 0.0,
    ) -> None:
        self.settings, self.metrics, self.device = run.settings, run.metrics, run.device
        self.network, self.experience = network, Experience(run, return_deviation, priority_alpha)
        self._stream = SampleStream(run, pool)
        self._uncounted = 0  # steps of the last rollout

    @property
    @abstractmethod
    def updates(self) -> int: ...

    @abstractmethod
    def update(self) -> None:
        """Learn from one batch."""

    @abstractmethod
    def exploration(self) -> float:
        """Return what the actors' `sample` is given. At 1, every action is random."""

    def take_demonstrations(self, run: Run) -> None:
        episodes, run.demonstrations = run.demonstrations or [], None
        self.experience.add_demonstrations(episodes)
        for episode in episodes:
            self.network.standardise.observe(episode.obs[:, 0])

    def step(self) -> None:
        settings, metrics = self.settings, self.metrics
        if not self._uncounted and not self._take_sample():
            return
        with metrics.stopwatch("learning"):
            size = math.ceil(min(self._uncounted, UPDATES_PER_SLICE / settings.updates_per_step))
            self._uncounted -= size
            metrics.steps += size
            due = round((metrics.steps - settings.learning_starts) * settings.updates_per_step)
            while self.updates < due:
                self.update()
            metrics.set(updates=self.updates, replay_rows=len(self.experience.replay.rows))
        if not self._uncounted:
            with metrics.stopwatch("transfer"):
                self.publish()

    def _take_sample(self) -> bool:
        if (sample := self._stream.get()) is None:
            return False
        unroll, relabelled = sample.data
        with self.metrics.stopwatch("learning"):
            self.network.standardise.observe(self.experience.add(unroll, relabelled, sample.actor))
        self._uncounted = int(unroll.active.sum())
        self.metrics.add(policy_lag=self.updates - sample.version)
        if self.settings.scale_rewards:
            self.metrics.set(reward_scale=self.experience.scale.divisor)
        return True

    def tensor(self, array: np.ndarray) -> Tensor:
        return upload(array, self.device)

    def publish(self) -> None:
        warming_up = self.metrics.steps < self.settings.learning_starts
        exploration = 1.0 if warming_up and not self.settings.init_from else self.exploration()
        self._stream.publish(self.policy_weights(), self.updates, exploration)

    def policy_weights(self) -> Weights:
        return copy_weights(self.network)

    def start_from(self, weights: Weights, state: StateDict | None) -> None:
        load_weights(self.network, weights)
        if state is not None:  # its values were learnt at that scale
            self.experience.scale.set_state(state["experience"]["scale"], episodes_go_on=False)
        self.publish()

    def get_state(self) -> StateDict:
        return {
            "experience": self.experience.get_state(),
            "uncounted": self._uncounted,
            "stream": self._stream.get_state(),
        }

    def set_state(self, state: StateDict) -> None:
        """A subclass restores its algorithm first."""
        self.experience.set_state(state["experience"])
        self._uncounted = state["uncounted"]
        self.publish()
        self._stream.set_state(state["stream"])


def replay_needs(settings: ReplaySettings, spaces: Spaces, with_torch: bool) -> Iterator[Need]:
    """Yield the RAM for all but the networks."""
    row = row_bytes(spaces, STACKED_FRAMES) + (21 * GOALS_PER_STEP if settings.her else 0)
    yield Need(settings.replay_size * row, "the replay", ("replay_size",))
    transition = 2 * row_bytes(spaces)
    yield Need(settings.train_batch_size * transition, "a batch", ("train_batch_size",), "device")
    rollout = footprint.sample_rows(settings, spaces) * transition
    keys = ("env_num", "sample_batch_steps")
    yield Need(2 * rollout, "rollouts", keys)
    yield Need(settings.actor_num * rollout, "rollouts", ("actor_num", *keys), "actors")
    yield from footprint.actor_needs(settings, spaces, with_torch)

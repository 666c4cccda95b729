"""SAC's learner: stores the actors' rollouts, learns from replay, and offers the new policy."""

import math

import numpy as np
import torch

from kraal._types import StateDict, Weights
from kraal.algorithms.base import build
from kraal.algorithms.sac import Batch, Sac
from kraal.envs import Spaces
from kraal.errors import SettingsError
from kraal.learning.schedules import Schedule
from kraal.models.encoders import Encoder
from kraal.models.soft_actor_critic import SquashedPolicy
from kraal.models.weights import copy_weights, load_weights, misfits
from kraal.recipes.sac.actor import Actor
from kraal.recipes.sac.settings import SacSettings
from kraal.replay.on_device import DeviceReplay
from kraal.replay.uniform import UniformReplay
from kraal.training import Run, SampleStream

# A rollout is stored in slices worth this many updates. However long it is, the run then answers
# Ctrl-C at once, and no checkpoint holds steps whose updates are still owed.
UPDATES_PER_SLICE = 10


def make_policy(settings: SacSettings, spaces: Spaces, encoder: Encoder | None) -> SquashedPolicy:
    return SquashedPolicy(spaces, settings.hidden_size, settings.hidden_layers, encoder)


class SacLearner:
    def __init__(self, run: Run) -> None:
        settings: SacSettings = run.settings
        self._settings, self._metrics, self._device = settings, run.metrics, run.device
        pool = run.start_actors(Actor, rollout_steps=settings.sample_batch_steps)
        self._stream = SampleStream(run, pool, method="rollout")
        policy = make_policy(settings, run.spaces, run.encoder)
        self._standardises = bool(policy.standardise.state_dict())  # only extreme vectors are
        self._sac = build(Sac, settings.algorithm, policy, settings)
        self._sac.start(run.device, settings.captures_graphs(run.device))
        self._policy_lr = Schedule(settings.curve("policy_lr"), settings.total_steps)
        self._critic_lr = Schedule(settings.curve("critic_lr"), settings.total_steps)
        self._replay: UniformReplay | DeviceReplay = UniformReplay(settings.replay_size)
        if run.device != "cpu":
            self._replay = DeviceReplay(settings.replay_size, run.device)
        self._unstored: dict[str, np.ndarray] = {}  # the rest of the current rollout
        self._publish()

    def step(self) -> None:
        if not self._unstored:
            if (sample := self._stream.get()) is None:
                return
            self._unstored = sample.data
            self._metrics.add(policy_lag=self._sac.updates - sample.version)
        with self._metrics.stopwatch("learning"):
            self._store_slice()
            self._learn()
        if not self._unstored:
            with self._metrics.stopwatch("transfer"):
                self._publish()

    def _store_slice(self) -> None:
        rows, left = self._unstored, len(self._unstored["rewards"])
        size = math.ceil(min(left, UPDATES_PER_SLICE / self._settings.updates_per_step))
        self._replay.add({name: array[:size] for name, array in rows.items()})
        if self._standardises:
            self._sac.network.standardise.observe(rows["obs"][:size])
        self._unstored = {name: array[size:] for name, array in rows.items()} if size < left else {}
        self._metrics.steps += size

    def _learn(self) -> None:
        settings, sac = self._settings, self._sac
        due = round((self._metrics.steps - settings.learning_starts) * settings.updates_per_step)
        policy_lr = self._policy_lr.at(self._metrics.steps, sac.updates)
        critic_lr = self._critic_lr.at(self._metrics.steps, sac.updates)
        while sac.updates < due:
            rows = self._replay.sample(settings.train_batch_size, sac.rng).items()
            batch = {name: torch.as_tensor(array, device=self._device) for name, array in rows}
            self._metrics.add(**sac.update(Batch(**batch), policy_lr, critic_lr))
        self._metrics.set(updates=sac.updates, replay_rows=len(self._replay))
        self._metrics.set(lr=policy_lr, critic_lr=critic_lr)

    def _publish(self) -> None:
        warming_up = self._metrics.steps < self._settings.learning_starts
        eps_greedy = (
            1.0 if warming_up and not self._settings.init_from else self._settings.eps_greedy
        )
        self._stream.publish(self.policy_weights(), self._sac.updates, eps_greedy)

    def policy_weights(self) -> Weights:
        return copy_weights(self._sac.network)

    def start_from(self, weights: Weights, state: StateDict | None) -> None:
        """New critics would soon undo the policy, so take the other run's too."""
        if state is not None:
            own, stored = self._sac.get_state()["weights"], state["sac"]["weights"]
            if found := misfits(own["critics"], stored["critics"]):
                raise SettingsError(
                    f"init_from = {self._settings.init_from!r}: its critics do not fit: {found}. "
                    "Use the critic_size and the batch_norm that it had"
                )
            self._sac.set_weights(state["sac"])
        load_weights(self._sac.network, weights)
        self._publish()

    def get_state(self) -> StateDict:
        return {
            "sac": self._sac.get_state(),
            "replay": self._replay.get_state(),
            "unstored": self._unstored,
            "stream": self._stream.get_state(),
        }

    def set_state(self, state: StateDict) -> None:
        self._sac.set_state(state["sac"])
        self._replay.set_state(state["replay"])
        self._unstored = state["unstored"]
        self._publish()
        self._stream.set_state(state["stream"])

"""DQN's learner."""

import numpy as np

from kraal._types import StateDict, Weights
from kraal.algorithms.base import build
from kraal.algorithms.dqn import Batch, Dqn
from kraal.envs import Spaces
from kraal.learning.schedules import geometric
from kraal.models.encoders import Encoder
from kraal.models.q_network import QNetwork
from kraal.models.weights import load_weights
from kraal.recipes.dqn.actor import Actor
from kraal.recipes.dqn.settings import DqnSettings
from kraal.recipes.off_policy import OffPolicyLearner
from kraal.training import Run

# Long returns spread the first rewards quickly, and short ones are less biased by old actions
# (Schwarzer et al. 2023, arXiv:2305.19452).
SHORTENING_UPDATES = 10_000
LENGTHENING_UPDATES = 100_000  # a short horizon adds up fewer errors, while those are still large
FIRST_PRIORITY_BETA = 0.5  # it rises to 1 over the run, where priorities leave no bias


def make_network(settings: DqnSettings, spaces: Spaces, encoder: Encoder | None) -> QNetwork:
    sizes = settings.hidden_size, settings.quantiles
    return QNetwork(spaces, *sizes, settings.normalise_obs, encoder)


class DqnLearner(OffPolicyLearner):
    settings: DqnSettings

    def __init__(self, run: Run) -> None:
        settings, pool = run.settings, run.start_actors(Actor)
        network = make_network(settings, run.spaces, run.encoder)
        super().__init__(run, pool, network, 1.0, settings.priority_alpha)
        self.algorithm = build(Dqn, settings.algorithm, network, settings)
        self.algorithm.start(run.device, run.captures_graphs)
        self.rng, self._updates = np.random.default_rng(settings.seed), 0
        self.publish()

    @property
    def updates(self) -> int:
        return self._updates

    def update(self) -> None:
        settings, steps = self.settings, self.metrics.steps
        shortened = self.updates / SHORTENING_UPDATES
        n_step = round(geometric(settings.first_n_step, settings.n_step, shortened))
        gamma = settings.gamma
        if settings.first_gamma is not None:
            lengthened = self.updates / LENGTHENING_UPDATES
            gamma = 1 - geometric(1 - settings.first_gamma, 1 - gamma, lengthened)
        done = min(1.0, steps / settings.total_steps)
        beta = FIRST_PRIORITY_BETA + (1 - FIRST_PRIORITY_BETA) * done
        lr = settings.rate(steps, self.updates)

        transitions, weights, ids = self.experience.draw(self.rng, gamma, n_step, beta)
        arrays = [*transitions, weights]
        if most := settings.random_shift:
            arrays.append(self.rng.integers(-most, most + 1, (len(weights), 2)))
        self.metrics.add(**self.algorithm.update(Batch(*map(self.tensor, arrays)), lr))
        if settings.priority_alpha:
            self.experience.reprioritise(ids, self.algorithm.errors.numpy(force=True))
        self._updates += 1
        self.metrics.set(lr=lr, n_step=n_step, gamma=gamma)

    def exploration(self) -> float:
        settings = self.settings
        decayed = (self.metrics.steps - settings.learning_starts) / settings.eps_decay_steps
        rate = 0.0 if settings.init_from else min(1.0, 1 - decayed)
        self.metrics.set(eps_greedy=max(rate, settings.eps_greedy))
        return max(rate, 0.0)

    def start_from(self, weights: Weights, state: StateDict | None) -> None:
        load_weights(self.algorithm.target, weights)
        super().start_from(weights, state)

    def get_state(self) -> StateDict:
        own = {"updates": self.updates, "rng": self.rng.bit_generator.state}
        weights = {"weights": self.policy_weights()}
        return super().get_state() | self.algorithm.get_state() | own | weights

    def set_state(self, state: StateDict) -> None:
        load_weights(self.network, state["weights"])
        self.algorithm.set_state(state)
        self._updates, self.rng.bit_generator.state = state["updates"], state["rng"]
        super().set_state(state)

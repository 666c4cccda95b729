"""SAC's learner."""

from kraal._types import StateDict, Weights
from kraal.algorithms.base import build
from kraal.algorithms.sac import Batch, Sac
from kraal.envs import Spaces
from kraal.errors import SettingsError
from kraal.learning.schedules import Schedule
from kraal.models.encoders import Encoder
from kraal.models.soft_actor_critic import SquashedPolicy
from kraal.models.weights import misfits
from kraal.recipes.off_policy import OffPolicyLearner
from kraal.recipes.sac.actor import Actor
from kraal.recipes.sac.settings import SacSettings
from kraal.training import Run

# Each update shakes the critics' outputs by an amount that does not grow with their targets. At a
# deviation of 1, that drowns the differences between actions.
RETURN_DEVIATION = 20.0


def make_policy(settings: SacSettings, spaces: Spaces, encoder: Encoder | None) -> SquashedPolicy:
    sizes = settings.hidden_size, settings.hidden_layers
    return SquashedPolicy(spaces, *sizes, encoder, settings.normalise_obs)


class SacLearner(OffPolicyLearner):
    settings: SacSettings

    def __init__(self, run: Run) -> None:
        settings: SacSettings = run.settings
        pool = run.start_actors(Actor, rollout_steps=settings.sample_batch_steps)
        policy = make_policy(settings, run.spaces, run.encoder)
        super().__init__(run, pool, policy, RETURN_DEVIATION)
        self._sac = build(Sac, settings.algorithm, policy, settings)
        self._sac.start(run.device, run.captures_graphs)
        self._policy_lr = Schedule(settings.curve("policy_lr"), settings.total_steps)
        self._critic_lr = Schedule(settings.curve("critic_lr"), settings.total_steps)
        self.publish()

    @property
    def updates(self) -> int:
        return self._sac.updates

    def update(self) -> None:
        policy_lr = self._policy_lr.at(self.metrics.steps, self.updates)
        critic_lr = self._critic_lr.at(self.metrics.steps, self.updates)
        gamma, n_step = self.settings.gamma, self.settings.n_step
        drawn = self.experience.draw(self._sac.rng, gamma, n_step).transitions
        batch = Batch._make(map(self.tensor, drawn))
        self.metrics.add(**self._sac.update(batch, policy_lr, critic_lr))
        self.metrics.set(lr=policy_lr, critic_lr=critic_lr)

    def exploration(self) -> float:
        return self.settings.eps_greedy

    def start_from(self, weights: Weights, state: StateDict | None) -> None:
        """New critics would soon undo the policy, so take the other run's too."""
        if state is not None:
            own, stored = self._sac.get_state()["weights"], state["sac"]["weights"]
            if found := misfits(own["critics"], stored["critics"]):
                raise SettingsError(
                    f"init_from = {self.settings.init_from!r}: its critics do not fit: {found}. "
                    "Use the critic_size and the batch_norm that it had"
                )
            self._sac.set_weights(state["sac"])
        super().start_from(weights, state)

    def get_state(self) -> StateDict:
        return super().get_state() | {"sac": self._sac.get_state()}

    def set_state(self, state: StateDict) -> None:
        self._sac.set_state(state["sac"])
        super().set_state(state)

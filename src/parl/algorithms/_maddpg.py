"""Multi-agent DDPG (Lowe et al. 2017): each member's critic sees the whole team."""

from collections.abc import Sequence
from typing import Any

from parl._checks import require
from parl.algorithms._arguments import count, gaussian, like, rows_of, shaped
from parl.algorithms._base import ActorCritic
from parl.core._distributions import DiagGaussianDistribution, SoftCategoricalDistribution
from parl.core._tensor import Tensor

_MAX_GRAD_NORM = 0.5
_OUTPUT_PENALTY = 1e-3


class MADDPG(ActorCritic):
    """One member of a team, at `agent_index` in `act_space`, the list of everyone's spaces.

    `policy(obs)` gives logits [B, A] or, for a Box, `(mean, log_std)`. `value(obs_n, act_n)`
    takes two lists with a tensor for each member, and gives [B].
    """

    _torch_blends_buffers = True

    def __init__(
        self,
        model: Any,
        agent_index: int | None = None,
        act_space: Any = None,
        gamma: float | None = None,
        tau: float | None = None,
        actor_lr: float | None = None,
        critic_lr: float | None = None,
    ) -> None:
        super().__init__(model, gamma, tau, actor_lr, critic_lr)
        self.agent_index, self.act_space = count("agent_index", agent_index, low=0), act_space
        require(
            isinstance(act_space, list | tuple) and self.agent_index < len(act_space),
            f"act_space is {act_space!r}. Give a list of every member's action space, "
            f"which includes agent_index {agent_index}.",
        )
        first = act_space[0]
        # The particle environments' old MultiDiscrete has `high` too. Paddle takes it for a Box.
        factored = self._ops.NAME == "torch" and hasattr(first, "num_discrete_space")
        self.continuous_actions = hasattr(first, "high") and not factored

    def predict(self, obs: Tensor) -> Tensor:
        """Return tanh(mean), or the probabilities of discrete actions."""
        outputs = self._outputs(self.model, obs)
        return outputs[0].tanh() if self.continuous_actions else self._ops.softmax(outputs[0])

    def sample(self, obs: Tensor, use_target_model: bool = False) -> Tensor:
        """Draw an action [B, A], with gradients. A discrete one is a Gumbel-softmax vector."""
        outputs = self._outputs(self.target_model if use_target_model else self.model, obs)
        if self.continuous_actions:
            return DiagGaussianDistribution((outputs[0], outputs[1])).sample().tanh()
        return SoftCategoricalDistribution(outputs[0]).sample()

    def Q(
        self, obs_n: Sequence[Tensor], act_n: Sequence[Tensor], use_target_model: bool = False
    ) -> Tensor:  # [B]
        model = self.target_model if use_target_model else self.model
        # The program adds this to rewards [B], against which a column would broadcast.
        return shaped("model.value()", model.value(obs_n, act_n), rows_of(act_n[0]))

    def learn(self, obs_n: Sequence[Tensor], act_n: Sequence[Tensor], target_q: Tensor) -> Tensor:
        """Step the actor, the critic and the target, and return the critic's loss."""
        ops, me = self._ops, self.agent_index
        each = ops.NAME == "paddle"
        rows = self._rows(obs_n, act_n)
        target_q = shaped("target_q", target_q, rows).detach()
        resampled = list(act_n)
        resampled[me] = self.sample(obs_n[me])
        shaped(f"act_n[{me}]", act_n[me], *resampled[me].shape)
        penalty = ops.concat(self._outputs(self.model, obs_n[me]), -1).square().mean()
        actor_loss = _OUTPUT_PENALTY * penalty - self.Q(obs_n, resampled).mean()
        ops.descend(self.actor_optimizer, actor_loss, _MAX_GRAD_NORM, each)

        q = self.Q(obs_n, act_n)
        critic_loss = ops.mse(q, like("target_q", target_q, q))
        ops.descend(self.critic_optimizer, critic_loss, _MAX_GRAD_NORM, each)
        self.sync_target()
        return critic_loss.detach()

    def _outputs(self, model: Any, obs: Tensor) -> list[Tensor]:
        result = model.policy(obs)
        if self.continuous_actions:
            return list(gaussian(result, "log_std"))
        return [shaped("model.policy()", result, rows_of(obs), None)]

    def _rows(self, obs_n: Sequence[Tensor], act_n: Sequence[Tensor]) -> int | None:
        """Return the size of the batch, on which every member's tensors must agree."""
        team = len(self.act_space)
        for name, given in ("obs_n", obs_n), ("act_n", act_n):
            if not isinstance(given, list | tuple) or len(given) != team:
                raise ValueError(f"{name} must be a list of {team} tensors, one for each member.")
        rows = rows_of(obs_n[self.agent_index])
        for index, (obs, action) in enumerate(zip(obs_n, act_n, strict=True)):
            if rows_of(obs) is not None:
                shaped(f"obs_n[{index}]", obs, rows, *obs.shape[1:])
            shaped(f"act_n[{index}]", action, rows, None)
        return rows

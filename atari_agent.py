"""The agent: NumPy in and out of the algorithm, for acting and for learning."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import parl
from atari_model import make_model
from kraal.envs import Spaces
from kraal.models.distributions import ActionHead
from kraal.models.recurrence import replay_memory
from kraal.recipes.impala import ImpalaSettings

OPTIONS = (
    *("sample_batch_steps", "gamma", "vf_loss_coeff", "clip_rho_threshold"),
    *("clip_pg_rho_threshold", "clip_ratio", "standardise_advantages"),
    *("mean_losses", "optimizer", "optimizer_epsilon", "max_grad_norm", "soap_beta2"),
    *("advantage_decay", "weight_decay"),
)
LEARNT = (
    *("obs", "actions", "behaviour_logits", "rewards", "dones"),
    *("bootstrap_obs", "truncated", "final_obs", "active", "replayed", "gamma"),
)


class AtariAgent(parl.Agent):
    alg: Any

    def __init__(
        self, algorithm: Any, obs_shape: tuple[int, ...], act_dim: int, seed: Any = None
    ) -> None:
        super().__init__(algorithm)
        self.obs_shape, self.act_dim = tuple(obs_shape), int(act_dim)
        self.rng = np.random.default_rng(seed)
        self.head = ActionHead.of(algorithm.model)
        self.snapshot: Any = None
        self.eval()  # only an update is in training mode

    @classmethod
    def build(
        cls,
        config: Mapping[str, Any],
        obs_shape: tuple[int, ...],
        act_dim: int,
        seed: Any = None,
        spaces: Spaces | None = None,  # says more than obs_shape and act_dim can
        encoder: Any = None,
    ) -> "AtariAgent":
        model = make_model(config, spaces or Spaces(tuple(obs_shape), act_dim), encoder)
        options = {key: config[key] for key in OPTIONS if key in config}
        options["vtrace_lambda"] = ImpalaSettings.renamed(config)["gae_lambda"]
        return cls(parl.algorithms.IMPALA(model, **options), obs_shape, act_dim, seed)

    def take_snapshot(self, obs: np.ndarray) -> None:
        """From now on, sample batches like `obs` on ONNX Runtime, with the present weights."""
        if self.snapshot is None:
            from kraal.models.onnx_policy import OnnxPolicy  # imports PyTorch

            self.snapshot = OnnxPolicy(self.alg.model, obs)
        else:
            self.snapshot.refresh()

    def sample(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return an action for each observation, and the outputs that it was drawn from."""
        backend = self.alg.backend
        with backend.no_grad():
            if self.snapshot is not None:
                return self._draw(backend.tensor_like(self.snapshot(obs)))
            return self._draw(self.alg.model.policy(backend.to_tensor(obs, self.alg.model)))

    def sample_with_memory(
        self,
        obs: np.ndarray,
        memory: np.ndarray,  # [N, hints + state], zero at an episode's start
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Like `sample` for the LSTM, and also return its new state."""
        with self.alg.backend.no_grad():
            outputs, _, state = self.alg.forward(obs, self.alg.model.hints.memory_of(memory))
            return *self._draw(outputs), self.alg.backend.to_numpy(state)

    def _draw(self, outputs: Any) -> tuple[np.ndarray, np.ndarray]:
        actions = self.head.distribution(outputs).sample(self.rng)
        return self.alg.backend.to_numpy(actions), self.alg.backend.to_numpy(outputs)

    def learn(
        self, batch: Mapping[str, Any], learning_rate: float, entropy_coeff: float
    ) -> dict[str, Any]:
        """Update on whole unrolls, and return the losses, which stay on the device."""
        rows = {key: batch[key] for key in LEARNT if key in batch}
        rows["rewards"] = batch.get("scaled_rewards", batch["rewards"])
        if "memory" in batch:
            hints = self.alg.model.hints.after(batch["actions"], batch["rewards"])
            rows["memory"] = replay_memory(batch["memory"], hints, batch["dones"])
            rows["next_hints"] = hints
        return self.alg.update(learning_rate, entropy_coeff, **rows)

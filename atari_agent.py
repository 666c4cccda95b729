"""The agent: NumPy in and out of the algorithm, for acting and for learning."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import parl
from atari_model import AtariModel
from kraal.learning import categorical
from kraal.learning.recurrence import Memory, replay_memory

OPTIONS = (
    *("sample_batch_steps", "gamma", "vf_loss_coeff", "clip_rho_threshold"),
    *("clip_pg_rho_threshold", "vtrace_lambda", "clip_ratio", "standardise_advantages"),
    *("mean_losses", "optimizer", "optimizer_epsilon", "max_grad_norm"),
)


class AtariAgent(parl.Agent):
    alg: Any

    def __init__(
        self, algorithm: Any, obs_shape: tuple[int, ...], act_dim: int, seed: Any = None
    ) -> None:
        super().__init__(algorithm)
        self.obs_shape, self.act_dim = tuple(obs_shape), int(act_dim)
        self.rng = np.random.default_rng(seed)
        self.snapshot: Any = None

    @classmethod
    def build(
        cls, config: Mapping[str, Any], obs_shape: tuple[int, ...], act_dim: int, seed: Any = None
    ) -> "AtariAgent":
        model = AtariModel(act_dim, obs_shape, config)
        algorithm = parl.algorithms.IMPALA(model, **{key: config[key] for key in OPTIONS})
        return cls(algorithm, obs_shape, act_dim, seed)

    def take_snapshot(self, obs: np.ndarray) -> None:
        """From now on, sample batches like `obs` on ONNX Runtime, with the present weights."""
        if self.snapshot is None:
            from kraal.learning.onnx_policy import OnnxPolicy  # imports PyTorch

            self.snapshot = OnnxPolicy(self.alg.model, obs)
        else:
            self.snapshot.refresh()

    def sample(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return an action for each observation, and the logits that it was drawn from."""
        backend, model = self.alg.backend, self.alg.model
        if self.snapshot is not None:
            logits = self.snapshot(obs)
        else:
            with backend.no_grad():
                logits = backend.to_numpy(model.policy(backend.to_tensor(obs, model)))
        return categorical.sample(logits, self.rng), logits

    def sample_with_memory(
        self,
        obs: np.ndarray,
        memory: np.ndarray,  # [N, hints + state], zero at an episode's start
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Like `sample` for the LSTM, and also return its new state."""
        backend = self.alg.backend
        hints, state = np.split(memory, [self.alg.model.hints.size], axis=1)
        with backend.no_grad():
            inputs = Memory(hints, np.ones((len(obs), 1), np.float32), state)
            logits, _, state = map(backend.to_numpy, self.alg.forward(obs, inputs))
        return categorical.sample(logits, self.rng), logits, state

    def learn(
        self, batch: Mapping[str, Any], learning_rate: float, entropy_coeff: float
    ) -> dict[str, float]:
        """Update on whole unrolls, and return the losses."""
        extras = {k: batch[k] for k in ("bootstrap_obs", "truncated", "final_obs") if k in batch}
        if "memory" in batch:
            hints = self.alg.model.hints.after(batch["actions"], batch["rewards"])
            extras["memory"] = replay_memory(batch["memory"], hints, batch["dones"])
            extras["next_hints"] = hints
        rows = (batch[key] for key in ("obs", "actions", "behaviour_logits", "rewards", "dones"))
        loss, kl = self.alg.learn(*rows, learning_rate, entropy_coeff, **extras)
        names = ("total_loss", "pi_loss", "vf_loss", "entropy")
        return {name: getattr(loss, name).item() for name in names} | {"kl": kl.item()}

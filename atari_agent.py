"""The agent: NumPy in and out of the algorithm, for acting and for learning."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import parl
from atari_model import make_model
from kraal.envs import Spaces
from kraal.models import NetworkAgent

ARGUMENTS = ["sample_batch_steps", "gamma", "vf_loss_coeff", "clip_rho_threshold"]
ARGUMENTS += ["clip_pg_rho_threshold", "mean_losses", "standardise_advantages", "advantage_decay"]
ARGUMENTS += ["optimizer", "optimizer_epsilon", "soap_beta2", "max_grad_norm", "weight_decay"]
# What a batch has, in the order that `learn` takes it, and then what it may have.
ARRAYS = ["obs", "actions", "behaviour_logits", "rewards", "dones"]
EXTRAS = ["bootstrap_obs", "truncated", "final_obs", "active", "replayed", "raw_rewards", "memory"]


class AtariAgent(parl.Agent):
    def __init__(
        self, algorithm: Any, obs_shape: Any, act_dim: int, seed: Any = None, onnx: bool = False
    ) -> None:
        super().__init__(algorithm)
        self.obs_shape, self.act_dim, self.rng = obs_shape, act_dim, np.random.default_rng(seed)
        self.acting = NetworkAgent(algorithm.model, onnx)  # draws actions from the model's policy
        self.reset(0)
        self.eval()  # only an update is in training mode

    @classmethod
    def build(
        cls,
        config: Mapping[str, Any],
        spaces: Spaces,
        encoder: Any = None,
        seed: Any = None,
        device: str = "cpu",
    ) -> "AtariAgent":
        model = make_model(config, spaces, encoder)
        arguments = {key: config[key] for key in ARGUMENTS}
        algorithm = parl.algorithms.IMPALA(model, vtrace_lambda=config["gae_lambda"], **arguments)
        algorithm.place(device)
        return cls(algorithm, spaces.obs_shape, spaces.act_dim, seed, config["onnx_inference"])

    def reset(self, episodes: int) -> None:
        """Start the memory of this many episodes. It has no columns unless the model has one."""
        self.memory = self.acting.initial_state(episodes)

    def sample(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return an action for each observation, and the logits that it was drawn from."""
        actions, extras, self.memory = self.acting.act(obs, self.memory, self.rng)
        return actions, extras["behaviour_logits"]

    def observe(self, actions: np.ndarray, rewards: np.ndarray, dones: np.ndarray) -> None:
        self.memory = self.acting.observe(self.memory, actions, rewards, dones)

    def set_weights(self, params: Any) -> None:
        super().set_weights(params)
        self.acting.refresh()

    def update_normaliser(self, obs: np.ndarray) -> None:
        if hasattr(self.alg.model, "standardise"):
            self.alg.model.standardise.observe(obs)

    def learn(
        self, batch: Mapping[str, np.ndarray], lr: float, entropy_coeff: float, **options: Any
    ) -> dict[str, Any]:
        """Update on whole unrolls, and return figures for the metrics."""
        arrays = [self.alg.to_tensor(batch[key]) for key in ARRAYS]
        self.alg.extras = {key: batch[key] for key in EXTRAS if key in batch} | options
        self.train()
        loss, kl = self.alg.learn(*arrays, lr, entropy_coeff)
        self.eval()
        names = ["total_loss", "pi_loss", "vf_loss", "entropy"]
        return {name: getattr(loss, name) for name in names} | {"kl": kl} | self.alg.figures

"""The actor: a process that steps its environments and returns unrolls."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import parl
from atari_agent import AtariAgent
from kraal.collect.unrolls import pack
from kraal.envs import STACKED_FRAMES, EnvOptions, make_envs
from kraal.training import Stopwatch


@parl.remote_class
class Actor:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config = config
        rng = np.random.default_rng(config.get("actor_seed"))
        self.envs = make_envs(
            EnvOptions.from_config(config),
            config["env_num"],
            seed=int(rng.integers(2**63)),
            restorable=config.get("deterministic", False),
        )
        spaces = self.envs.spaces
        sizes = spaces.obs_shape, spaces.act_dim
        self.agent = AtariAgent.build(config, *sizes, rng, spaces, config.get("encoder"))
        self.version = 0
        possible = parl.get_backend() == "torch" and not config["lstm"]
        possible &= len(spaces.parts) < 2 and not spaces.continuous
        self.uses_onnx = possible and config.get("onnx_inference", False)
        self.stopwatch = Stopwatch()

        model = self.agent.alg.model
        self.hints: Any = getattr(model, "hints", None)  # only a recurrent model needs them
        size = model.hints.size + 2 * model.lstm.size if config["lstm"] else 0
        self.memory = np.zeros((len(self.envs.obs), size), np.float32)

    def sample(self) -> dict[str, Any]:
        """Return `sample_batch_steps` rows of each environment or agent, one after another."""
        envs, recurrent = self.envs, self.config["lstm"]
        spaces, shape = envs.spaces, (len(envs.obs), self.config["sample_batch_steps"])
        rows: dict[str, np.ndarray] = {
            "obs": np.empty((*shape, *spaces.obs_shape), envs.obs.dtype),
            "actions": np.empty(shape, spaces.action_type),
            "behaviour_logits": np.empty(
                (*shape, spaces.act_dim + spaces.continuous_dim), np.float32
            ),
            "rewards": np.empty(shape, np.float32),
            "dones": np.empty(shape, bool),
            "truncated": np.empty(shape, bool),
            "active": np.empty(shape, bool),
        }
        first_memory = self.memory
        final_obs: dict[tuple[int, int], np.ndarray] = {}  # by environment and step

        for t in range(shape[1]):
            rows["obs"][:, t], rows["active"][:, t] = envs.obs, envs.active
            with self.stopwatch("inference"):
                if recurrent:
                    actions, logits, state = self.agent.sample_with_memory(envs.obs, self.memory)
                else:
                    actions, logits = self.agent.sample(envs.obs)
            with self.stopwatch("environment"):
                step = envs.step(actions)
            rows["actions"][:, t], rows["behaviour_logits"][:, t] = actions, logits
            rows["rewards"][:, t], rows["dones"][:, t] = step.rewards, step.dones
            rows["truncated"][:, t] = step.truncated
            final_obs |= {(i, t): obs for i, obs in step.final_obs.items() if step.truncated[i]}
            if recurrent:
                self.memory = self.hints.carry(actions, step.rewards, step.dones, state)

        batch = {key: array.reshape(-1, *array.shape[2:]) for key, array in rows.items()}
        finals = np.array([final_obs[place] for place in sorted(final_obs)], envs.obs.dtype)
        batch["final_obs"] = finals.reshape(-1, *spaces.obs_shape)
        batch["bootstrap_obs"] = envs.obs.copy()
        batch["policy_version"] = np.full(shape[0], self.version)
        if recurrent:
            batch["memory"] = first_memory
        packed = self.config.get("pack_frames") and spaces.pixels and not spaces.parts
        return pack(batch, STACKED_FRAMES) if packed else batch

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        self.agent.set_weights(weights)
        if self.uses_onnx:
            self.agent.take_snapshot(self.envs.obs)
        self.version = getattr(weights, "version", self.version + 1)

    def get_metrics(self) -> dict[str, Any]:
        """Return the true scores and lengths of the games that ended since the last call."""
        return {**self.envs.scores.take(), "seconds": self.stopwatch.take()}

    def get_state(self) -> dict[str, Any]:
        rng = self.agent.rng.bit_generator.state
        return {"envs": self.envs.get_state(), "rng": rng, "memory": self.memory}

    def set_state(self, state: Mapping[str, Any]) -> bool:
        """Continue exactly from `state`, or say False and play fresh episodes."""
        self.agent.rng.bit_generator.state = state["rng"]
        restored = self.envs.set_state(state["envs"])
        self.memory = state["memory"] if restored else np.zeros_like(self.memory)
        return restored

    def close(self) -> None:
        self.envs.close()

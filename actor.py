"""The actor: a process that steps its environments and returns unrolls."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

import parl
from atari_agent import AtariAgent
from kraal.collect.unrolls import pack
from kraal.envs import EnvOptions, make_envs
from kraal.training import Stopwatch


@parl.remote_class
class Actor:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config = config
        rng = np.random.default_rng(config.get("actor_seed"))
        options, seed = EnvOptions.from_config(config), int(rng.integers(2**63))
        self.envs = make_envs(options, config["env_num"], seed, restorable=config["deterministic"])
        self.agent = AtariAgent.build(config, self.envs.spaces, config["encoder"], rng)
        self.agent.reset(len(self.envs.obs))
        self.stopwatch = Stopwatch()

    def sample(self) -> Mapping[str, Any]:
        """Return `sample_batch_steps` steps of each environment, one unroll after another."""
        envs, agent = self.envs, self.agent
        steps = defaultdict(list)
        final_obs = {}  # of the episodes that time out, by environment and step
        first_memory = agent.memory

        for t in range(self.config["sample_batch_steps"]):
            steps["obs"].append(envs.obs.copy())
            steps["active"].append(envs.active.copy())
            with self.stopwatch("inference"):
                actions, behaviour_logits = agent.sample(envs.obs)
            with self.stopwatch("environment"):
                step = envs.step(actions)
            agent.observe(actions, step.rewards, step.dones)
            steps["actions"].append(actions)
            steps["behaviour_logits"].append(behaviour_logits)
            steps["rewards"].append(step.rewards)
            steps["dones"].append(step.dones)
            steps["truncated"].append(step.truncated)
            for env in np.flatnonzero(step.truncated).tolist():
                final_obs[env, t] = step.final_obs[env]

        # A key of your own may have a row for each step, like these, or for each unroll.
        sample = {}
        for key, arrays in steps.items():
            sample[key] = np.stack(arrays, axis=1).reshape(-1, *arrays[0].shape[1:])
        finals = np.array([final_obs[place] for place in sorted(final_obs)], envs.obs.dtype)
        sample["final_obs"] = finals.reshape(-1, *envs.spaces.obs_shape)
        sample["bootstrap_obs"] = envs.obs.copy()
        sample["memory"] = first_memory
        return pack(sample) if self.config["pack_frames"] else sample

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        self.agent.set_weights(weights)

    def get_metrics(self) -> dict[str, Any]:
        """Return the true scores and lengths of the games that ended since the last call."""
        return {**self.envs.scores.take(), "seconds": self.stopwatch.take()}

    def get_state(self) -> dict[str, Any]:
        """A deterministic run keeps this in its checkpoints."""
        rng = self.agent.rng.bit_generator.state
        return {"envs": self.envs.get_state(), "rng": rng, "memory": self.agent.memory}

    def set_state(self, state: Mapping[str, Any]) -> bool:
        """Continue exactly from `state`, or say False and play fresh episodes."""
        self.agent.rng.bit_generator.state = state["rng"]
        restored = self.envs.set_state(state["envs"])
        if restored:
            self.agent.memory = state["memory"]
        return restored

    def close(self) -> None:
        self.envs.close()

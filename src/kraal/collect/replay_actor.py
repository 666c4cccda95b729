"""What the actors of SAC and DQN share: they play for a replay, which may have hindsight."""

from dataclasses import replace

import numpy as np

from kraal._types import Config, StateDict
from kraal.collect.acting import Agent, Player
from kraal.collect.record import Unroll
from kraal.envs import EnvOptions, make_envs
from kraal.envs._goals import Relabelled, relabel
from kraal.envs._gymnasium import GymnasiumEnvs


class ReplayActor(Player):
    def __init__(self, config: Config) -> None:
        rng = np.random.default_rng(config.get("actor_seed"))
        options, seed = EnvOptions.from_config(config), int(rng.integers(2**63))
        self._options = options = replace(options, hindsight=bool(config.get("her")))
        restorable = config.get("deterministic", False)
        super().__init__(make_envs(options, config["env_num"], seed, restorable=restorable), rng)

    def play_for_replay(self, agent: Agent, steps: int) -> tuple[Unroll, Relabelled | None]:
        return self.play(agent, steps), self._relabel(self.rng)

    def _relabel(self, rng: np.random.Generator) -> Relabelled | None:
        if not self._options.hindsight:
            return None
        assert isinstance(self.envs, GymnasiumEnvs)
        return relabel(self.envs.copies, rng, clip=bool(self._options.clip_rewards))

    def set_state(self, state: StateDict) -> bool:
        restored = super().set_state(state)
        self._relabel(np.random.default_rng(0))  # what was played again has been sent before
        return restored

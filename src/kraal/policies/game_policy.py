"""The policies of a game's sides, which act and are stored as one."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from kraal._paths import user_path
from kraal._types import Config, Weights
from kraal.envs import EnvOptions, Spaces
from kraal.envs._tables import OWN
from kraal.models.weights import of_side
from kraal.policies.networks import USUAL_REMEDY, build_network
from kraal.policies.policy import Policy

Env = EnvOptions | Callable[..., EnvOptions] | None


class GamePolicy(Policy):
    """The `Policy` of a run whose agents take turns, oppose each other or have several policies.

    Attributes:
        policies: Each side's own `Policy`, by name. A side that was played by a function, by
            another run or at random has none.
    """

    def __init__(self, policies: dict[str, Policy], spaces: Spaces, env: Env) -> None:
        super().__init__(next(iter(policies.values()))._network, env)
        assert spaces.game is not None
        self.policies, self.spaces, self.game = policies, spaces, spaces.game
        self.recurrent = any(each.recurrent for each in policies.values())
        self._frozen: Mapping[str, object] | None = None  # as the run was given it

    def for_agent(self, agent: Hashable) -> Policy:
        names = [side.name for side in self.game.sides if str(agent) in side.agents]
        if agent is None and len(self.policies) == 1:
            names = list(self.policies)
        if not names or names[0] not in self.policies:
            known = [
                a for side in self.game.sides if side.name in self.policies for a in side.agents
            ]
            raise ValueError(f"This policy acts for {', '.join(known)}. Give one as agent=.")
        return self.policies[names[0]]

    def act(
        self,
        obs: Any,
        info: Mapping[str, Any] | None = None,
        reward: Any = None,
        *,
        agent: Hashable = None,
        action_mask: Any = None,
        rng: np.random.Generator | None = None,
    ) -> Any:
        by_agent = isinstance(obs, Mapping) and all(str(key) in self.game.agents for key in obs)
        if agent is not None or not by_agent:
            return self.for_agent(agent).act(
                obs, info, reward, agent=agent, action_mask=action_mask, rng=rng
            )
        given = [each if isinstance(each, Mapping) else {} for each in (info, reward, action_mask)]
        infos, rewards, masks = given
        own = {a for side in self.game.sides if side.name in self.policies for a in side.agents}
        return {
            name: self.act(
                each,
                infos.get(name),
                rewards.get(name, 0.0) if rewards else None,
                agent=name,
                action_mask=masks.get(name),
                rng=rng,
            )
            for name, each in obs.items()
            if str(name) in own
        }

    def reset(self, which: Iterable[Hashable] | None = None) -> None:
        keys = None if which is None else list(which)
        super().reset(keys)
        for policy in self.policies.values():
            policy.reset(keys)

    def _step(self, *args: Any) -> dict[str, np.ndarray]:
        if len(self.policies) > 1:
            raise ValueError(
                f"There are several policies. Call one of .policies: {[*self.policies]}."
            )
        return super()._step(*args)

    def export(self, path: str | PathLike[str], *, named: bool = False) -> float:
        """Write each policy as `Policy.export` does. Of several, each adds its name to `path`."""
        return max(
            self.policies[name].export(file, named=named) for name, file in self.files(path).items()
        )

    def files(self, path: str | PathLike[str]) -> dict[str, Any]:
        """Return the file that `export` writes for each policy."""
        file = user_path(path)
        if len(self.policies) == 1:
            return dict.fromkeys(self.policies, file)
        clash = len({name.lower() for name in self.policies}) < len(self.policies)
        return {  # a file system may ignore case
            name: file.with_stem(f"{file.stem}-{name}-{index}" if clash else f"{file.stem}-{name}")
            for index, name in enumerate(self.policies)
        }


class _SidePolicy(Policy):
    def act(self, obs: Any, *args: Any, **kwargs: Any) -> Any:
        return super().act({OWN: obs} if self.spaces.wraps_obs else obs, *args, **kwargs)

    def _real_observations(self) -> None:
        """Those of a game come only by playing it, so an export is checked on random ones."""


def build_policy(
    make_model: Callable[[Spaces], Any],
    weights: Weights,
    spaces: Spaces,
    config: Config,
    env: Env,
    remedy: str = USUAL_REMEDY,
) -> Policy:
    """Return the policy of a run with these weights, whatever its agents are."""

    def network(spaces: Spaces, weights: Weights) -> Any:
        return build_network(lambda: make_model(spaces), weights, spaces, config, remedy)

    if spaces.game is None:
        return Policy(network(spaces, weights), env)
    policies: dict[str, Policy] = {
        side.name: _SidePolicy(network(replace(side.spaces, rows=len(side.agents)), own), env)
        for side in spaces.game.sides
        if (own := of_side(weights, side.name, spaces.game))
    }
    return GamePolicy(policies, spaces, env)

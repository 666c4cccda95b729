"""The answer to a program that asks for one of PARL's other algorithms."""

from collections.abc import Callable
from typing import Any

from parl import _imports

_ONLY_IN_PARL = {
    *("A2C", "A3C", "COMA", "CQL", "DDPG", "DDQN", "DQN", "DecisionTransformer", "IQL"),
    *("MADDPG", "MAPPO", "OAC", "PPO", "PolicyGradient", "QMIX", "SAC", "TD3"),
}


def finder(package: str, available: list[str]) -> Callable[[str], Any]:
    """Return a `__getattr__` for `package`."""

    def find(name: str) -> Any:
        if name in _ONLY_IN_PARL:
            raise _imports.unavailable(
                f"{package} has no {name}. It has: {', '.join(available)}. PPO, SAC and Ape-X "
                "(DQN for multi-agent path finding) come as recipes: run `kraal train ppo`, "
                "`sac` or `apex`. For any other algorithm, subclass parl.Algorithm."
            )
        return _imports.load(package, name, {})

    return find

"""Where each algorithm lives, so that it can load on first use."""

from collections.abc import Callable
from typing import Any

from parl import _imports

ON_BOTH = {
    "A2C": "_a2c",
    "CQL": "_cql",
    "DDPG": "_ddpg",
    "DDQN": "_dqn",
    "DQN": "_dqn",
    "IMPALA": "_impala",
    "MADDPG": "_maddpg",
    "OAC": "_sac",
    "PPO": "_ppo",
    "PolicyGradient": "_policy_gradient",
    "QMIX": "_qmix",
    "SAC": "_sac",
    "TD3": "_ddpg",
}
ON_TORCH = ON_BOTH | {
    "COMA": "torch.coma",
    "DecisionTransformer": "torch.dt",
    "IQL": "torch.iql",
    "MAPPO": "torch.mappo",
    "PopArt": "torch.mappo",
}


def finder(package: str, homes: dict[str, str]) -> Callable[[str], Any]:
    """Return a `__getattr__` for `package`, which offers the classes in `homes`."""

    def find(name: str) -> Any:
        if name in homes:
            return _imports.load("parl.algorithms", name, homes)
        if name in ON_TORCH:
            raise _imports.unavailable(f"{name} is for PyTorch only: see parl.algorithms.torch.")
        if name == "A3C":
            raise _imports.unavailable("A3C ran on Paddle 1 only. Use A2C, which has its loss.")
        return _imports.load(package, name, {})

    return find

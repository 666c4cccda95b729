"""A batch in, an update out. Nothing here starts a process or touches a file."""

from typing import TYPE_CHECKING

from kraal import _lazy

_HOMES = {"Dqn": "dqn", "Impala": "impala", "Ppo": "ppo", "Sac": "sac"}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from kraal.algorithms.dqn import Dqn as Dqn
    from kraal.algorithms.impala import Impala as Impala
    from kraal.algorithms.ppo import Ppo as Ppo
    from kraal.algorithms.sac import Sac as Sac
else:
    __getattr__ = _lazy.attributes(__name__, _HOMES)

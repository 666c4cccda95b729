"""The gym tasks whose model files today's MuJoCo refuses, with Gymnasium's conversions of them."""

from pathlib import Path

import gymnasium
from gym.envs.mujoco import hopper_v4, swimmer_v4, walker2d_v4


class _ConvertedModel:
    fullpath: str

    def _initialize_simulation(self) -> None:
        assets = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets"
        self.fullpath = str(assets / Path(self.fullpath).name)
        super()._initialize_simulation()  # type: ignore[misc]


class Hopper(_ConvertedModel, hopper_v4.HopperEnv):
    pass


class Swimmer(_ConvertedModel, swimmer_v4.SwimmerEnv):
    pass


class Walker2d(_ConvertedModel, walker2d_v4.Walker2dEnv):
    pass

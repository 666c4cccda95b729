"""A trained policy for use from Python: NumPy observations in, actions out."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kraal.cli import _networks, _recipes
from kraal.cli._runs import describe_run
from kraal.envs import Spaces
from kraal.learning import categorical

__all__ = ["Policy", "load_policy"]


class Policy:
    """Acts on one raw observation or on a batch, on the CPU.

    A recurrent policy remembers from call to call, so give it the same environments in the same
    order each time.
    """

    def __init__(self, network: _networks.Network) -> None:
        self.spaces: Spaces = network.spaces
        self.config: dict[str, Any] = network.config
        self.recurrent = "next_state" in network.outputs
        self._network = network
        self._memory: dict[str, np.ndarray] = {}

    def __call__(
        self,
        obs: ArrayLike,
        reward: ArrayLike = 0.0,
        done: ArrayLike = False,
        *,
        rng: np.random.Generator | None = None,
    ) -> Any:
        """Return the action for one observation, or an array of actions for a batch.

        Args:
            obs: Of shape `spaces.obs_shape`, or with a batch axis before that.
            reward: What the previous action earned. Only a recurrent policy uses it.
            done: The previous action ended an episode, so `obs` starts one. Likewise.
            rng: Draw discrete actions with this, as in training, in place of the likeliest.
        """
        return self.outputs(obs, reward, done, rng=rng)["action"]

    def outputs(
        self,
        obs: ArrayLike,
        reward: ArrayLike = 0.0,
        done: ArrayLike = False,
        *,
        rng: np.random.Generator | None = None,
    ) -> dict[str, Any]:
        """Act as a call does, and return all that the exported network would, by the same names."""
        if rng is not None and self.spaces.continuous:
            raise ValueError("Only discrete actions can be drawn at random. Leave rng out.")
        batch = self._as_batch(obs)
        memory = self._recall(len(batch), reward, done) if self.recurrent else {}
        outputs = self._network.run(memory | {"obs": batch})
        if rng is not None:
            outputs["action"] = categorical.sample(outputs["logits"], rng)
        if self.recurrent:
            state, action = outputs["next_state"].copy(), outputs["action"].copy()
            self._memory = {"state": state, "last_action": action}
        if np.ndim(obs) == batch.ndim:
            return outputs
        return {name: rows[0] if rows.ndim > 1 else rows.item() for name, rows in outputs.items()}

    def reset(self) -> None:
        """Forget every episode. The next batch may have another size."""
        self._memory = {}

    def _as_batch(self, obs: ArrayLike) -> np.ndarray:
        array, shape = np.asarray(obs), self.spaces.obs_shape
        if shape not in (array.shape, array.shape[1:]):
            raise ValueError(
                f"The observation has shape {array.shape}. Give {shape}, or a batch of those, "
                "as kraal.envs.make_envs does."
            )
        if self.spaces.pixels and array.dtype != np.uint8:
            raise ValueError(f"The picture is {array.dtype}. Give it unscaled, as uint8.")
        if not self.spaces.pixels and not np.isfinite(array).all():
            raise ValueError("The observation has NaN or infinity in it. Check the environment.")
        return np.array(array, self.spaces.obs_dtype, order="C").reshape(-1, *shape)

    def _recall(self, count: int, reward: ArrayLike, done: ArrayLike) -> dict[str, np.ndarray]:
        inputs = self._network.blank_inputs(count)
        if not self._memory:
            return inputs
        if (earlier := len(self._memory["state"])) != count:
            raise ValueError(
                f"The policy remembers {earlier} episodes and got {count} observations. "
                "Call reset() before changing the batch size."
            )
        going_on = ~np.broadcast_to(np.asarray(done, bool), count)
        for name, rows in (self._memory | {"last_reward": np.broadcast_to(reward, count)}).items():
            inputs[name][going_on] = rows[going_on]
        return inputs


def load_policy(
    run_dir: str | PathLike[str], app: str | PathLike[str] | None = None, best: bool = False
) -> Any:
    """Return a run's policy, or raise `kraal.training.RunError` with the cause and the remedy.

    It is a `Policy`, except that an apex run gives a `kraal.envs.pathfinding.Policy`.

    Args:
        run_dir: The run folder. No code in it, or named by it, is run.
        app: The folder of your own `atari_model.py`, if the run was trained with one. It is run.
        best: Use the checkpoint with the best score in place of the newest.
    """
    folder, code = Path(run_dir).expanduser(), None if app is None else Path(app).expanduser()
    if describe_run(folder).recipe == _recipes.PATH_FINDING:
        return _networks.load_path_finder(folder, best)
    return Policy(_networks.load(folder, code, best))

"""`parl.Agent`, for both frameworks: it follows the framework of the model that it is given."""

import os
from pathlib import Path
from typing import Any

from kraal._system import files
from kraal.ops import framework_of
from parl._checks import require
from parl.core._algorithm import Algorithm
from parl.core.agent_base import AgentBase
from parl.core.model_base import ModelBase


class Agent(AgentBase):
    """Subclass it, and define `learn`, `predict` and `sample` on top of `self.alg`."""

    def __init__(self, algorithm: Any) -> None:
        require(
            isinstance(algorithm, Algorithm),
            f"The algorithm is a {type(algorithm).__name__}. Give a parl.Algorithm instance.",
        )
        super().__init__(algorithm)
        self.training = True

    def train(self) -> None:
        for model in _trained(self.alg):
            model.train()
        self.training = True

    def eval(self) -> None:
        for model in _trained(self.alg):
            model.eval()
        self.training = False

    def save(self, save_path: str | os.PathLike[str], model: Any = None) -> None:
        """Write the framework's own state-dict file. An older file survives a failed write."""
        model = _chosen(self.alg, model)
        path = Path(save_path).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            if framework_of(model) == "paddle":
                import paddle

                paddle.save(model.state_dict(), str(partial))
            else:
                import torch

                torch.save(model.state_dict(), partial)
            files.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)

    def restore(
        self, save_path: str | os.PathLike[str], model: Any = None, map_location: Any = None
    ) -> None:
        """Read what `save` wrote. `map_location` goes to `torch.load`."""
        model = _chosen(self.alg, model)
        if framework_of(model) == "paddle":
            import paddle

            model.set_state_dict(paddle.load(os.fspath(save_path)))
        else:
            import torch

            model.load_state_dict(torch.load(save_path, map_location, weights_only=True))

    def save_inference_model(
        self,
        save_path: str | os.PathLike[str],
        input_shape_list: list[object],
        input_dtype_list: list[object],
        model: Any = None,
    ) -> None:
        """Write a Paddle model's `forward` as a static graph, for `paddle.jit.load`."""
        model = _chosen(self.alg, model)
        if framework_of(model) != "paddle":
            raise TypeError("save_inference_model takes a Paddle model. Use torch.export instead.")
        import paddle

        require(
            type(model).forward not in (paddle.nn.Layer.forward, ModelBase.forward),
            f"Define forward() on {type(model).__name__}: that is the method that is saved.",
        )
        require(
            isinstance(input_shape_list, list)
            and isinstance(input_dtype_list, list)
            and len(input_shape_list) == len(input_dtype_list),
            "Give two lists, with one shape and one dtype for each argument of forward().",
        )
        inputs = list(map(paddle.static.InputSpec, input_shape_list, input_dtype_list))
        paddle.jit.save(model, os.fspath(save_path), input_spec=inputs)


def _chosen(algorithm: Any, model: Any) -> Any:
    if model is None and not hasattr(algorithm, "model"):
        raise AttributeError(
            f"{type(algorithm).__name__} has no `model`. Say which network to use, with model=."
        )
    return algorithm.model if model is None else model


def _trained(algorithm: Any) -> list[Any]:
    """Return `model`, or every network of an algorithm that has none, such as QMIX."""
    if hasattr(algorithm, "model"):
        return [algorithm.model]
    return [value for value in vars(algorithm).values() if isinstance(value, ModelBase)]

"""Adam and RMSProp on Paddle, with the same state in a checkpoint as on PyTorch."""

from collections.abc import Sequence

import numpy as np
import paddle
from paddle import Tensor

from kraal._types import StateDict

BETAS = {"adam": (0.9, 0.999), "rmsprop": (0.0, 0.99)}
# Paddle's name for each of the averages that PyTorch keeps.
AVERAGES = {
    "adam": {"exp_avg": "moment1", "exp_avg_sq": "moment2"},
    "rmsprop": {"square_avg": "moment2"},
}


class PaddleRule:
    """Paddle's RMSProp adds epsilon under the root, and PyTorch's after it.

    Adam without momentum or bias correction takes PyTorch's step, so that one epsilon suits both.
    """

    def __init__(self, kind: str, parameters: Sequence[Tensor], epsilon: float) -> None:
        self._kind, self._steps = kind, 0
        self._trained = {index: each for index, each in enumerate(parameters) if each.trainable}
        trained = list(self._trained.values())
        self.native = paddle.optimizer.Adam(1e-3, *BETAS[kind], epsilon, trained)
        # Paddle creates its state at the first step, under names that count every layer the
        # process has built. Creating it now lets `set_state` find it by parameter instead.
        self.native._create_accumulators(paddle.base.Program().global_block(), trained)
        self._set_steps(0)

    def step(self, gradients: Sequence[Tensor | None], lr: float) -> None:
        """The gradients are the parameters' own `grad`, which is what Paddle reads."""
        self.native.set_lr(lr)
        self.native.step()
        self._steps += 1

    def get_state(self) -> StateDict:
        return {
            str(index): {"step": np.array(self._steps, np.float32)}
            | {ours: self._slot(name, each).numpy() for ours, name in AVERAGES[self._kind].items()}
            for index, each in self._trained.items()
        }

    def set_state(self, state: StateDict) -> None:
        for index, each in self._trained.items():
            if slots := state.get(str(index)):
                self._steps = int(slots["step"])
                for ours, name in AVERAGES[self._kind].items():
                    self._slot(name, each).set_value(np.asarray(slots[ours]))
        self._set_steps(self._steps)

    def _set_steps(self, steps: int) -> None:
        for name, beta in zip(("beta1_pow_acc", "beta2_pow_acc"), BETAS[self._kind], strict=True):
            power = 0.0
            if self._kind == "adam":  # rounded at every step, as in Paddle, for an exact resume
                power = np.cumprod(np.full(steps + 1, beta, np.float32))[-1]
            for each in self._trained.values():
                self._slot(name, each).set_value(np.array([power], np.float32))

    def _slot(self, name: str, parameter: Tensor) -> Tensor:
        return self.native._accumulators[name][parameter.name]

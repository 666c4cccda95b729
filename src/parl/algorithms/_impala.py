"""Kraal's IMPALA with PARL's signature."""

from typing import Any

import numpy as np

from kraal.algorithms.impala import Impala
from kraal.learning.soap import Soap
from kraal.models import backend
from parl._backend import framework_of
from parl._checks import require
from parl.core._algorithm import Algorithm


class IMPALA(Impala, Algorithm):
    """IMPALA (Espeholt et al. 2018) on the framework of `model`.

    The model has `policy(obs)`, which gives logits [N, A], and `value(obs)`, which gives [N].
    Every argument is needed. Losses are sums, and an entropy bonus takes a negative coefficient.
    `options` are the fields of `kraal.learning.impala.Options`.
    """

    def __init__(
        self,
        model: Any,
        sample_batch_steps: Any = None,
        gamma: Any = None,
        vf_loss_coeff: Any = None,
        clip_rho_threshold: Any = None,
        clip_pg_rho_threshold: Any = None,
        **options: Any,
    ) -> None:
        framework = framework_of(model)
        require(framework, f"The model is a {type(model).__name__}. Subclass parl.Model.")
        require(
            isinstance(sample_batch_steps, int | np.integer) and sample_batch_steps > 0,
            f"sample_batch_steps is {sample_batch_steps!r}. Give a positive int, such as 50.",
        )
        floats: dict[str, Any] = {
            "gamma": gamma,
            "vf_loss_coeff": vf_loss_coeff,
            "clip_rho_threshold": clip_rho_threshold,
            "clip_pg_rho_threshold": clip_pg_rho_threshold,
        }
        for name, value in floats.items():
            require(
                isinstance(value, float | np.floating),
                f"{name} is {value!r}. Give a float, such as 1.0.",
            )
            floats[name] = float(value)
        super().__init__(
            model, backend(str(framework)), int(sample_batch_steps), **floats, **options
        )

    @property
    def optimizer(self) -> Any:
        """The framework's own optimiser, or Kraal's SOAP."""
        return self.optimiser if isinstance(self.optimiser, Soap) else self.optimiser.native

    @optimizer.setter
    def optimizer(self, optimizer: Any) -> None:
        if isinstance(self.optimiser, Soap):
            self._optimiser = self._new_optimiser("adam")
        self.optimiser.native = optimizer

    def sample(self, obs: Any) -> tuple[Any, Any]:
        """Return probabilities and logits, each [N, A]. The caller draws the actions."""
        logits = self._logits(obs)
        return self.backend.log_softmax(logits).exp(), logits

    def predict(self, obs: Any) -> Any:
        """Return the most probable actions, [N]."""
        return self._logits(obs).argmax(-1)

    def _logits(self, obs: Any) -> Any:
        with self.backend.no_grad():
            if hasattr(self.model, "policy"):
                return self.model.policy(self.backend.to_tensor(obs, self.model))
            return self.forward(obs)[0]

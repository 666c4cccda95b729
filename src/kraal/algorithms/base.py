"""What the algorithms share: the modules that a subclass owns, and the checks on its losses."""

import inspect
from collections.abc import Callable, Iterator
from typing import ClassVar, Generic, Protocol, TypeVar

import torch
from torch import Tensor, nn

from kraal._types import StateDict
from kraal.algorithms.cpu_graphs import CpuGraphed
from kraal.algorithms.descent import Optimiser, Plan
from kraal.algorithms.graphs import Graphed
from kraal.algorithms.optimisers import OwnOptimiser, make_rule
from kraal.algorithms.peers import Alone, Figures, Group
from kraal.errors import RunError, SettingsError
from kraal.models.actor_critic import ActorCritic
from kraal.models.weights import misfits
from kraal.ops.on_torch import to_numpy
from kraal.settings.code import Code

Batch = TypeVar("Batch")
Subclass = TypeVar("Subclass", bound="Algorithm")


class Algorithm(nn.Module):
    """Modules and parameters that a subclass's constructor adds are trained and checkpointed."""

    BUILT_IN: ClassVar[tuple[str, ...]] = ("network",)  # what is not a subclass's own

    def start(self, device: str, graphs: bool = False) -> None:
        """Move to the device, and build the optimisers. Call this before the first update.

        With `graphs`, updates are recorded, and then repeated without their Python.
        """
        self.to(device).eval()
        self._unchecked = {name for name in dir(type(self)) if name.endswith("loss")}
        self._known = {*self.state_dict()}
        for name, value in vars(self).items():
            if not name.startswith("_") and any(map(_is_trainable, _members(value))):
                raise SettingsError(
                    f"{type(self).__name__}.{name} would be neither trained nor saved. Make it an "
                    "nn.Parameter, an nn.ModuleList or an nn.ModuleDict."
                )

    def own_parameters(self) -> list[Tensor]:
        built_in = [each for name, each in self.named_parameters() if not self._is_own(name)]
        shared = set(map(id, built_in))
        return [each for each in self.parameters() if id(each) not in shared]

    def own_weights(self) -> StateDict:
        tensors = self.state_dict().items()
        return {key: to_numpy(each).copy() for key, each in tensors if self._is_own(key)}

    def load_own_weights(self, weights: StateDict) -> None:
        if found := misfits(self.own_weights(), weights):
            raise SettingsError(
                f"algorithm = {type(self).__name__!r}: its modules do not fit the run's: {found}. "
                "Use the algorithm that the run began with"
            )
        self.load_state_dict({k: torch.tensor(v) for k, v in weights.items()}, strict=False)

    def _is_own(self, key: str) -> bool:
        return key.partition(".")[0] not in self.BUILT_IN

    def call_loss(self, method: str, batch: object) -> tuple[Tensor, Figures]:
        """Call one of the losses. The first time, check what a subclass may have got wrong."""
        if method not in self._unchecked:
            return _with_names(*getattr(self, method)(batch))
        name, function = f"{type(self).__name__}.{method}", getattr(self, method)
        try:
            inspect.signature(function).bind(batch)
        except TypeError as error:
            raise RunError(f"{name} cannot be called ({error}). Give it (self, batch).") from error
        try:
            result = function(batch)
        except Exception as error:
            error.add_note(f"This happened in {name}, at the first update.")
            raise
        _check_result(name, result)
        if added := [key for key in self.state_dict() if key not in self._known]:
            raise RunError(f"{name} made {added[0]}, too late to be trained. Make it in __init__.")
        self._unchecked.remove(method)
        return _with_names(*result)


def _with_names(loss: Tensor, figures: Figures) -> tuple[Tensor, Figures]:
    """A key that is not text, such as a layer's number, could not name a metric."""
    return loss, {str(key): value for key, value in figures.items()}


def _members(value: object) -> Iterator[object]:
    if isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _members(each)
    else:
        yield value


def _is_trainable(value: object) -> bool:
    if isinstance(value, nn.Module):
        return bool(value.state_dict())
    return isinstance(value, Tensor) and value.requires_grad


def _check_result(name: str, result: object) -> None:
    def form(value: object) -> str:
        shape = f" of shape {[*value.shape]}" if isinstance(value, Tensor) else ""
        return f"a {type(value).__name__}{shape}"

    if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[1], dict):
        raise RunError(f"{name} returned {form(result)}. Return a loss and a dict of figures.")
    loss = result[0]
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        raise RunError(f"The loss from {name} is {form(loss)}. Return one number, as by .mean().")
    if not loss.requires_grad:
        raise RunError(f"The loss from {name} has no gradient. Do not detach it.")


def build(
    base: type[Subclass], chosen: Code | None, network: nn.Module, settings: object
) -> Subclass:
    """Return an instance of the user's subclass of `base`, or of `base` if `chosen` is None."""
    if chosen is None:
        return base(network, settings)
    cls, name = chosen.value, f"algorithm = {chosen.name!r}"
    if not isinstance(cls, type) or not issubclass(cls, base):
        raise SettingsError(f"{name}: give a subclass of kraal.algorithms.{base.__name__}")
    try:
        algorithm = cls(network, settings)
    except Exception as error:
        raise SettingsError(
            f"{name}: it cannot be built ({error!r}). It is called with (network, settings), "
            "which it must pass to super().__init__ first"
        ) from error
    if getattr(algorithm, "network", None) is not network:
        raise SettingsError(f"{name}: its __init__ must call super().__init__(network, settings)")
    return algorithm


class OptimiserOptions(Protocol):
    """The settings of the same names say what these mean."""

    optimizer_epsilon: float
    soap_beta2: float
    max_grad_norm: float
    weight_decay: float

    @property
    def optimizer(self) -> str | OwnOptimiser: ...


class SingleLoss(Algorithm, Generic[Batch]):
    """One loss, and one optimiser for all weights."""

    settings: OptimiserOptions
    features: Tensor

    def __init__(self, network: nn.Module, settings: OptimiserOptions) -> None:
        super().__init__()
        self.network, self.settings = network, settings
        self.group: Group = Alone()  # the learners that make each update together

    def loss(self, batch: Batch) -> tuple[Tensor, Figures]:
        """Return what an update minimises, and figures that become metrics."""
        raise NotImplementedError

    def start(self, device: str, graphs: bool = False) -> None:
        super().start(device)
        options, parameters = self.settings, [*self.network.parameters(), *self.own_parameters()]
        rule = make_rule(
            options.optimizer, parameters, options.optimizer_epsilon, options.soap_beta2
        )
        self._optimiser = Optimiser(parameters, rule, options.max_grad_norm, options.weight_decay)
        self._cuda_graph: Callable[[Batch], tuple[list[Tensor | None], Figures]] | None = None
        self._cpu_graph: CpuGraphed | None = None
        if graphs and device != "cpu":
            self._cuda_graph = Graphed(self._differentiate, device)
        elif graphs:
            self._cpu_graph = CpuGraphed(self._update)

    def update(self, batch: Batch, lr: float) -> Figures:
        """Take one gradient step, and return figures from before it. Use training mode."""
        return (self._cpu_graph or self._update)(batch, self._optimiser.plan(lr))

    def _update(self, batch: Batch, plan: Plan) -> Figures:
        if self._cuda_graph is not None and self._has_usual_shapes(batch):
            gradients, figures = self._cuda_graph(batch)
        else:
            gradients, figures = self._differentiate(batch)
        gradients, figures = self.group.add_up(self._optimiser.parameters, gradients, figures)
        figures["grad_norm"] = self._optimiser.clip(gradients)
        self._optimiser.apply(gradients, plan)
        return figures

    def _has_usual_shapes(self, batch: Batch) -> bool:
        """Whether later batches are likely to have the same, so that a CUDA graph pays."""
        return True

    def _differentiate(self, batch: Batch) -> tuple[list[Tensor | None], Figures]:
        loss, figures = self.call_loss("loss", batch)
        gradients = self._optimiser.gradients(loss)
        # An autograd graph that lived on would tie the next one to this update's CUDA stream.
        if hasattr(self, "features"):
            self.features = self.features.detach()
        return gradients, figures | {"total_loss": loss.detach()}

    def get_state(self) -> StateDict:
        """All that updates carry along, apart from the network's weights."""
        return {"optimiser": self._optimiser.get_state(), "own_weights": self.own_weights()}

    def set_state(self, state: StateDict) -> None:
        self.load_own_weights(state.get("own_weights", {}))
        self._optimiser.set_state(state["optimiser"])


class PolicyGradient(SingleLoss[Batch]):
    """What PPO and IMPALA share.

    Attributes:
        network: The `ActorCritic` that is trained.
        settings: The run's settings.
        features: The encoder's features [T, B, network.width] in the last `loss`, with gradients.
    """

    network: ActorCritic

"""A run's trained network as one PyTorch module, from raw observations to actions."""

import importlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kraal.cli import _recipes, application
from kraal.cli._runs import describe_run
from kraal.envs import action_scale
from kraal.learning._torch_weights import load_weights
from kraal.learning.recurrence import Memory
from kraal.training.checkpoints import read_best_policy
from kraal.training.errors import RunError
from kraal.training.folder import Description, read_policy

log = logging.getLogger("kraal")

APP_REMEDY = "give the folder of its atari_model.py with --app (app= in Python)"


class Network(nn.Module):
    """`forward` takes arrays like those of `blank_inputs`, and returns those named in `outputs`."""

    outputs: tuple[str, ...]

    def __init__(self, model: Any, run: Description) -> None:
        super().__init__()
        self.model, self.spaces, self.config = model, run.spaces, run.config

    def blank_inputs(self, count: int) -> dict[str, np.ndarray]:
        """Return the inputs by name and in order, as they are at the start of `count` episodes."""
        return {"obs": np.zeros((count, *self.spaces.obs_shape), self.spaces.obs_dtype)}

    @torch.inference_mode()
    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        results = self(**{name: torch.from_numpy(array) for name, array in inputs.items()})
        return {name: result.numpy() for name, result in zip(self.outputs, results, strict=True)}


class Discrete(Network):
    outputs = ("action", "logits")

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.model(obs)
        return logits.argmax(dim=1), logits


class Continuous(Network):
    outputs = ("action", "unit_action")

    def __init__(self, model: Any, run: Description) -> None:
        super().__init__(model, run)
        low, high = run.spaces.action_low or (), run.spaces.action_high or ()
        self.centre, self.radius, self.low, self.high = (
            nn.Buffer(torch.tensor(values, dtype=torch.float32))
            for values in (*action_scale(low, high), low, high)
        )

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        unit = self.model(obs)
        return (self.centre + self.radius * unit).maximum(self.low).minimum(self.high), unit


class Impala(Network):
    outputs = ("action", "logits")

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.model.policy(obs)
        return logits.argmax(dim=1), logits


class RecurrentImpala(Network):
    outputs = ("action", "logits", "next_state")

    def blank_inputs(self, count: int) -> dict[str, np.ndarray]:
        return super().blank_inputs(count) | {
            "state": np.zeros((count, 2 * self.model.lstm.size), np.float32),
            "last_action": np.full(count, -1, np.int64),
            "last_reward": np.zeros(count, np.float32),
        }

    def forward(
        self,
        obs: Tensor,  # [N, ...]
        state: Tensor,  # [N, state]
        last_action: Tensor,  # [N]
        last_reward: Tensor,  # [N]
    ) -> tuple[Tensor, Tensor, Tensor]:
        # `Hints.after` in tensors, so that an exported graph includes it.
        signed = self.config.get("clip_rewards")
        reward = (last_reward.sign() if signed else last_reward.clamp(-1, 1))[:, None]
        chosen = (last_action[:, None] == torch.arange(self.spaces.act_dim)).float()
        first = 0 if self.model.hints.action else self.spaces.act_dim
        hints = torch.cat([chosen, reward], dim=1)[:, first : first + self.model.hints.size]
        logits, _, state = self.model.unroll(obs, Memory(hints, torch.ones_like(reward), state))
        return logits.argmax(dim=1), logits, state


def load(folder: Path, app: Path | None, best: bool) -> Network:
    run = describe_run(folder)
    weights = read_best_policy(folder) if best else read_policy(folder)
    if app is not None and not app.is_dir():
        raise RunError(f"{app} is not a folder. Give the one that holds the run's own code.")
    with torch.random.fork_rng(devices=[]):  # initial weights must not use up the caller's numbers
        if run.recipe == _recipes.APPLICATION:
            return _build_impala(run, weights, app).eval()
        return _build_recipe(run, weights).eval()


def load_path_finder(folder: Path, best: bool) -> Any:
    """Return the `kraal.envs.pathfinding.Policy` of a path-finding run."""
    run = describe_run(folder)
    weights = read_best_policy(folder) if best else read_policy(folder)
    build_policy = _recipes.module_of(run.recipe).build_policy
    try:
        with torch.random.fork_rng(devices=[]):
            return build_policy(run.config, weights)
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise RunError(
            f"config.json describes no network that fits the weights ({error!r:.200}). "
            "Undo any edits to the run's files."
        ) from error


def _build_recipe(run: Description, weights: Mapping[str, np.ndarray]) -> Network:
    remedy = "Undo any edits to the run's files."
    try:
        model = _recipes.module_of(run.recipe).policy_network(run.config, run.spaces)
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise RunError(f"config.json describes no network ({error!r}). {remedy}") from error
    _set_weights(model, weights, f"{run.recipe}'s network", remedy)
    return (Continuous if run.spaces.continuous else Discrete)(model, run)


def _build_impala(run: Description, weights: Mapping[str, np.ndarray], app: Path | None) -> Network:
    if app is not None and (app / application.MODEL).is_file():
        folder, remedy = app.resolve(), "Use the application as it was when it trained this run."
        if not run.own_model and application.has_own_model(folder):
            log.warning("The run was trained with Kraal's model. Using the edited one in %s.", app)
    elif run.own_model:
        raise RunError(f"The run has a model of its own. If you trust that code, {APP_REMEDY}.")
    else:
        folder, remedy = application.bundled(), f"If the run has a model of its own, {APP_REMEDY}."

    source, spaces = folder / application.MODEL, run.spaces
    with application.importing_from(folder):
        try:
            model_class = importlib.import_module(source.stem).AtariModel
            model = model_class(spaces.act_dim, spaces.obs_shape, run.config)
        except Exception as error:
            raise RunError(f"{source} cannot build the model ({error!r}). {remedy}") from error
    _set_weights(model, weights, f"the model in {source}", remedy)
    return (RecurrentImpala if run.config.get("lstm") else Impala)(model, run)


def _set_weights(
    model: nn.Module, weights: Mapping[str, np.ndarray], name: str, remedy: str
) -> None:
    wanted = {key: tuple(tensor.shape) for key, tensor in model.state_dict().items()}
    stored = {key: array.shape for key, array in weights.items()}
    if differences := wanted.items() ^ stored.items():
        key, _ = min(differences)
        raise RunError(
            f"The weights do not fit {name}: {key} is {stored.get(key, 'absent')} in the run "
            f"and {wanted.get(key, 'absent')} in the model. {remedy}"
        )
    load_weights(model, weights)

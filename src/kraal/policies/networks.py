"""A trained model as one PyTorch module, from encoded observations to greedy actions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, Space
from torch import Tensor, nn

from kraal._turns import spare_numbers
from kraal._types import Config, Weights
from kraal.envs import Spaces
from kraal.envs._make import find_encoding
from kraal.envs._nests import from_json
from kraal.errors import RunError
from kraal.models.distributions import head_of
from kraal.models.weights import load_weights, misfits

USUAL_REMEDY = "Use the code and the settings that trained it."


class Network(nn.Module):
    """`forward` takes arrays like those of `blank_inputs`, and returns those named in `outputs`.

    The model has `policy(obs)`, or is called, or is an `ActorCritic` with a memory.
    """

    def __init__(self, model: Any, spaces: Spaces, config: Config) -> None:
        super().__init__()
        self.model, self.spaces, self.config = model, spaces, dict(config)
        if spaces.precision in ("extreme", "float64"):  # for `EnvOptions.from_config`
            self.config["obs_precision"] = spaces.precision
        self.recurrent = hasattr(model, "policy_step") and model.memory is not None
        self.indexed = not spaces.action_type.shape  # an action is one index
        self.samples = self.indexed or hasattr(model, "action_head")  # it has a distribution
        wanted = {
            "action": True,
            "unit_action": not self.indexed,
            "logits": bool(spaces.factors),
            "next_state": self.recurrent,
        }
        self.outputs = [name for name, present in wanted.items() if present]
        self.obs_names = ["obs"]
        if len(spaces.parts) > 1:
            named = {"mask": "action_mask"}
            self.obs_names = [named.get(p.kind, f"obs.{p.name}".rstrip(".")) for p in spaces.parts]

        actions = find_encoding(config["encoding"]).actions(_action_space(spaces))
        self.rounds = bool(actions.whole.any())
        self.whole = nn.Buffer(torch.tensor(actions.whole))
        self.centre, self.radius, self.low, self.high = (
            nn.Buffer(torch.tensor(values, dtype=torch.float32))
            for values in (actions.centre, actions.radius, actions.low, actions.high)
        )
        bounded = np.isfinite(actions.low) & np.isfinite(actions.high)
        self.reach = nn.Buffer(torch.tensor(np.where(bounded, 1, np.inf), dtype=torch.float32))

    def obs_inputs(self, obs: np.ndarray) -> dict[str, np.ndarray]:
        parts = map(np.ascontiguousarray, self.spaces.split(obs))
        return dict(zip(self.obs_names, parts, strict=True))

    def blank_inputs(self, count: int) -> dict[str, np.ndarray]:
        """Return the inputs by name and in order, as they are at the start of `count` episodes."""
        spaces = self.spaces
        inputs = self.obs_inputs(np.zeros((count, *spaces.obs_shape), spaces.obs_dtype))
        if self.recurrent:
            no_action = np.zeros(count, spaces.action_type)
            no_action.reshape(count, -1)[:, : len(spaces.factors)] = -1
            inputs["state"] = np.zeros((count, self.model.memory.core_size), np.float32)
            inputs |= {"last_action": no_action, "last_reward": np.zeros(count, np.float32)}
        return inputs

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self._results(inputs, None)

    @torch.inference_mode()
    def run(
        self, inputs: Mapping[str, np.ndarray], rng: np.random.Generator | None = None
    ) -> dict[str, np.ndarray]:
        """With `rng`, actions are drawn as in training."""
        results = self._results([*map(torch.from_numpy, inputs.values())], rng)
        return {name: result.numpy() for name, result in zip(self.outputs, results, strict=True)}

    def _results(
        self, inputs: Sequence[Tensor], rng: np.random.Generator | None
    ) -> tuple[Tensor, ...]:
        parts, model, results = len(self.obs_names), self.model, {}
        obs = inputs[0] if parts == 1 else list(inputs[:parts])
        if self.recurrent:
            state, action, reward = inputs[parts:]
            reward = reward.sign() if self.config.get("clip_rewards") else reward
            state = model.memory.next_state(state, action, reward)
            outputs, results["next_state"] = model.policy_step(obs, state)
        else:
            outputs = model.policy(obs) if hasattr(model, "policy") else model(obs)

        unit = outputs  # a model of continuous actions without a head gives them itself
        if self.samples:
            distribution = head_of(model).distribution(outputs)
            unit = distribution.mode() if rng is None else distribution.sample(rng)
        results |= {"action": unit, "logits": outputs[:, : sum(self.spaces.factors)]}
        if not self.indexed:
            indices, values = unit.tensor_split([len(self.spaces.choices)], dim=1)
            values = values.maximum(-self.reach).minimum(self.reach)
            scaled = self.centre + self.radius * values
            scaled = (
                torch.where(self.whole, (scaled + 0.5).floor(), scaled) if self.rounds else scaled
            )
            results["action"] = torch.cat([indices, scaled.maximum(self.low).minimum(self.high)], 1)
            results["unit_action"] = torch.cat([indices, values], 1)
        return tuple(results[name] for name in self.outputs)


def _action_space(spaces: Spaces) -> Space:
    if spaces.action_space is not None:
        return from_json(spaces.action_space)
    if spaces.continuous:
        return Box(np.array(spaces.action_low), np.array(spaces.action_high), dtype=np.float64)
    return Discrete(spaces.act_dim)


def build_network(
    make_model: Callable[[], Any],
    weights: Weights,
    spaces: Spaces,
    config: Config,
    remedy: str = USUAL_REMEDY,
) -> Network:
    with spare_numbers():  # initial weights must not use up the caller's numbers
        try:
            model = make_model()
        except (LookupError, TypeError, ValueError, RuntimeError) as error:
            raise RunError(f"config.json describes no network ({error!r}). {remedy}") from error
    if found := misfits(model.state_dict(), weights):
        raise RunError(f"The weights do not fit the network: {found}. {remedy}")
    load_weights(model, weights)
    return Network(model, spaces, config).eval()

"""Kraal's dense policies in NumPy, for actors.

On a few rows it is several times as fast as PyTorch, and an actor that needs no PyTorch starts in a
fraction of the time. It reads the weights of `ActorCritic`, `QNetwork` and `SquashedPolicy`.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from kraal._types import Weights
from kraal.envs import Spaces
from kraal.envs._places import places
from kraal.models.distributions import FORBIDDEN, LOG_STD_RANGE
from kraal.models.normalisers import GENTLE_GAIN, limits

LAYER_NORM_EPSILON = 1e-5  # PyTorch's

Layer = Callable[[np.ndarray], np.ndarray]


def is_dense(spaces: Spaces, encoder: object, core: object = None) -> bool:
    """Whether Kraal's network for these has only dense layers."""
    return not (spaces.pixels or spaces.raw or encoder or core)


def _dense(weight: np.ndarray, bias: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    outputs = inputs @ weight
    outputs += bias
    return outputs


def _layer_norm(gain: np.ndarray, bias: np.ndarray, centred: np.ndarray) -> np.ndarray:
    squares = np.vecdot(centred, centred)[:, None]
    squares += LAYER_NORM_EPSILON * len(gain)
    centred /= np.sqrt(squares)
    centred *= gain
    centred += bias
    return centred


def _relu(inputs: np.ndarray) -> np.ndarray:
    return np.maximum(inputs, 0, out=inputs)


def _layers(weights: Weights) -> list[Layer]:
    def pair(name: str) -> tuple[np.ndarray, np.ndarray]:
        return np.ascontiguousarray(weights[f"{name}.weight"].T), weights[f"{name}.bias"]

    layers: list[Layer] = []
    if "layers.0.weight" in weights:
        for index in range(sum(key.startswith("layers.") for key in weights) // 2):
            layers += [partial(_dense, *pair(f"layers.{index}")), _relu]
        return layers[:-1]
    if "trunk.1.weight" not in weights:
        layers += [partial(_dense, *pair("trunk.0")), np.tanh]
        layers += [partial(_dense, *pair("trunk.2")), np.tanh]
    else:
        for index in (0, 3):
            # Centred weights give centred outputs, which saves LayerNorm that step.
            centred = [each - each.mean(-1, keepdims=True) for each in pair(f"trunk.{index}")]
            gain, bias = pair(f"trunk.{index + 1}")
            layers += [
                partial(_dense, *centred),
                partial(_layer_norm, gain * len(gain) ** 0.5, bias),
            ]
            layers.append(_relu)
    return [*layers, partial(_dense, *pair("policy_head"))]


class DensePolicy:
    """Call `set_weights`, and then the policy itself on observations."""

    def __init__(self, spaces: Spaces) -> None:
        self._spaces, self._masked = spaces, spaces.masked
        self._limits = limits(spaces.inputs[0])
        self._hidden = np.zeros(spaces.inputs[0].shape, bool)
        for place in places(spaces) if spaces.critic_obs else ():
            self._hidden[place.columns] = place.name in spaces.critic_obs

    def set_weights(self, weights: Weights) -> None:
        weights = {name: np.array(each) for name, each in weights.items()}  # theirs may change
        self._layers, self._log_std = _layers(weights), weights.get("log_std")
        name = "standardise.each.0" if self._spaces.parts else "standardise"
        self._mean = weights.get(f"{name}.mean")
        if self._mean is not None:
            self._scale = (weights[f"{name}.variance"] + self._limits.floor) ** -0.5
        if (flags := weights.get(f"{name}.flags")) is not None:
            self._scale = GENTLE_GAIN * np.where(flags, 1, self._scale)

    def __call__(self, obs: np.ndarray) -> np.ndarray:  # [N, ...] -> [N, P]
        """Return what the network's `policy` would. For a `QNetwork` these are the advantages."""
        hidden, *others = self._spaces.split(obs)
        if self._mean is not None:
            clip = self._limits.clip
            hidden = np.minimum(np.maximum((hidden - self._mean) * self._scale, -clip), clip)
        hidden = hidden.astype(np.float32, copy=False)
        if self._spaces.critic_obs:
            hidden = np.where(self._hidden, 0, hidden)
        for layer in self._layers:
            hidden = layer(hidden)
        if self._masked:
            hidden[:, : others[0].shape[1]] += np.float32(FORBIDDEN) * ~others[0]
        if self._log_std is None:
            return hidden
        return np.concatenate([hidden, self._log_std[None].repeat(len(obs), 0)], axis=1)


class DenseAgent(DensePolicy):
    """An `Agent` that draws its actions as a `NetworkAgent` on the same weights would.

    Attributes:
        noise: If it is set, each step takes the next of these in place of drawing.
    """

    noise: Iterator[np.ndarray] | None = None

    def initial_state(self, rows: int) -> np.ndarray:
        return np.zeros((rows, 0), np.float32)

    def act(
        self, obs: np.ndarray, state: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
        spaces, outputs = self._spaces, self(obs)
        noise = draw_noise(spaces, (len(obs),), rng) if self.noise is None else next(self.noise)
        if not spaces.continuous:
            return best_choices(spaces, outputs + noise), {"behaviour_logits": outputs}, state
        count, size = sum(spaces.choices), spaces.act_dim
        actions = outputs[:, count:size] + np.exp(outputs[:, size:]) * noise[:, count:]
        if count:
            choices = best_choices(spaces, outputs[:, :count] + noise[:, :count])
            actions = np.concatenate([choices, actions], axis=1)
        return actions, {"behaviour_logits": outputs}, state

    def observe(
        self, state: np.ndarray, actions: np.ndarray, rewards: np.ndarray, dones: np.ndarray
    ) -> np.ndarray:
        return state


def draw_noise(spaces: Spaces, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Return [*shape, act_dim]: Gumbel's for each logit, and then normal for each mean."""
    gumbel = rng.gumbel(size=(*shape, sum(spaces.factors))).astype(np.float32)
    if not spaces.continuous:
        return gumbel
    return np.concatenate(
        [gumbel, rng.standard_normal((*shape, spaces.continuous_dim), np.float32)], -1
    )


def squashed_sample(outputs: np.ndarray, noise: np.ndarray | None) -> np.ndarray:
    """Return actions from a `SquashedPolicy`'s outputs [N, 2 * A]: without noise, the likeliest."""
    mean, log_std = np.split(outputs, 2, axis=1)
    return np.tanh(mean if noise is None else mean + np.exp(log_std.clip(*LOG_STD_RANGE)) * noise)


def best_choices(spaces: Spaces, scores: np.ndarray) -> np.ndarray:  # [N, sum(factors)]
    """Return each factor's highest, as [N] for an action that is one index, and else as [N, K]."""
    if not spaces.action_type.shape:
        return scores.argmax(axis=1)
    actions, start = np.empty((len(scores), len(spaces.choices)), np.float32), 0
    for index, size in enumerate(spaces.choices):
        actions[:, index] = scores[:, start : start + size].argmax(axis=1)
        start += size
    return actions

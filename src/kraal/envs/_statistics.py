"""Refusing wrappers that rescale by running statistics, which no run could save."""

import re

import gymnasium
from gymnasium import vector

from kraal.capture import layers

OBSERVATION_WRAPPERS = gymnasium.ObservationWrapper, vector.VectorObservationWrapper
REWARD_WRAPPERS = gymnasium.RewardWrapper, vector.VectorRewardWrapper

# Gymnasium, Stable-Baselines3 and PARL keep them under these names, and so do their imitators.
OBSERVATION_STATISTICS, REWARD_STATISTICS = ("obs_rms", "ob_rms"), ("return_rms", "ret_rms")

OF_OBSERVATIONS = (
    "{} keeps statistics of observations in each copy, and they are not saved, so the policy would "
    "see other inputs after training. Leave it out: Kraal standardises observations in the "
    "network (normalise_obs)"
)
OF_REWARDS = (
    "{} rescales rewards by statistics of its own, so no score would be the task's. Leave it out: "
    "Kraal scales rewards for learning (scale_rewards), and reports true scores"
)


def refuse_statistics(env: object) -> None:
    """Raise ValueError if `env` has such a wrapper, around it or around its sub-environments."""
    for layer in layers(env):
        own, name = vars(layer), type(layer).__name__
        if _has_any(own, REWARD_STATISTICS) or _is_running(layer, REWARD_WRAPPERS):
            raise ValueError(OF_REWARDS.format(name))
        frozen = not getattr(layer, "update_running_mean", getattr(layer, "training", True))
        found = _has_any(own, OBSERVATION_STATISTICS) or _is_running(layer, OBSERVATION_WRAPPERS)
        if found and not frozen:
            raise ValueError(OF_OBSERVATIONS.format(name))
        if isinstance(layer, vector.SyncVectorEnv):
            for each in layer.envs:
                refuse_statistics(each)
        elif isinstance(
            layer, vector.AsyncVectorEnv
        ):  # its sub-environments are in other processes
            if any(layer.call("has_wrapper_attr", "return_rms")):
                raise ValueError(OF_REWARDS.format("NormalizeReward"))
            if all(layer.call("has_wrapper_attr", "update_running_mean")) and any(
                layer.call("update_running_mean")
            ):
                raise ValueError(OF_OBSERVATIONS.format("NormalizeObservation"))


def _has_any(attributes: dict[str, object], names: tuple[str, ...]) -> bool:
    return any(attributes.get(name) is not None for name in names)


def _is_running(layer: object, kinds: tuple[type, ...]) -> bool:
    """Whether it is of these kinds, and it or an attribute holds a mean and a count of samples."""
    if not isinstance(layer, kinds):
        return False
    held = [value for name, value in vars(layer).items() if name != "env"]
    for holder in (layer, *held):
        words = set(re.split("[_ ]", " ".join(getattr(holder, "__dict__", ()))))
        if "mean" in words and words & {"count", "n", "samples"} and not callable(holder):
            return True
    return False

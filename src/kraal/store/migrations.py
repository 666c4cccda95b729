"""Run folders of earlier formats, turned into today's as they are read. No file is changed.

No other module knows of those formats, except that format 1's way of reading spaces is behaviour,
and so has an adapter in `kraal.envs`. A resumed folder holds checkpoints of several formats, so
each checkpoint is judged by what is in it.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from kraal._types import StateDict, Weights

FORMAT_VERSION = 3

_RENAMED = {
    "impala": {
        "normalise": "normalise_obs",
        "vtrace_lambda": "gae_lambda",
        "warmup_steps": "learning_starts",
    },
    "sac": {
        "rollout_steps": "sample_batch_steps",
        "warmup_steps": "learning_starts",
        "batch_size": "train_batch_size",
    },
    "apex": {
        "rollout_steps": "sample_batch_actions",
        "warmup_steps": "learning_starts",
        "batch_size": "train_batch_sequences",
    },
}

# What a run did before a setting existed, where today's default does otherwise.
_POLICY_GRADIENT = {
    "precision": "float32",
    "dense_layer_norm": False,
    "initial_std": 1.0,
    "fit_gamma": False,
    "optimizer": "adam",
    "soap_beta2": 0.999,
}
_UNSTATED: dict[str, dict[str, Any]] = {
    "apex": {"checkpoint_replay": False},
    "ppo": _POLICY_GRADIENT,
    "sac": {"normalise_obs": False, "scale_rewards": False},
    "impala": _POLICY_GRADIENT
    | {"epochs": 1, "small_convolutions": False, "scale_rewards": False, "advantage_decay": 0.0},
}

_RENAMED_LAYERS = {
    "lstm.from_features.": "memory.core.from_features.",
    "lstm.from_hints.": "memory.core.from_extras.",
    "lstm.from_state.": "memory.core.from_state.",
}


def description(content: dict[str, Any]) -> dict[str, Any]:
    """Return what `config.json` would say today."""
    if content["format_version"] == FORMAT_VERSION:
        return content
    recipe = content["recipe"]
    renamed = _RENAMED.get(recipe, {})
    config = {renamed.get(key, key): value for key, value in dict(content["config"]).items()}
    config = {"encoding": 1} | _UNSTATED.get(recipe, {}) | config
    if recipe in ("ppo", "impala"):
        config["core"] = "lstm" if config.pop("lstm", False) else None
    if recipe in ("ppo", "impala", "sac") and config.get("cuda_graphs"):  # it was the default
        config["cuda_graphs"] = None
    if recipe == "ppo" and config.get("lr_decay_steps"):  # a longer run stretched the decay
        config["lr_decay_steps"] = max(config["lr_decay_steps"], config["total_steps"])
    if recipe == "impala" and "lr_scheduler" in config:
        config["lr"] = _curve(config.pop("lr_scheduler"), sign=1)
        config["entropy_bonus"] = _curve(config.pop("entropy_coeff_scheduler"), sign=-1)
    floored = {"precision": "floored"}
    parts = [part | floored for part in content["spaces"].get("parts", ())]
    content = content | {"spaces": content["spaces"] | floored | {"parts": parts, "lenient": True}}
    if content.get("own_model"):
        return content | {"config": config, "edited": ["atari_model.py"]}
    # In a checkout, an edited model was taken for Kraal's own.
    return content | {"config": config, "own_model": None if recipe == "impala" else False}


def sweep(content: dict[str, Any]) -> dict[str, Any]:
    """Return what `sweep.json` would say today. It has only the settings that were given."""
    if content["format_version"] > 1:
        return content
    renamed = _RENAMED.get(content["recipe"], {})
    given = {renamed.get(key, key): value for key, value in dict(content["settings"]).items()}
    if "lstm" in given:
        given["core"] = "lstm" if given.pop("lstm") else None
    if "lr_scheduler" in given:
        given["lr"] = _curve(given.pop("lr_scheduler"), sign=1)
    if "entropy_coeff_scheduler" in given:
        given["entropy_bonus"] = _curve(given.pop("entropy_coeff_scheduler"), sign=-1)
    return content | {"settings": given}


def _curve(pieces: list[list[float]], sign: int) -> float | list[list[float]]:
    signed = [[start, sign * value + 0.0] for start, value in pieces]
    return signed if len(signed) > 1 else signed[0][1]


def weights(arrays: Weights) -> dict[str, np.ndarray]:
    """Return a policy's arrays under today's names."""

    def name(key: str) -> str:
        for old, new in _RENAMED_LAYERS.items():
            if key.startswith(old):
                return new + key.removeprefix(old)
        return key

    return {name(key): array for key, array in arrays.items()}


def reference_for_policy(notes: dict[str, str]) -> int | None:
    """A policy file of format 1 has no checksum. Return the step of a checkpoint that vouches."""
    steps = notes.get("sample_steps", "")
    return int(steps) if "crc32" not in notes and steps.isdecimal() else None


def checkpoint(state: StateDict, recipe: str) -> StateDict:
    """Return a checkpoint, or the record of the best policy, as it would be written today."""
    if state.get("format_version") == FORMAT_VERSION:
        return state
    state = {"trust": 1} | state | {"policy": weights(state["policy"])}
    if "learner" not in state:  # in format 1, the best policy is a whole checkpoint
        return state
    state.setdefault("resume_count", state.pop("sitting", 0))
    state["torch_rng"] = {"cpu": state["torch_rng"]} if "torch_rng" in state else {}
    state["metrics"] = _metrics(state["metrics"])
    if recipe in _LEARNERS:
        state["learner"] = _LEARNERS[recipe](state["learner"], state["policy"])
    return state


def _metrics(metrics: StateDict) -> StateDict:
    """Nothing says which copies played the last episodes, so they count as those of one."""
    columns = {"episode_rewards": metrics["rewards"], "episode_steps": metrics["lengths"]}
    columns |= metrics.get("infos", {})
    episodes = [
        {name: each[place] for name, each in columns.items() if -place <= len(each)}
        for place in range(-len(metrics["rewards"]), 0)
    ]
    episodes = [{k: v for k, v in each.items() if math.isfinite(v)} for each in episodes]
    actors = {"earlier": {"copies": [episodes], "counted": True}} if episodes else {}
    window = {"actors": actors, "reports": 0, "abandoned": True}
    window |= {"earlier": {}, "earlier_size": 0, "carried": 0}
    return metrics | {"window": window, "evaluation_owed": False}


def _stream(stream: StateDict) -> StateDict:
    if "tickets" in stream:
        stream["assignments"] = stream.pop("tickets")
        for publication in stream["publications"]:
            publication[0] = weights(publication[0])
        for _, actor in stream["assignments"]:
            if actor is not None:
                actor.setdefault("memory", np.zeros((0, 0), np.float32))
    return stream


def _policy_gradient(learner: StateDict) -> StateDict:
    before_fitting = {"longest": 1.0, "timed_out": False, "ages": {}}
    learner = {"discount": before_fitting, "own_weights": {}} | learner
    return learner | {"weights": weights(learner["weights"])}


def _ppo(learner: StateDict, policy: Weights) -> StateDict:
    if "reward_scaler" not in learner:
        returns = learner.pop("returns")
        learner["reward_scaler"] = {"moments": learner["return_moments"], "returns": {"0": returns}}
        learner["memory"] = np.zeros((len(returns), 0), np.float32)
    return _policy_gradient(learner)


def _impala(learner: StateDict, policy: Weights) -> StateDict:
    learner.setdefault("reward_scaler", {"moments": [0.0, 1.0, 0.0], "returns": {}})
    learner.setdefault("advantage_sums", np.zeros(2, np.float32))
    learner.setdefault("replay", [])
    for rows in (*learner["pending"], *learner["replay"]):
        rows.setdefault("scaled_rewards", rows["rewards"])
    for index, slots in learner["optimiser"].items():
        if isinstance(slots, dict) and "moment1" in slots:
            learner["optimiser"][index] = _from_paddle(slots, learner["updates"])
    return _policy_gradient(learner) | {"stream": _stream(learner["stream"])}


def _from_paddle(slots: StateDict, updates: int) -> StateDict:
    """Paddle counts steps as a power of beta. Its Adam also served as RMSProp, so name both."""
    second = slots["beta2_pow_acc"].item()
    steps = round(math.log(second) / math.log(0.999)) - 1 if second > 1e-30 else updates
    averages = {"exp_avg": slots["moment1"], "exp_avg_sq": slots["moment2"]}
    return {"step": np.array(steps, np.float32), **averages, "square_avg": slots["moment2"]}


def _sac(learner: StateDict, policy: Weights) -> StateDict:
    sac = (
        learner["sac"] if "weights" in learner["sac"] else _sac_from_vectors(learner["sac"], policy)
    )
    return {
        "sac": {"own_weights": {}} | sac,
        "stream": _stream(learner["stream"]),
        "experience": _experience(learner["replay"], learner["unstored"]),
        "uncounted": len(learner["unstored"].get("rewards", ())),
    }


def _experience(replay: StateDict, unstored: StateDict) -> StateDict:
    """A row had both its observations. Now it has the later one, and the id of the other's row."""
    unseen = {"moments": [0.0, 1.0, 0.0], "returns": {}}
    scale = unseen | {"largest": 0.0, "rewards": unseen}
    state: StateDict = {"scale": scale, "replay": {"segments": [], "tails": {}}}
    rows: StateDict = {}
    if old := replay["rows"]:
        oldest = replay["added"] % len(old["rewards"])
        parts = [{k: v[oldest:] for k, v in old.items()}, {k: v[:oldest] for k, v in old.items()}]
        rows = _linked_rows([*parts, unstored] if unstored else parts)
        state["replay"]["segments"] = [[0, rows["obs0"].shape[1], 1]]
    return state | {"storage": {"replay": {"pages": [], "first_id": 0, "rows": rows}}}


def _linked_rows(parts: list[StateDict]) -> StateDict:
    """Each step is linked to the earlier one that ended in its observation, if there is one."""
    observations: list[np.ndarray] = []
    previous: list[int] = []
    waiting: dict[bytes, int] = {}  # the rows whose episodes go on, by their observations
    for part in parts:
        ends = part["terminated"] | part.get("truncated", False)
        for obs, next_obs, ended in zip(part["obs"], part["next_obs"], ends, strict=True):
            if (before := waiting.pop(obs.tobytes(), None)) is None:
                before = len(previous)
                observations.append(obs)
                previous.append(-1)
            if not ended:
                waiting[next_obs.tobytes()] = len(previous)
            observations.append(next_obs)
            previous.append(before)
    rows = {"previous": np.array(previous)}
    rows["obs0"] = np.stack(observations).reshape(len(previous), -1).view(np.uint8)
    for name in ("actions", "rewards", "terminated", "truncated"):
        values = np.concatenate([part.get(name, part["terminated"] & False) for part in parts])
        rows[name] = np.zeros((len(previous), *values.shape[1:]), values.dtype)
        rows[name][rows["previous"] >= 0] = values
    return rows


def _sac_from_vectors(sac: StateDict, policy: Weights) -> StateDict:
    """Format 1 stores a network's parameters, and each of Adam's averages, as one vector."""
    layers = [policy[f"layers.{index}.weight"].shape for index in range(len(policy) // 2)]
    sizes = [layers[0][1] + layers[-1][0] // 2, *(outputs for outputs, _ in layers[:-1]), 1]
    shapes: dict[str, dict[str, tuple[int, ...]]] = {"policy": {}, "critics": {}}
    for index, (inputs, outputs) in enumerate(pairwise(sizes)):
        shapes["policy"][f"layers.{index}.weight"] = layers[index]
        shapes["policy"][f"layers.{index}.bias"] = layers[index][:1]
        shapes["critics"][f"weight{index}"] = (2, outputs, inputs)
        shapes["critics"][f"bias{index}"] = (2, outputs, 1)
    shapes["log_alpha"] = {"": (1,)}

    def cut(vector: np.ndarray, name: str) -> dict[str, np.ndarray]:
        edges = np.cumsum([math.prod(shape) for shape in shapes[name].values()])[:-1]
        pieces = zip(shapes[name].items(), np.split(vector, edges), strict=True)
        return {key: piece.reshape(shape) for (key, shape), piece in pieces}

    def slots(name: str) -> StateDict:
        means, squares = (cut(sac[name][key], name).values() for key in ("mean", "square"))
        return {
            str(index): {"step": sac[name]["steps"], "exp_avg": mean, "exp_avg_sq": square}
            for index, (mean, square) in enumerate(zip(means, squares, strict=True))
        }

    networks = {name: cut(sac[name]["parameters"], name) for name in ("policy", "critics")}
    return sac | {
        "weights": networks | {"targets": cut(sac["targets"], "critics")},
        "log_alpha": sac["log_alpha"]["parameters"],
        "optimisers": {name: slots(name) for name in shapes},
    }


def _apex(learner: StateDict, policy: Weights) -> StateDict:
    if learner.get("replay"):  # its pages are in the checkpoint itself
        learner["replay"]["priorities"] = {}
    return {"replay_restarts": 0} | learner


_LEARNERS: dict[str, Callable[[StateDict, Weights], StateDict]] = {
    "ppo": _ppo,
    "impala": _impala,
    "sac": _sac,
    "apex": _apex,
}

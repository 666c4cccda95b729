"""IMPALA's defaults for a big machine, as a scaling of those for a small one."""

import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from kraal.models import backend

log = logging.getLogger("kraal")

SCALED_KEYS = {"actor_num", "env_num", "train_batch_size", "sample_batch_steps", "lr_scheduler"}
SMALL_MACHINE = 4  # cores, up to which the values stand as they are
MOST_THREADS = 16  # of all learners on a CPU
MOST_ACTORS = {"cpu": 32, "gpu": 128}  # more than the learner can serve would only add lag
FEWEST_ENVS = {"actors": 4, "learner": 8}  # in an actor, by where inference runs


def scaled(defaults: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Fill `cores` with actors, and let the batch and the learning rate follow.

    With n times the environments, either the batch or the policy lag must be n times as large.
    Each takes the square root of n, and the rate follows the square root of the batch.
    """
    values = {**defaults, **chosen}
    cores, learners = values.get("cores") or 0, values.get("learner_num", 1)
    sizes = {"actor_num": math.ceil(defaults["actor_num"] / learners) * learners}
    if cores <= SMALL_MACHINE:
        return {**defaults, **sizes}

    kind = "gpu" if _has_gpu(values) else "cpu"
    threads = 1 if kind == "gpu" else max(1, min(MOST_THREADS, cores // 3) // learners)
    # Beside a GPU, one core launches the updates and one takes samples in.
    taken = learners * (2 if kind == "gpu" else chosen.get("learner_threads", threads))
    spare = min(cores - taken, MOST_ACTORS[kind]) // learners * learners
    sizes |= {"learner_threads": threads, "actor_num": max(sizes["actor_num"], spare)}

    actors = chosen.get("actor_num", sizes["actor_num"])
    envs_before = defaults["actor_num"] * defaults["env_num"]
    fewest = min(envs_before, FEWEST_ENVS[values.get("inference", "actors")])
    sizes["env_num"] = max(fewest, envs_before // actors)
    growth = actors * chosen.get("env_num", sizes["env_num"]) / envs_before
    if growth <= 1 or "train_batch_size" in chosen:
        return {**defaults, **sizes}

    before, steps = defaults["train_batch_size"], values["sample_batch_steps"]
    batch = steps * max(learners, round(before * math.sqrt(growth) / steps))
    rates = [
        (update, float(f"{rate * math.sqrt(batch / before):.2g}"))
        for update, rate in defaults["lr_scheduler"]
    ]
    return {**defaults, **sizes, "train_batch_size": batch, "lr_scheduler": rates}


def log_sizes(settings: Any) -> None:
    log.info(
        "%s: %s steps. Learning rate: %g. Learner threads: %d. Inference: on the %s.",
        f"Batch, for {settings.cores} cores" if settings.cores else "Batch",
        *(f"{settings.train_batch_size:,}", settings.lr_scheduler[0][1]),
        *(settings.learner_threads, settings.inference),
    )


def _has_gpu(values: Mapping[str, Any]) -> bool:
    device = values.get("device", "auto")
    if device == "auto":
        with suppress(ImportError):  # which is reported with the other problems
            return backend(values.get("framework", "torch")).find_device(device) != "cpu"
    return device.startswith("cuda")

"""IMPALA's defaults for a big machine, as a scaling of those for a small one."""

import logging
import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from kraal._types import Config
from kraal.ops import ops_for

if TYPE_CHECKING:
    from kraal.training import Run

log = logging.getLogger("kraal")

SMALL_MACHINE = 4  # cores, up to which the values stand as they are
MOST_THREADS = 16  # of all learners on a CPU
MOST_ACTORS = {"cpu": 32, "gpu": 128}  # more than the learner can serve would only add lag
FEWEST_ENVS = {"actors": 4, "learner": 8}  # in an actor, by where inference runs


def scaled(defaults: Config, chosen: Config) -> dict[str, Any]:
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
    if isinstance(rate := defaults["lr"], float):
        rate = float(f"{rate * math.sqrt(batch / before):.2g}")
    return {**defaults, **sizes, "train_batch_size": batch, "lr": rate}


def log_sizes(run: "Run") -> None:
    settings = run.settings
    log.info(
        "%s: %s steps. Learning rate: %g. Learner threads: %d. Inference: on the %s.",
        f"Batch, for {settings.cores} cores" if settings.cores else "Batch",
        f"{settings.train_batch_size:,}",
        settings.coefficients(steps=0, updates=0).lr,
        settings.learner_threads,
        settings.inference,
    )


def _has_gpu(values: Config) -> bool:
    device = values.get("device", "auto")
    if device == "auto":
        with suppress(ImportError):  # which is reported with the other problems
            return ops_for(values.get("framework", "torch")).find_device(device) != "cpu"
    return device.startswith("cuda")

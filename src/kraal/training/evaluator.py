"""A run's present policy, and greedy games with it on environments of their own."""

from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from threading import Thread
from typing import Any

import numpy as np

from kraal._types import Row
from kraal.collect.pool import POLL_S
from kraal.errors import RunError
from kraal.training.recipe import Recipe, Run


def build_policy(recipe: Recipe, run: Run, weights: Mapping[str, np.ndarray]) -> Any:
    from kraal.policies.networks import build_network  # these import PyTorch
    from kraal.policies.policy import Policy

    if recipe.own_policy is not None:
        return recipe.own_policy(run.config, weights)
    if recipe.policy_network is None:
        raise RunError(f"The recipe {recipe.name} has no policy_network. Give its Recipe one.")
    make = recipe.policy_network
    network = build_network(
        lambda: make(run.settings, run.spaces, run.encoder), weights, run.spaces, run.config
    )
    return Policy(network, run.env)


def evaluate_greedily(run: Run, policy: Any) -> Row:
    """Play in a thread, so that an environment that hangs cannot keep the run from stopping."""
    from kraal.policies.evaluation import Evaluation, usual_epsilon

    settings = run.settings
    assert run.env is not None
    options = replace(run.env, first_env_index=1 + settings.actor_num * settings.env_num)
    # One seed gives the same games every time.
    evaluation = Evaluation(policy, options, settings.seed, epsilon=usual_epsilon(policy))
    outcome: Future[Any] = Future()

    def play() -> None:
        try:
            outcome.set_result(evaluation.play(settings.eval_episodes))
        except BaseException as error:
            outcome.set_exception(error)

    thread = Thread(target=play, name="kraal-evaluation", daemon=True)
    thread.start()
    place, silent_s = evaluation.place, 0.0  # counted, since the process may be suspended
    try:
        with evaluation.notices(settings.eval_episodes):
            while not outcome.done():
                with suppress(TimeoutError):
                    outcome.exception(POLL_S)
                run.stop.check()
                if evaluation.place != place:
                    place, silent_s = evaluation.place, 0.0
                elif (silent_s := silent_s + POLL_S) > settings.actor_timeout_s:
                    raise RunError(
                        "The evaluation's environment gave no answer in "
                        f"{settings.actor_timeout_s:g} s. If a step takes that long, raise "
                        "actor_timeout_s."
                    )
    finally:
        evaluation.cancelled = True
        thread.join(1)
    scores = outcome.result()
    row = {"eval_mean_reward": scores.mean, "eval_mean_steps": float(np.mean(scores.steps))}
    return row | {f"eval_mean_info_{key}": value for key, value in scores.info.items()}

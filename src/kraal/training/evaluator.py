"""A run's present policy, and greedy games with it in an actor of their own."""

import os
import sys
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kraal import remote
from kraal._types import Row, Weights
from kraal.collect.pool import POLL_S, ActorLostError, Member
from kraal.envs import Spaces
from kraal.errors import RunError
from kraal.remote import _pickling, _session
from kraal.remote._engine import Blueprint, Engine, pack_call
from kraal.training.recipe import Recipe, Run

if TYPE_CHECKING:
    from kraal.policies.evaluation import Evaluation, Scores
    from kraal.policies.matches import Match

SEED_OFFSET = 2**63  # so that the games are neither an actor's nor those that `evaluate` plays
CLOSE_S = 1.0  # for the environment of an interrupted evaluation

MakeNetwork = Callable[[Any, Any, Any], Any]


def build_policy(recipe: Recipe, run: Run, weights: Weights) -> Any:
    if recipe.own_policy is not None:
        return recipe.own_policy(run.config, weights)
    if recipe.policy_network is None:
        raise RunError(f"The recipe {recipe.name} has no policy_network. Give its Recipe one.")
    return _policy_of(recipe.policy_network, run, weights)


def _policy_of(make: MakeNetwork, run: Run, weights: Weights) -> Any:
    from kraal.policies import game_policy  # it imports PyTorch

    def make_model(spaces: Spaces) -> object:
        return make(run.settings, spaces, run.encoder)

    policy = game_policy.build_policy(make_model, weights, run.spaces, run.config, run.env)
    if isinstance(policy, game_policy.GamePolicy):
        policy._frozen = run.frozen
    return policy


class EvaluationActor:
    """Call `begin`, and then `play_on` until it has a row. Short calls show that it is alive."""

    def __init__(self, make: MakeNetwork, run: Run) -> None:
        from kraal.policies import evaluation  # a start may take long, and a call may not

        self._make, self._run, self._module = make, run, evaluation
        self._games: Generator[None, None, Scores] | None = None

    def begin(self, weights: Weights) -> None:
        settings, policy = self._run.settings, _policy_of(self._make, self._run, weights)
        assert self._run.env is not None
        options = replace(self._run.env, first_env_index=1 + settings.actors * settings.env_num)
        seed, epsilon = SEED_OFFSET + settings.seed, self._module.usual_epsilon(policy)
        self._evaluation: Evaluation | Match
        if (game := policy.spaces.game) is None:
            self._evaluation = self._module.Evaluation(policy, options, seed, epsilon=epsilon)
        else:
            from kraal.policies.matches import match_of

            opponent = (
                next(iter(self._run.opponents.values())) if settings.is_self_play(game) else None
            )
            self._evaluation = match_of(policy, options, seed, opponent, self._run.frozen)
        self._games = self._evaluation.stepwise(settings.eval_episodes)

    def play_on(self) -> tuple[tuple[int, int], Row | None]:
        """Return the game and the step that it has come to, and the results if it is done."""
        assert self._games is not None
        pause_at = time.monotonic() + min(POLL_S, self._run.settings.actor_timeout_s / 4)
        try:
            next(self._games)
            while time.monotonic() < pause_at:
                next(self._games)
        except StopIteration as end:
            return self._evaluation.place, _as_row(end.value)
        return self._evaluation.place, None

    def close(self) -> None:
        if self._games is not None:
            self._games.close()


def _as_row(scores: "Scores") -> Row:
    row: Row = {
        "eval_mean_reward": scores.mean,
        "eval_mean_steps": sum(scores.steps) / scores.episodes,
    }
    if len(by_policy := getattr(scores, "by_policy", {})) > 1:
        row |= {f"eval_mean_reward_{name}": score for name, score in by_policy.items()}
    if scores.cut_short:
        row["eval_cut_short"] = scores.cut_short
    return row | {f"eval_mean_info_{key}": value for key, value in scores.info.items()}


class Evaluator:
    """The actor is always on this machine, so it never waits for a cluster's slot or takes one."""

    def __init__(self, recipe: Recipe, run: Run) -> None:
        self._make, self._run = recipe.policy_network, run
        self._member: Member | None = None
        self._playing = False

    def evaluate(self, weights: Weights) -> Row:
        """Return the games' figures. If the actor is lost, its replacement plays them all again."""
        member = self._member or self._start()
        while True:
            self._run.stop.check()
            if member.poll(POLL_S):
                with suppress(ActorLostError):
                    return self._play(member, weights)

    def _play(self, member: Member, weights: Weights) -> Row:
        from kraal.policies.evaluation import notices

        self._playing, place, row = True, (0, 0), None
        member.results([member.submit("begin", weights)], partial=True)
        with notices(self._run.settings.eval_episodes, lambda: place):
            while row is None:
                self._run.stop.check()
                place, row = member.results([member.submit("play_on")], partial=True)[0]
        member.results([])  # a whole piece of work is done, so earlier failures are forgiven
        self._playing = False
        return row

    def _start(self) -> Member:
        from kraal.remote._local.engine import LocalEngine

        run = self._run
        engine: Engine = _session.current()
        if not run.local:
            engine = LocalEngine()
            run.cleanup.callback(engine.close)
        maker = getattr(self._make, "func", self._make)
        _pickling.send_by_value_unless_importable(str(getattr(maker, "__module__", "")))
        described = replace(run.detached(), settings=run.actors_settings, generators=None)
        environ = {"PARL_BACKEND": "torch", "XPARL": "True"}
        gpus = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}
        seen = {**environ, **(gpus if run.settings.actor_gpu else {})}
        blueprint = Blueprint("EvaluationActor", 0, None, seen, sys.argv[:])

        def spawn(index: int, restarts: int) -> remote.ActorRef:
            arguments = self._make, described
            return engine.spawn(blueprint, pack_call(EvaluationActor, arguments, {}, "evaluation"))

        timeout_s = run.settings.actor_timeout_s
        self._member = Member(0, spawn, timeout_s, False, "The evaluation's actor", run.stop)
        run.cleanup.callback(self._close, self._member)
        return self._member

    def _close(self, member: Member) -> None:
        try:
            if self._playing and (call := member.ask_to_close()):
                with suppress(TimeoutError, remote.RemoteError):
                    call.get(CLOSE_S)
        finally:
            member.close()

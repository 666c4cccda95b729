"""Opening a run's folder and building its learner. If either fails, the folder stays as it was."""

import functools
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from kraal._names import is_own_encoder
from kraal._paths import user_path
from kraal._turns import own_generators, set_plain_states, turn
from kraal._types import Weights
from kraal.collect.env_access import ChangeLog
from kraal.collect.stop import StopRequest
from kraal.envs._kinds import explain
from kraal.errors import RunError, SettingsError
from kraal.ops import ops_for
from kraal.settings.games import GameSettings
from kraal.store import folder
from kraal.store.checkpoints import Checkpoints, NoCheckpointError
from kraal.store.history import History
from kraal.training import trust
from kraal.training.metrics import Metrics
from kraal.training.recipe import Learner, Recipe, Run
from kraal.training.resolve import Resolved
from kraal.training.score import GAME_WINDOW, ScoreWindow

log = logging.getLogger("kraal")


class Started(NamedTuple):
    run: Run
    learner: Learner
    folder: Path
    checkpoints: Checkpoints
    # Makes this command's first change to the folder. A resumed run puts it off until it has taken
    # a step, so that one which cannot go on leaves the run as it was.
    history: Callable[[], History]


@contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"The run folder cannot be written: {error}. Earlier checkpoints are untouched. "
            "Free some space or correct the path, then use --resume."
        ) from error


def start(
    recipe: Recipe, resolved: Resolved, local: bool, stop: StopRequest, cleanup: ExitStack
) -> Started:
    settings, metrics = resolved.settings, Metrics()
    if isinstance(settings, GameSettings) and settings.is_self_play(resolved.spaces.game):
        metrics.window = ScoreWindow(GAME_WINDOW)
    try:
        path, require_claim = _claim(recipe, resolved, cleanup)
    except OSError as error:
        dangling = isinstance(error, FileExistsError) and Path(error.filename).is_symlink()
        cause = f"{error.filename} is a link to a folder that is missing" if dangling else error
        raise SettingsError(
            f"run_dir = {settings.run_dir!r}: the run folder cannot be written: {cause}. "
            "Correct that, or choose another run_dir"
        ) from error
    with disk_errors():
        checkpoints = Checkpoints(path, settings.keep_checkpoints)
        with stop.interruptible():
            state = checkpoints.load(recipe.name)
    if state:
        metrics.set_state(state["metrics"], episodes_go_on=settings.deterministic)
    if not settings.eval_interval_steps:
        checkpoints.rank_by_training()
    if resolved.resuming:
        log.info("Resuming %s from step %s.", path, f"{metrics.steps:,}")
    for line in explain(resolved.spaces):
        log.info("%s", line)

    if (framework := getattr(settings, "framework", "torch")) != "torch":
        cleanup.enter_context(ops_for(framework).preserved())
    resume_count = state["resume_count"] + 1 if state else 0
    run = Run(settings, resolved.spaces, resolved.device, metrics, local, resume_count, cleanup)
    run.env, run.encoder, run.stop = resolved.env, resolved.encoder, stop
    run.frozen, run.opponents = resolved.frozen, resolved.opponents
    run.folder, run.env_changes = path, ChangeLog(**(state or {}).get("env_changes", {}))
    if settings.deterministic:
        generators = own_generators(settings.seed, settings.learner_threads)
        run.generators = cleanup.enter_context(generators)
    with stop.interruptible(), turn(run.generators):
        ops_for(framework).prepare(resolved.device, settings.learner_threads, settings.seed)
        constants = _encoder_constants(resolved, path if state else None)
        learner = recipe.make_learner(run)
        if state:
            _require_fit(learner, state["policy"], f"resume = {str(path)!r}")
            learner.set_state(state["learner"])
            ops_for("torch").set_random_state(state["torch_rng"], resolved.device)
            if state.get("plain_rng"):
                set_plain_states(state["plain_rng"])
        elif settings.init_from:
            _start_from(learner, recipe, settings.init_from)
        if resolved.demonstrations and not state:
            run.demonstrations = resolved.demonstrations[:]
            resolved.demonstrations.clear()  # they may be large, and `resolved` outlives this
            learner.take_demonstrations(run)  # type: ignore[attr-defined]
    first_step = metrics.steps

    @functools.cache
    def open_history() -> History:
        with disk_errors():
            checkpoints.set_damaged_aside()
            config = settings.model_dump(mode="json", exclude={"run_dir"})
            own_model, probe, edited = resolved.origin
            description = folder.Description(
                recipe.name,
                config,
                run.spaces,
                own_model,
                resolved.own_code,
                probe,
                list(edited),
                fingerprint=resolved.fingerprint,
                constants=constants,
                signature=trust.sign(config),
            )
            folder.write_description(path, description)
            return cleanup.enter_context(closing(History(path, first_step)))

    def history() -> History:
        require_claim()
        return open_history()

    if not state:
        history()
    log.info(
        "Actors: %d, with %d environments each. Learner: %s. Run folder: %s",
        settings.actors,
        settings.env_num,
        resolved.device,
        path,
    )
    return Started(run, learner, path, checkpoints, history)


def _claim(
    recipe: Recipe, resolved: Resolved, cleanup: ExitStack
) -> tuple[Path, Callable[[], None]]:
    run_dir = resolved.settings.run_dir
    home = user_path(run_dir) if run_dir else folder.RUNS
    for each in reversed([home, *home.parents]):
        if not os.path.lexists(each):
            cleanup.callback(folder.remove_if_empty, each)
    path = home if run_dir else folder.new_folder(recipe.name, resolved.env.env_name)
    if not run_dir:
        cleanup.callback(folder.remove_if_empty, path)
    return path, cleanup.enter_context(folder.claim(path, resolved.resuming))


def _encoder_constants(resolved: Resolved, resumed: Path | None) -> dict[str, float]:
    if not is_own_encoder(resolved.encoder):
        return {}
    from kraal.models.own_encoder import encoder_constants, require_same_constants

    found = encoder_constants(resolved.spaces, resolved.encoder)
    if resumed is not None:
        require_same_constants(folder.read_description(resumed).constants, found)
    return found


def _require_fit(learner: Learner, weights: Weights, setting: str) -> None:
    from kraal.models.weights import misfits

    if found := misfits(learner.policy_weights(), weights):
        raise SettingsError(
            f"{setting}: its weights do not fit this network: {found}. "
            "Use the spaces, the encoder and the sizes that it had"
        )


def _start_from(learner: Learner, recipe: Recipe, source: str) -> None:
    setting, path, state = f"init_from = {source!r}", user_path(source), None
    try:
        same_recipe, weights = (
            folder.read_description(path).recipe == recipe.name,
            folder.read_policy(path),
        )
    except RunError as error:
        raise SettingsError(f"{setting}: {error}") from error
    sides = {key.partition("/")[0] for key in learner.policy_weights() if "/" in key}
    weights = {k: v for k, v in weights.items() if "/" not in k or k.partition("/")[0] in sides}
    _require_fit(learner, weights, setting)
    with suppress(NoCheckpointError):  # the policy alone will do
        state = Checkpoints(path, 0).load(recipe.name) if same_recipe else None
    if hasattr(learner, "start_from"):
        learner.start_from(weights, state and state["learner"])
    elif "weights" in (own := learner.get_state()):
        learner.set_state(own | {"weights": weights})
    else:
        raise SettingsError(f"{setting}: the learner of {recipe.name} has no start_from method")
    log.info("Starting from the weights of %s.", path)

"""From defaults, preset, file and flags to checked settings, with every error reported at once."""

import json
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

from pydantic import ValidationError

from kraal._names import is_own_encoder
from kraal._paths import user_path
from kraal._secrets import without_secrets
from kraal._system.shell import command
from kraal._turns import turn
from kraal._types import Config
from kraal.collect.demonstrations import encode_episodes
from kraal.collect.record import Unroll
from kraal.envs import EnvOptions, Spaces
from kraal.envs._spaces import differences
from kraal.errors import RunError, SettingsError
from kraal.models.probe import same_probe
from kraal.ops import ops_for
from kraal.remote._local.gpus import visible_devices
from kraal.settings.checker import Checker
from kraal.settings.code import Code
from kraal.settings.games import GameSettings
from kraal.settings.groups import AlgorithmSettings
from kraal.settings.inputs import read_file, read_flags
from kraal.settings.run import RunSettings
from kraal.store.folder import POLICY, Description, Origin, holds_run, read_description
from kraal.trackers._tracker import chosen_tracker, missing_tracker
from kraal.training import trust
from kraal.training.footprint import Need, require_room
from kraal.training.own_code import SETTINGS, HeldCode, OwnCode
from kraal.training.players import find_frozen, find_opponents
from kraal.training.recipe import Recipe

# Those that may change an environment's spaces.
ENV_SETTINGS = {field.name for field in fields(EnvOptions)} - {"scale_rewards"}


class Resolved(NamedTuple):
    settings: RunSettings
    spaces: Spaces
    device: str  # with "auto" decided
    resuming: bool
    env: EnvOptions
    encoder: Any
    own_code: list[str]
    needs: list[Need]
    origin: Origin
    held: HeldCode
    demonstrations: list[Unroll]
    frozen: dict[str, object]
    opponents: dict[str, object]

    @property
    def fingerprint(self) -> dict[str, str]:
        return self.held.fingerprint


def resolve(recipe: Recipe, argv: Sequence[str]) -> Resolved:
    flags, problems = read_flags(argv)
    return resolve_arguments(recipe, flags, problems)


@turn()  # it builds environments and networks
def resolve_arguments(recipe: Recipe, arguments: Config, problems: Sequence[str] = ()) -> Resolved:
    """Arguments beat the config file, which beats the preset, which beats the defaults."""
    check = Checker(recipe.schema, list(problems))
    code, flags = OwnCode.separate(arguments)
    given, resume = _given(check, flags)
    run = None if resume is None else _run_to_resume(recipe, resume, code, given)
    stored: dict[str, Any] = {}
    if run is not None:
        stored = _stored_settings(recipe, run, check, given, resume or "") | {"run_dir": resume}
    chosen = stored | given
    edits = check.valid(recipe.edits)
    preset_name = (edits | chosen).get("preset")
    preset = recipe.presets.get(preset_name or "", {})
    if preset_name and not preset:
        remedy = f"Choose from: {', '.join(recipe.presets)}" if recipe.presets else "Leave it out"
        check.reject("preset", preset_name, f"{recipe.name} has no such preset. {remedy}")

    preset = check.valid(preset)
    if "preset" in chosen:  # it overrides the application's config, unless that is what names it
        edits = {key: value for key, value in edits.items() if key not in preset}
    chosen = edits | chosen
    usual = _field_defaults(recipe.schema)

    def merged(spaces: Spaces | None) -> RunSettings:
        base = usual | check.valid(recipe.defaults(spaces)) | preset
        if spaces is not None and base["target_reward"] is None:
            base["target_reward"] = spaces.solved_score
        values = recipe.schema.fit_defaults(base, chosen) | chosen
        try:
            return recipe.schema(**{k: v for k, v in values.items() if v is not usual.get(k, ...)})
        except ValueError as error:  # a default itself is wrong, and nothing can stand in for it
            raise SettingsError(*(check.problems or _causes(error))) from None

    def env_config(settings: RunSettings) -> dict[str, Any]:
        config = settings.model_dump()
        known = run.spaces if run and run.spaces.kinds else None
        raw = is_own_encoder(settings.encoder)
        return config | code.env_options(config) | {"raw_obs": raw, "known_spaces": known}

    settings, spaces = merged(None), None
    encoder = _find_encoder(check, recipe, settings, code)
    try:
        held = code.capture(settings, encoder)
    except SettingsError as error:
        raise SettingsError(*check.problems, *error.problems) from error
    try:
        before = settings.model_dump(include=ENV_SETTINGS)
        spaces = recipe.describe(env_config(settings))
        settings = merged(spaces)
        if settings.model_dump(include=ENV_SETTINGS) != before:  # by the defaults for its kind
            spaces = recipe.describe(env_config(settings))
        if settings.init_from and run is None:
            spaces = _spaces_to_start_from(check, recipe, env_config(settings), spaces)
    except ValueError as error:
        check.reject("env_name", settings.env_name, str(error))
    check.together(settings, spaces)
    if not settings.total_steps and not settings.clones:
        remedy = "only PPO and IMPALA with demonstrations learn without steps. Give 1 or more"
        check.reject("total_steps", 0, remedy)
    if spaces is not None:
        _check_actions(check, recipe, settings, spaces)
    if run is not None:
        _check_resumable(check, settings, stored, run, spaces)
    if settings.eval_interval_steps and recipe.policy_network is None:
        remedy = f"{recipe.name} gives no policy_network to evaluate. Leave it out"
        check.reject("eval_interval_steps", settings.eval_interval_steps, remedy)
    if (tracker := chosen_tracker(settings)) and (remedy := missing_tracker(tracker)):
        check.reject("tracker", tracker, remedy)
    if isinstance(encoder, str) and spaces is not None and not spaces.pixels:
        check.reject("encoder", encoder, "it reads pictures, and there are none. Leave it out")
    for key, own in settings.code.items():
        if own.value is None:
            remedy = (
                f"the run had code of its own, and a folder holds none. Give it again as {key}="
            )
            check.reject(key, own.name, remedy)
    device = _find_device(check, settings)
    if check.problems or spaces is None:
        raise SettingsError(*check.problems)

    env = replace(EnvOptions.from_config(env_config(settings)), known_spaces=spaces)
    saved = resume is not None and (user_path(resume) / POLICY).exists()
    shown = [] if saved else _demonstrations(settings, code, spaces, env)
    players = _players(recipe, settings, code)
    held.capture.modules.add_sources()  # building the environment may have imported more
    env, encoder, settings = held.env(env), held.encoder(encoder), held.settings(settings)
    needs = list(recipe.memory_needs(settings, spaces))
    require_room(needs, settings, device, settings.master_address == "local")
    origin = recipe.origin(settings, spaces, encoder) if recipe.origin else Origin()
    if run is not None:
        _require_same_application(run, origin, str(resume))
    resuming, own_code = run is not None, [key for key in code.objects if key in SETTINGS]
    return Resolved(
        settings,
        spaces,
        device,
        resuming,
        env,
        encoder,
        own_code,
        needs,
        origin,
        held,
        shown,
        *players,
    )


def _demonstrations(
    settings: RunSettings, code: OwnCode, spaces: Spaces, env: EnvOptions
) -> list[Unroll]:
    """A checkpoint holds all that a run needs of them, so they are read only until there is one."""
    if not isinstance(settings, AlgorithmSettings) or (name := settings.demonstrations) is None:
        return []
    try:
        if "demonstrations" not in code.objects and " episodes " in name:
            raise ValueError("the run stopped before it had saved them. Give them again")
        return encode_episodes(code.objects.get("demonstrations", name), spaces, env)
    except ValueError as error:
        raise SettingsError(f"demonstrations = {name!r}: {error}") from error


def _players(
    recipe: Recipe, settings: RunSettings, code: OwnCode
) -> tuple[dict[str, object], dict[str, object]]:
    if not isinstance(settings, GameSettings):
        return {}, {}
    found = []
    for key, find in (("frozen", find_frozen), ("opponents", find_opponents)):
        try:
            found.append(find(code.objects.get(key, getattr(settings, key)), recipe.load_player))
        except ValueError as error:
            raise SettingsError(f"{key} = {getattr(settings, key)!r}: {error}") from error
    return found[0], found[1]


def _field_defaults(schema: type[RunSettings]) -> dict[str, Any]:
    return {
        key: field.get_default(call_default_factory=True)
        for key, field in schema.model_fields.items()
        if not field.is_required() and not field.exclude
    }


def _causes(error: ValueError) -> list[str]:
    if not isinstance(error, ValidationError):
        return [str(error)]
    return [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]


def _given(check: Checker, flags: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
    """Return the settings of the config file and the flags, and the folder to resume."""
    config_file, resume = flags.pop("config", None), flags.pop("resume", None)
    automatic = str(flags.pop("auto_resume", False)).lower()
    if isinstance(resume, bool) or isinstance(config_file, bool):
        raise SettingsError(*check.problems, "--resume and --config each need a path after them")
    given = {}
    if config_file is not None:
        try:
            given = check.valid(read_file(user_path(config_file)))
        except ValueError as error:
            check.problems.append(f"config file {config_file}: {error}")
    given |= check.valid(flags)
    if automatic not in ("true", "false"):
        check.reject("auto_resume", automatic, "it is a switch. Give the folder as run_dir")
    elif automatic == "true" and resume is None:
        if not given.get("run_dir"):
            check.reject("auto_resume", True, "it needs run_dir, to know which run to continue")
        elif holds_run(user_path(given["run_dir"])):
            resume = given["run_dir"]
    return given, None if resume is None else str(resume)


def _run_to_resume(recipe: Recipe, folder: str, code: OwnCode, given: Config) -> Description:
    run = read_description(user_path(folder))
    if run.recipe != recipe.name:
        raise SettingsError(
            f"resume = {folder!r}: that is a run of {run.recipe}. "
            f"Use: {command('kraal', 'train', run.recipe, '--resume', folder)}"
        )
    if (run.own_model or run.edited) and recipe.origin is None:
        raise SettingsError(_edited_application(run.edited, folder))
    if missing := [n for n in run.own_code if n not in code.objects and SETTINGS[n] not in given]:
        had = " and ".join(f"{name} ({run.config[SETTINGS[name]]})" for name in missing)
        raise SettingsError(
            f"resume = {folder!r}: that run had its own {had}, and a folder holds no code. Give "
            f"it again: kraal.train(resume=..., {', '.join(f'{name}=...' for name in missing)})"
        )
    return run


def _require_trust(recipe: Recipe, run: Description, stored: Config, folder: str) -> None:
    """Code that only the folder names is imported only if this user has signed the folder."""
    if trust.is_signed(run.config, run.signature):
        return
    recipes_own = [_field_defaults(recipe.schema), recipe.defaults(run.spaces), recipe.edits]
    recipes_own += recipe.presets.values()
    flags = []
    for key, value in stored.items():
        is_code = isinstance(value, Code) and ":" in value.name
        if not (is_code or trust.needs_trust(key, value)):
            continue
        if key == "env_name" and trust.is_registered(value):
            continue
        plain = value.name if is_code else value
        if not any(own.get(key) == plain for own in recipes_own):
            plain = json.dumps(plain) if isinstance(plain, dict) else plain
            flags += [f"--{key}", ",".join(plain) if isinstance(plain, list) else plain]
    if flags:
        raise SettingsError(
            f"resume = {folder!r}: going on would run code that this folder names, and it lacks "
            f"the signature of a run of yours. If you trust that code, name it yourself, as "
            f"arguments in Python or with: {command(*flags)}"
        )


def _edited_application(files: Sequence[str], folder: str) -> str:
    return (
        f"resume = {folder!r}: that run was trained by an application with its own "
        f"{' and '.join(files) or 'model'}. If an earlier Kraal copied that application, make a "
        "new copy with kraal init, and repeat your edits there. In its folder, use: "
        f"python train.py --resume {command(folder)}"
    )


def _require_same_application(run: Description, origin: Origin, folder: str) -> None:
    if unedited := [name for name in run.edited if name not in origin.edited]:
        raise SettingsError(_edited_application(unedited, folder))
    if run.probe and origin.probe:
        changed = not same_probe(run.probe, origin.probe)
    else:  # Kraal's own recipe stores no probe
        changed = run.own_model is False and origin.own_model
    if changed:
        raise SettingsError(
            f"resume = {folder!r}: the model in atari_model.py computes something else than the "
            "one that trained that run. Undo that change, or start a new run"
        )


def _stored_settings(
    recipe: Recipe, run: Description, check: Checker, given: Config, folder: str
) -> dict[str, Any]:
    """A setting that is newer than the run takes its field's default."""
    stored = _field_defaults(recipe.schema) | check.valid(run.config, load_code=False)
    kept = {key: value for key, value in stored.items() if key not in given}
    _require_trust(recipe, run, kept, folder)
    for key, value in kept.items():
        if isinstance(value, Code):
            stored[key] = check.valid({key: value}).get(key, value)
    return recipe.schema.fit_stored(stored, given)


def _check_resumable(
    check: Checker,
    settings: RunSettings,
    stored: Config,
    run: Description,
    spaces: Spaces | None,
) -> None:
    # Code may go by another name or come from another place. Spaces and weights must still fit.
    adjustable = settings.adjustable() | {SETTINGS[name] for name in run.own_code} | {"run_dir"}
    if settings.deterministic:
        adjustable -= {"actor_num", "learner_threads"}
    if is_own_encoder(settings.encoder) and is_own_encoder(stored.get("encoder")):
        adjustable |= {"encoder"}
    adjustable |= {key for key in settings.code if isinstance(stored.get(key), Code)}
    if user_path(settings.run_dir).resolve() != user_path(stored["run_dir"]).resolve():
        check.reject("run_dir", settings.run_dir, "a run resumes in its own folder. Leave it out")
    earlier = len(check.problems)
    for key, value in settings.model_dump().items():
        before = without_secrets(stored.get(key, value), key)  # a password may have been renewed
        if key not in adjustable and without_secrets(value, key) != before:
            remedy = f"the resumed run has {before!r}. Leave it out, or start a new run"
            check.reject(key, value, remedy)
    if spaces and len(check.problems) == earlier and (changes := differences(run.spaces, spaces)):
        remedy = "Undo that change, or start a new run"
        check.reject("env_name", settings.env_name, f"its spaces have changed: {changes}. {remedy}")


def _spaces_to_start_from(check: Checker, recipe: Recipe, config: Config, spaces: Spaces) -> Spaces:
    """Return `spaces` as the weights of the run in `init_from` read them, if they fit those."""
    try:
        source = read_description(user_path(config["init_from"])).spaces
    except RunError as error:
        check.reject("init_from", config["init_from"], str(error))
        return spaces
    enough = spaces.precision == "usual" or source.precision == "float64"
    if enough and source.precision != spaces.precision and spaces.game is None:
        known = replace(spaces, precision=source.precision)
        spaces = recipe.describe({**config, "known_spaces": known})
    if changes := differences(source, spaces):
        remedy = "Use the spaces that it had, with their parts in the same order"
        if source.raw != spaces.raw:
            remedy = "Give the encoder that it had" if source.raw else "Leave the encoder out"
        check.reject("init_from", config["init_from"], f"it does not fit: {changes}. {remedy}")
    return spaces


def _check_actions(check: Checker, recipe: Recipe, settings: RunSettings, spaces: Spaces) -> None:
    for kind, present in (("discrete", spaces.factors), ("continuous", spaces.continuous)):
        if present and kind not in recipe.actions:
            others = "ppo or kraal train " + ("impala" if spaces.factors else "sac")
            remedy = f"it has {kind} actions, which {recipe.name} cannot learn"
            check.reject("env_name", settings.env_name, f"{remedy}. Use kraal train {others}")


def _find_encoder(check: Checker, recipe: Recipe, settings: RunSettings, code: OwnCode) -> Any:
    try:
        if settings.encoder and not recipe.takes_encoder:
            raise ValueError(f"{recipe.name} has a network of its own. Leave it out")
        return code.encoder(settings.encoder)
    except ValueError as error:
        check.reject("encoder", settings.encoder, str(error))


def _find_device(check: Checker, settings: RunSettings) -> str:
    name = getattr(settings, "framework", "torch")
    wanted = settings.device
    if settings.deterministic and wanted == "auto":
        wanted = "cpu"
    elif settings.deterministic and wanted != "cpu":
        remedy = "a GPU's sums vary in their last bits, so a deterministic run needs cpu or auto"
        check.reject("device", wanted, remedy)
    if settings.actor_gpu and settings.master_address == "local" and not visible_devices():
        check.reject("actor_gpu", True, "this process sees no GPU. Leave it out")
    try:
        return str(ops_for(name).find_device(wanted))
    except ImportError as error:
        check.reject("framework", name, f"{error}. Install Kraal with its [{name}] extra")
    except ValueError as error:
        check.reject("device", settings.device, str(error))
    return settings.device

"""What a recipe gives the run loop, and what it gets in return."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from kraal import remote
from kraal._turns import Generators
from kraal._types import Config, StateDict, Weights
from kraal.collect.env_access import Access, ChangeLog, EnvAccess
from kraal.collect.pool import ActorPool
from kraal.collect.record import Unroll
from kraal.collect.setup import ActorSetup
from kraal.collect.stop import StopRequest
from kraal.envs import EnvOptions, Spaces, describe
from kraal.errors import RunError
from kraal.remote._session import spawn_on_gpu
from kraal.settings.code import Code
from kraal.settings.run import RunSettings
from kraal.store.folder import Origin
from kraal.training.footprint import Need
from kraal.training.metrics import Metrics


class Learner(Protocol):
    """The loop calls `set_state` if it resumes, then `step` again and again.

    Between steps, and after one that failed through its actors, it may call the other two.
    To serve `init_from`, add `start_from(weights, state)`. It gets another run's policy, and that
    run's state if it is of the same recipe, or else None. With `demonstrations` among its settings,
    it needs `take_demonstrations(run)`, which is called once, before a new run's first step.
    """

    def step(self) -> None:
        """Do a little work, or wait up to a second for some, and tell `run.metrics` about it."""

    def policy_weights(self) -> Weights:
        """Return all that acting needs, normalisers included."""

    def get_state(self) -> StateDict:
        """Return all that learning needs: dicts and lists of arrays, bytes and JSON values."""

    def set_state(self, state: StateDict) -> None: ...


@dataclass
class Run:
    """One run's shared parts."""

    settings: Any  # of the recipe's schema
    spaces: Spaces
    device: str  # the learner's, with "auto" decided
    metrics: Metrics
    local: bool  # actors are on the embedded engine, so on this machine
    resume_count: int
    cleanup: ExitStack  # closed when the run ends, however it ends
    pool: ActorPool | None = None
    finished: str | None = None  # a learner may end the run by giving the reason here
    env: EnvOptions | None = None  # by default, as the settings say
    encoder: Any = None  # the user's, if any
    stop: StopRequest = field(default_factory=StopRequest)
    first_actor: int = 0  # where several learners share the actors out
    folder: Path | None = None
    generators: Generators | None = None  # a deterministic run's own
    env_changes: ChangeLog = field(default_factory=ChangeLog)  # made through `progress.envs`
    env_access: Access | None = None
    demonstrations: list[Unroll] | None = None  # an episode each, until the learner takes them
    # A game's players that do not learn, each as "random", a function or a policy.
    frozen: Mapping[str, object] = field(default_factory=dict)  # by side; or INITIAL
    opponents: Mapping[str, object] = field(default_factory=dict)  # by their names in metrics

    @property
    def captures_graphs(self) -> bool:
        """On a CPU, convolutions take far longer than the Python between them."""
        worth_it = self.device != "cpu" or not self.spaces.pixels
        return worth_it and bool(self.settings.captures_graphs(self.device))

    @property
    def config(self) -> dict[str, Any]:
        """The settings as PARL's programs have them."""
        return dict(self.settings.model_dump())

    @property
    def actors_settings(self) -> Any:
        """Of the user's code in the settings, actors run only the core, so they get no more."""
        names = {key: Code(code.name) for key, code in self.settings.code.items() if key != "core"}
        return self.settings.model_copy(update=names)

    def detached(self) -> "Run":
        """Return a copy that only describes the run, and keeps none of its parts alive."""
        apart = replace(self, cleanup=ExitStack(), pool=None, metrics=Metrics())
        return replace(apart, env_changes=ChangeLog(), env_access=None, demonstrations=None)

    def start_pool(self, cls: type, *args: object) -> ActorPool:
        """Start `actor_num` of `cls(setup, *args)`, and keep them running."""
        return self._start(lambda setup: self.spawn(setup.index, cls, setup, *args))

    def start_actors(self, cls: type, *args: object, **overrides: object) -> ActorPool:
        """The same for `cls(config, *args)`, as in PARL, with `ActorSetup` spelt out in a dict.

        Besides the settings it has `actor_index`, `actor_seed`, `encoder`, and all that
        `EnvOptions.from_config` needs.
        """

        def spawn(setup: ActorSetup) -> remote.ActorRef:
            own = {"actor_index": setup.index, "actor_seed": setup.seed, "encoder": setup.encoder}
            config = setup.settings.model_dump() | vars(setup.env) | overrides | own
            return self.spawn(setup.index, cls, config, *args)

        return self._start(spawn)

    def spawn(self, index: int, cls: type, *args: object) -> remote.ActorRef:
        """Start one actor that holds environments."""
        if self.settings.actor_gpu:
            return spawn_on_gpu(index, cls, *args)
        return remote.spawn(cls, *args)

    def _start(self, spawn_with: Callable[[ActorSetup], remote.ActorRef]) -> ActorPool:
        encoder, resume_count = self.encoder, self.resume_count
        settings = self.actors_settings
        env = replace(self.env or EnvOptions.from_config(self.config), states_in_pieces=True)
        access = self.env_access = EnvAccess(self.env_changes, settings.deterministic, self.stop)

        def spawn(index: int, restarts: int) -> remote.ActorRef:
            owned = replace(env, env_owner=access.owner(index, restarts))
            index += self.first_actor
            fresh = [] if settings.deterministic else [resume_count, restarts]
            own = replace(owned, first_env_index=1 + index * settings.env_num)  # `describe` had 0
            seed = [settings.seed, index + 1, *fresh]
            return spawn_with(ActorSetup(settings, own, encoder, index, seed))

        limits = settings.actor_num, settings.actor_timeout_s
        needed = settings.deterministic and not self.local  # only a cluster can lack slots
        self.pool = ActorPool(spawn, *limits, all_needed=needed, stop=self.stop)
        self.cleanup.callback(self.pool.close)
        access.attach(self.pool)
        return self.pool


def describe_one_policy(config: Config) -> Spaces:
    return describe(EnvOptions.from_config(config))


def _no_players(folder: Path) -> Any:
    raise RunError("This recipe plays against no run folder.")


@dataclass(frozen=True)
class Recipe:
    name: str
    schema: type[RunSettings]
    make_learner: Callable[[Run], Learner]
    # Values over the schema's own, for this kind of environment. None: the kind is not yet known.
    defaults: Callable[[Spaces | None], Config]
    actions: tuple[str, ...]  # "discrete", "continuous" or both; with both, one action may mix them
    learner_advice: str  # what to change when updates hold the run back
    presets: Mapping[str, Config] = field(default_factory=dict)
    describe: Callable[[Config], Spaces] = describe_one_policy  # ValueError for a bad env_name
    # From settings, spaces and the user's encoder or None, to a torch module that the learner's
    # `policy_weights` fit. Called on observations, it scores each discrete action, or gives the
    # continuous ones within [-1, 1]. Without it, a run has no policy to evaluate.
    policy_network: Callable[[Any, Spaces, Any], Any] | None = None
    takes_encoder: bool = False
    # For `GameSettings`: from a run folder to a policy that plays in this run's games.
    load_player: Callable[[Path], Any] = _no_players
    # In place of `policy_network`: from a config and weights to a policy of another kind.
    own_policy: Callable[[Config, Weights], Any] | None = None
    # From settings and spaces. A run whose needs cannot fit is refused before it starts.
    memory_needs: Callable[[Any, Spaces], Iterable[Need]] = lambda settings, spaces: ()
    # For a copy of the IMPALA application: the values that the user changed in its config, and
    # from settings, spaces and the encoder to how its files differ from Kraal's.
    edits: Config = field(default_factory=dict)
    origin: Callable[[Any, Spaces, Any], Origin] | None = None

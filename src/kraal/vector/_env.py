"""The caller's side of `SharedVectorEnv`."""

import time
from collections.abc import Callable, Iterable, Sequence, Sized
from contextlib import suppress
from itertools import pairwise
from operator import itemgetter
from typing import Any, Self

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from kraal import remote
from kraal._cores import available_cores
from kraal.collect.shared import SharedArray
from kraal.envs._nests import leaves
from kraal.vector._group import EnvGroup, Info, Nest, Reply, map_leaves

_FIXED_SIZE = Box | Discrete | MultiDiscrete | MultiBinary
_CLOSE_S = 5.0
_MIN_START_S = 120.0  # imports can take far longer than a step


class SharedVectorEnv(VectorEnv[Nest, Nest, np.ndarray]):
    """Gives what `gymnasium.vector.AsyncVectorEnv` gives, with one message a worker and step.

    Workers are remote actors, so after `kraal.connect` they run on that cluster. Those that cannot
    share this process's arrays send their observations. An environment's exception arrives as
    `kraal.remote.RemoteError`, and a worker's death as `ActorDiedError`.

    Args:
        env_fns: Each builds one environment, in its worker. All must have the same spaces.
        workers: Processes that the environments are divided among. By default, one for each core.
        copy: If false, the observations returned are the shared arrays, which each step overwrites.
        autoreset_mode: Any of Gymnasium's three.
        timeout_s: Close and raise TimeoutError if a worker gives no answer for this long.
    """

    def __init__(
        self,
        env_fns: Iterable[Callable[[], gymnasium.Env]],
        *,
        workers: int | None = None,
        copy: bool = True,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        timeout_s: float = 120.0,
    ) -> None:
        self._workers: list[remote.ActorRef] = []
        makers = list(env_fns)
        if not makers or not all(map(callable, makers)):
            raise ValueError(
                "env_fns must hold one function for each environment, "
                'such as [lambda: gymnasium.make("CartPole-v1")] * 8.'
            )
        if (workers is not None and workers < 1) or not timeout_s > 0:
            raise ValueError(f"workers={workers} and timeout_s={timeout_s} must be positive.")
        self.num_envs, self.copy = len(makers), copy
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        count = min(workers or available_cores(), self.num_envs)
        edges = [self.num_envs * index // count for index in range(count + 1)]
        self._shares = [slice(*ends) for ends in pairwise(edges)]
        self._timeout_s = max(timeout_s, _MIN_START_S)
        self._was_reset = False
        try:
            registry = _registry()
            for share in self._shares:
                mode, first = self.autoreset_mode, share.start
                self._workers.append(remote.spawn(EnvGroup, makers[share], first, mode, registry))
            self._learn_spaces()
            self._share_arrays()
        except BaseException:
            self.close()
            raise
        self._timeout_s = timeout_s

    def _learn_spaces(self) -> None:
        described = self._ask("describe", lambda share: ())
        spaces = [pair for pairs, _, _ in described for pair in pairs]
        for index, pair in enumerate(spaces):
            if pair != spaces[0]:
                raise ValueError(
                    f"Environment {index} has the spaces {pair}, and environment 0 has "
                    f"{spaces[0]}. Wrap them so that they agree."
                )
        self.single_observation_space, self.single_action_space = spaces[0]
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        _, metadata, self.render_mode = described[0]
        self.metadata = {**metadata, "autoreset_mode": self.autoreset_mode}

    def _share_arrays(self) -> None:
        """Spaces without a fixed size, such as Text or Graph, leave `_obs` as None."""
        space = self.single_observation_space
        self._obs: Nest = None
        if all(isinstance(leaf, _FIXED_SIZE) for _, leaf in leaves(space)):
            shared = self._shared = create_empty_array(space, self.num_envs, fn=SharedArray)
            self._obs = map_leaves(lambda each: each.array, shared)
            self._ask("share", lambda share: (map_leaves(lambda each: each.window(share), shared),))

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Nest, dict[str, Any]]:
        """An int seeds environment i with seed + i. `options["reset_mask"]` resets only some."""
        seeds: list[int | None] = [None] * self.num_envs
        if isinstance(seed, int | np.integer):
            seeds = [int(seed) + index for index in range(self.num_envs)]
        elif seed is not None:
            seeds = list(seed)
            self._require_one_each("seeds", seeds)
        chosen = [True] * self.num_envs
        if options is not None and "reset_mask" in options:
            options = dict(options)
            chosen = list(options.pop("reset_mask"))
            self._require_one_each("reset_mask entries", chosen)
            if not self._was_reset and not all(chosen):
                raise gymnasium.error.ResetNeeded("Reset every environment before using a mask.")
        replies = self._ask("reset", lambda share: (seeds[share], chosen[share], options))
        self._was_reset = True
        return self._observations(replies), self._infos(replies)

    def step(
        self, actions: Nest
    ) -> tuple[Nest, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if not self._was_reset:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        if not (isinstance(actions, np.ndarray) and actions.ndim):  # one array pickles far faster
            actions = list(iterate(self.action_space, actions))
        self._require_one_each("actions", actions)
        replies = self._ask("step", lambda share: (actions[share],))
        outcomes = [outcome for reply in replies for outcome in reply.outcomes]
        rewards, terminated, truncated = map(np.array, zip(*outcomes, strict=True))
        return self._observations(replies), rewards, terminated, truncated, self._infos(replies)

    def call(self, name: str, *args: object, **kwargs: object) -> tuple[Any, ...]:
        """Call a method of every environment, or read an attribute."""
        replies = self._ask("call", lambda share: (name, args, kwargs))
        return tuple(value for reply in replies for value in reply)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: object) -> None:
        """A list or tuple gives each environment its own value."""
        each = values if isinstance(values, list | tuple) else [values] * self.num_envs
        self._require_one_each("values", each)
        self._ask("set_attr", lambda share: (name, each[share]))

    def render(self) -> tuple[Any, ...]:
        return self.call("render")

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.call("np_random_seed")

    @property  # type: ignore[misc]
    def np_random(self) -> tuple[np.random.Generator, ...]:  # type: ignore[override]
        return self.call("np_random")

    def close_extras(self, **kwargs: object) -> None:
        workers, self._workers = self._workers, []
        closing = []
        for worker in workers:
            with suppress(remote.RemoteError, remote.ClusterError):
                closing.append(worker.submit("close"))
        deadline = time.monotonic() + _CLOSE_S
        for future in closing:
            with suppress(remote.RemoteError, remote.ClusterError, TimeoutError):
                future.get(max(0.0, deadline - time.monotonic()))
        for worker in workers:
            worker.kill()
        self._obs = self._shared = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _ask(self, method: str, arguments: Callable[[slice], tuple[object, ...]]) -> list[Any]:
        """Call every worker at once, with the arguments for its share of the environments."""
        if self.closed:
            raise gymnasium.error.ClosedEnvironmentError(f"{self} is closed. Build another.")
        futures = [
            worker.submit(method, *arguments(share))
            for worker, share in zip(self._workers, self._shares, strict=True)
        ]
        replies = []
        for worker, future in zip(self._workers, futures, strict=True):
            try:
                replies.append(future.get(self._timeout_s))
            except TimeoutError:
                message = (
                    f"A worker ({worker.location}) did not answer {method}() in "
                    f"{self._timeout_s:g} s, so the environments are closed. Raise timeout_s if "
                    "they are that slow, or lower workers if a cluster has no free slot."
                )
                worker.kill()
                self.close()
                raise TimeoutError(message) from None
        return replies

    def _require_one_each(self, what: str, values: Sized) -> None:
        if len(values) != self.num_envs:
            raise ValueError(f"Got {len(values)} {what}. Give {self.num_envs}, one for each.")

    def _observations(self, replies: Sequence[Reply]) -> Nest:
        space = self.single_observation_space
        if self._obs is None:
            sent = [obs for reply in replies for obs in reply.obs or ()]
            empty: Nest = create_empty_array(space, self.num_envs)
            return concatenate(space, sent, empty)
        for share, reply in zip(self._shares, replies, strict=True):
            if reply.obs is not None:
                concatenate(space, reply.obs, map_leaves(itemgetter(share), self._obs))
        return map_leaves(np.copy, self._obs) if self.copy else self._obs

    def _infos(self, replies: Sequence[Reply]) -> Info:
        infos: Info = {}
        for reply in replies:
            for index, info in reply.infos:
                infos = self._add_info(infos, info, index)
        return infos


def _registry() -> dict[str, bytes]:
    """Workers are not forked, so they have to be told the ids that this process has registered."""
    specs = {}
    for name, spec in gymnasium.registry.items():
        with suppress(Exception):  # matters only if it is used, and `make` then says so
            specs[name] = cloudpickle.dumps(spec)
    return specs

"""The base of every wrapper here, and the translation of new-style results into old."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, Self, TypeVar

Step = tuple[Any, float, bool, dict[str, Any]]  # observation, reward, done, info
T = TypeVar("T")


class Env(Protocol):
    """An environment of gym or Gymnasium, in the old style or the new, or a wrapper of one."""

    @property
    def observation_space(self) -> Any: ...

    @property
    def action_space(self) -> Any: ...

    @property
    def unwrapped(self) -> Any: ...

    @property
    def reset(self) -> Callable[..., Any]: ...

    @property
    def step(self) -> Callable[..., Any]: ...

    @property
    def render(self) -> Callable[..., object]: ...


def reset(env: Env, **kwargs: object) -> Any:
    """Reset an environment of either style, and return the observation alone."""
    result = env.reset(**kwargs)
    if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict):
        # An old-style observation can itself be a pair that ends in a dict.
        space: Any = getattr(env, "observation_space", None)
        if not (isinstance(getattr(space, "spaces", None), tuple) and space.contains(result)):
            return result[0]
    return result


def step(env: Env, action: object) -> Step:
    """Step an environment of either style. A time-out sets `info["TimeLimit.truncated"]`."""
    result = env.step(action)
    if len(result) == 4:
        return result
    obs, reward, terminated, truncated, info = result
    if truncated:
        info = {**info, "TimeLimit.truncated": not terminated}
    return obs, reward, bool(terminated or truncated), info


def layers(env: object) -> Iterator[object]:
    """Yield `env` and everything that it wraps, outermost first."""
    while env is not None:
        yield env
        env = getattr(env, "__dict__", {}).get("env")


def get_wrapper_by_cls(env: object, cls: type[T]) -> T | None:
    """Return the outermost wrapper of class `cls`, or None."""
    return next((layer for layer in layers(env) if isinstance(layer, cls)), None)


class Wrapper:
    """Presents `env` in the old style, and passes on every public attribute that it lacks."""

    def __init__(self, env: Env) -> None:
        self.env = env
        self._next_seed: int | None = None

    def reset(self, **kwargs: object) -> Any:
        return reset(self.env, **self._seeded(kwargs))

    def _seeded(self, kwargs: dict[str, object]) -> dict[str, object]:
        """Add the seed that `seed` left for this reset."""
        seed, self._next_seed = self._next_seed, None
        return kwargs if seed is None else {"seed": seed, **kwargs}

    def step(self, action: Any) -> Step:
        return step(self.env, action)

    def seed(self, seed: int | None = None) -> list[int | None]:
        """Seed the next episode. Later ones carry on from the same stream of random numbers."""
        if callable(own_seed := getattr(self.env, "seed", None)):
            return own_seed(seed)
        self._next_seed = None if seed is None else int(seed)
        return [seed]

    def render(self, *args: object, **kwargs: object) -> object:
        if hasattr(self.env, "render_mode") and not isinstance(self.env, Wrapper):
            return self.env.render()  # a new-style environment fixes its mode in `make`
        return self.env.render(*args, **kwargs)

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") or name in ("_max_episode_steps", "_elapsed_steps"):
            # Gymnasium's wrappers pass nothing on, so ask each layer.
            for layer in layers(vars(self).get("env")):
                try:
                    return getattr(layer, name)
                except AttributeError:
                    if isinstance(layer, Wrapper):
                        break
        raise AttributeError(f"Neither {type(self).__name__} nor what it wraps has {name!r}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}{self.env}>"

"""Empty rows for an environment's observations, and the `Spaces` that describe them."""

from collections.abc import Mapping
from typing import Any

import gymnasium

from kraal.envs._actions import Actions
from kraal.envs._base import EnvOptions
from kraal.envs._nests import to_json
from kraal.envs._observations import Observations
from kraal.envs._places import under
from kraal.envs._spaces import Kind, MaskSource, Precision, Spaces


def lay_out(
    options: EnvOptions,
    space: gymnasium.Space[Any],
    action_space: gymnasium.Space[Any],
    actions: Actions,
    kinds: dict[str, Kind],
    mask_source: MaskSource | None,
    precision: Precision,
    rows: int,
) -> tuple[Observations, Spaces]:
    """Return empty rows for observations that are read like this, and the spaces that fit them."""
    chosen = options.obs_kind if isinstance(options.obs_kind, Mapping) else {}
    observations = Observations(
        space,
        kinds,
        rows,
        max_side=options.env_dim,
        raw=options.raw_obs,
        mask_size=sum(actions.factors) if mask_source else 0,
        precision=precision,
        standardised=bool(options.normalise_obs),
        constant=() if options.lenient else kinds.keys() - chosen.keys(),
        lenient=options.lenient,
    )
    if observations.masks is not None:
        observations.masks[:] = True  # also for rows that have yet to play
    low, high = (tuple(bound.tolist()) or None for bound in (actions.low, actions.high))
    return observations, Spaces(
        obs_shape=observations.shape,
        act_dim=actions.size,
        action_low=low,
        action_high=high,
        choices=actions.choices,
        parts=observations.parts,
        raw=options.raw_obs,
        precision=precision,
        critic_obs=under(options.critic_obs, kinds),
        lenient=options.lenient,
        observation_space=to_json(space),
        action_space=to_json(action_space),
        kinds=kinds,
        mask_source=mask_source,
    )

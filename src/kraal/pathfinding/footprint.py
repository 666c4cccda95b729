"""The RAM that a run of Ape-X needs, once its curriculum has opened every level."""

from collections.abc import Callable, Iterator

from torch import Tensor

from kraal.envs import Spaces
from kraal.pathfinding.networks import QNetwork
from kraal.pathfinding.policy import input_count, make_network
from kraal.pathfinding.sequences import frame_type
from kraal.pathfinding.settings import ApexSettings
from kraal.pathfinding.views import HEARD
from kraal.training import footprint
from kraal.training.footprint import Need


def ram_needs(settings: ApexSettings, spaces: Spaces) -> Iterator[Need]:
    yield Need(settings.replay_mb * 1e6, "the replay", ("replay_mb",), "actors")
    yield from footprint.actor_needs(settings, spaces, with_torch=True)

    team = (settings.min_agents + settings.max_agents) / 2
    side = (settings.min_side + settings.max_side) // 2
    steps = settings.time_limit(side)
    frame = frame_type(input_count(settings), HEARD).itemsize
    agent = side**2 + steps * (frame + 4 * settings.state_size)  # its chart, and its episode
    agents = settings.actor_num * settings.env_num * team
    keys = ("actor_num", "env_num", "max_agents", "max_side")
    yield Need(agents * agent, "the episodes under way", keys, "actors")

    def forward(network: QNetwork, rows: Callable[..., Tensor]) -> None:
        inputs = rows(input_count(settings))
        network(inputs, rows(HEARD, dtype="int64"), [len(inputs)], rows(settings.state_size))

    length = settings.burn_in_steps + max(settings.sequence_steps, settings.n_step) + 1
    yield from footprint.network_needs(
        lambda: make_network(settings),
        forward,
        ("hidden_size", "state_size"),
        settings.train_batch_sequences * team * min(length, steps),
        ("train_batch_sequences", "sequence_steps", "max_agents"),
        settings.actor_num,
    )

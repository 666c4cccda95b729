"""Ape-X's settings. The defaults suit two CPU cores."""

from collections.abc import Iterator
from typing import ClassVar, Literal

from pydantic import Field, PositiveInt

from kraal.envs import Spaces
from kraal.settings.run import Problem, RunSettings

ENV_NAME = "pathfinding"
MAX_BATCH_AGENTS = 2**15 - 1  # neighbours are 16-bit indices


class ApexSettings(RunSettings):
    ADJUSTABLE: ClassVar[frozenset[str]] = frozenset(
        {
            "env_num",
            "replay_mb",
            "replay_episodes",
            "checkpoint_replay",
            "stop_when_passed",
            "lr",
        }
    )
    COMMON: ClassVar[frozenset[str]] = frozenset(
        {"max_agents", "max_side", "replay_mb", "hidden_size", "gamma", "lr"}
    )

    env_name: str = Field(ENV_NAME, min_length=1)
    """Always pathfinding."""
    env_num: int = Field(64, ge=1, le=65536)
    """Episodes that each worker plays at once."""
    total_steps: int = Field(12_000_000, ge=1)
    """Stop after this many actions, of all agents together."""
    density: float | None = Field(None, ge=0, le=0.7)
    """Share of cells that are blocked. none: drawn for each map from triangular(0, 0.33, 0.5)."""
    contest: Literal["random", "lowest_index"] = "random"
    """Who wins a cell that several agents move into: random or lowest_index."""
    max_episode_steps: int = Field(256, ge=1, le=100_000)
    """Episodes time out after this many steps."""
    steps_per_side: int | None = Field(5, ge=1)
    """They time out sooner on small maps, at this many times the side. none turns that off."""
    reward: Literal["delay", "environment"] = "delay"
    """What is learnt from: delay (steps lost against a shortest path) or environment."""
    reward_share: float = Field(0.3, ge=0, le=1)
    """How much of each neighbour's reward an agent adds to its own."""

    min_agents: int = Field(1, ge=1, le=1024)
    """Team size of the first level."""
    max_agents: int = Field(12, ge=1, le=1024)
    """The largest team."""
    min_side: int = Field(10, ge=2, le=1024)
    """Map side of the first level."""
    max_side: int = Field(20, ge=2, le=1024)
    """The largest map side."""
    pass_rate: float = Field(0.6, ge=0, le=1)
    """At this success rate, a level opens those with one more agent and 5 more cells a side."""
    pass_episodes: int = Field(50, ge=1, le=100_000)
    """How many of a level's last episodes that rate is taken over."""
    stop_when_passed: bool = False
    """End the run when every team size has passed on the largest map."""

    sample_batch_actions: int = Field(2_000, ge=1, le=10_000_000)
    """Actions that a worker takes before it fetches weights and levels again."""
    learn_from: Literal["all", "one"] = "all"
    """Which agents of an episode explore and are learnt from: all, or one drawn at random."""
    epsilon: float = Field(0.2, ge=0, le=1)
    """The largest chance of a random action. Each environment has its own."""
    epsilon_spread: float = Field(2.0, ge=0)
    """The smallest is epsilon to the power of one plus this."""

    replay_mb: float = Field(128.0, ge=1, le=1_000_000)
    """The most RAM for the replay and its index. The oldest episodes go, but never the newest."""
    replay_episodes: int = Field(8192, ge=1, le=10_000_000)
    """The most episodes that the replay keeps."""
    checkpoint_replay: bool = True
    """Keep a copy of the replay beside the checkpoints, so that a resumed run goes on with it."""
    learning_starts: int = Field(2_000, ge=1)
    """Transitions that a new replay takes in before the first update."""
    replay_ratio: float = Field(1.25, gt=0, le=1000)
    """Transitions learnt from for each action played. Whichever side is ahead waits."""
    sequence_steps: int = Field(8, ge=1, le=1024)
    """Steps of a sequence that are learnt from."""
    burn_in_steps: int = Field(0, ge=0, le=1024)
    """Steps before those, which are replayed only to refresh the stored recurrent state."""
    priority_alpha: float = Field(0.6, ge=0, le=2)
    """A sequence is drawn in proportion to its priority to this power. 0 is uniform."""
    priority_beta: float = Field(0.4, ge=0, le=1)
    """How far importance weights undo that."""
    priority_max_share: float = Field(0.9, ge=0, le=1)
    """A priority is this much of a sequence's largest error, and the rest of its mean error."""

    network: Literal["dense", "conv"] = "dense"
    """dense reads observations turned towards the goal. conv is DHC's, and needs a GPU."""
    hidden_size: int = Field(128, ge=1, le=8192)
    """Width of the dense layers, or channels of the convolutions."""
    state_size: int = Field(64, ge=1, le=8192)
    """Size of the recurrent state."""
    train_batch_sequences: int = Field(32, ge=1)
    """Sequences in an update, each with its whole team."""
    gamma: float = Field(0.97, ge=0, le=1)
    """Discount."""
    n_step: int = Field(3, ge=1, le=1024)
    """Rewards in a target before it bootstraps, or fewer at the end of a sequence."""
    double_q: bool = True
    """The online network picks the action that the target network values."""
    team_weight: float = Field(0.6, ge=0, le=1)
    """How much of its neighbours' mean error an agent adds to its own."""
    target_update_interval: int = Field(40, ge=1)
    """Updates between copies to the target network."""
    optimizer: Literal["soap", "adam"] = "soap"
    """soap is Adam on decorrelated gradients: dearer updates, and fewer of them."""
    lr: float = Field(2e-3, gt=0)
    """The learning rate."""
    lr_decay: bool = True
    """Lower it in a straight line over total_steps, to no less than 5%."""
    lr_halvings: tuple[PositiveInt, ...] = ()
    """Halve it after each of these numbers of updates."""
    max_grad_norm: float = Field(40.0, gt=0)
    """Longer gradients are scaled down to this."""

    def time_limit(self, side: int) -> int:
        """The steps after which an episode on a map of this side times out."""
        if self.steps_per_side is None:
            return self.max_episode_steps
        return min(self.max_episode_steps, self.steps_per_side * side)

    def problems(self, spaces: Spaces | None) -> Iterator[Problem]:
        if self.deterministic:
            yield Problem(
                ("deterministic",),
                "apex cannot repeat a run, since its workers write to the replay at their own "
                "pace. Leave it out",
            )
        for key in ("env_kwargs", "wrappers", "info_metrics", "obs_kind"):
            if getattr(self, key):
                yield Problem((key,), "apex has an environment of its own. Leave it out")
        for first, last in (("min_agents", "max_agents"), ("min_side", "max_side")):
            if getattr(self, first) > getattr(self, last):
                yield Problem((first, last), f"the first level is past the last. Raise {last}")
        room = int(self.min_side**2 * (1 - (self.density or 0)) / 2)
        if self.max_agents > room:
            yield Problem(
                ("max_agents", "min_side"),
                f"the smallest map has starts and goals for {room} agents. "
                "Lower max_agents, or raise min_side",
            )
        if self.train_batch_sequences * self.max_agents > MAX_BATCH_AGENTS:
            yield Problem(
                ("train_batch_sequences", "max_agents"),
                f"a batch holds at most {MAX_BATCH_AGENTS:,} agents. "
                f"Use a train_batch_sequences of {MAX_BATCH_AGENTS // self.max_agents} or less",
            )


PRESETS: dict[str, dict[str, object]] = {
    # The published system (Ma, Luo and Ma, 2021). It needs a GPU, and a core for each worker.
    "dhc": {
        "actor_num": 20,
        "env_num": 1,
        "total_steps": 460_800_000,  # 600,000 updates
        "steps_per_side": None,
        "reward": "environment",
        "reward_share": 0.0,
        "max_side": 40,
        "pass_rate": 0.9,
        "pass_episodes": 200,
        "stop_when_passed": True,
        "sample_batch_actions": 400,
        "learn_from": "one",
        "epsilon": 0.4,
        "epsilon_spread": 7.0,
        "replay_mb": 4096.0,
        "replay_episodes": 2048,
        "learning_starts": 50_000,
        "replay_ratio": 0.25,
        "sequence_steps": 1,
        "burn_in_steps": 15,
        "network": "conv",
        "state_size": 256,
        "train_batch_sequences": 192,
        "gamma": 0.99,
        "n_step": 2,
        "double_q": False,
        "team_weight": 0.0,
        "target_update_interval": 2_000,
        "optimizer": "adam",
        "lr": 1e-4,
        "lr_decay": False,
        "lr_halvings": (200_000, 400_000),
    },
}

"""From actors' samples to whole batches."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from kraal._types import StateDict
from kraal.collect import unrolls
from kraal.collect.ordering import Sample
from kraal.collect.record import Unroll, join
from kraal.ops.devices import uploader
from kraal.ops.on_torch import to_numpy
from kraal.recipes.impala.settings import ImpalaSettings
from kraal.recipes.policy_gradient import Rewards
from kraal.training import Run


class Batcher:
    """Counts steps, scales rewards, and regroups samples into batches of `train_batch_size`.

    With a replay, an earlier batch follows each new one, and is marked as `replayed`.

    Args:
        run: The run.
        device: Where observations are kept. On any but the CPU they are PyTorch's tensors.

    Attributes:
        rewards: Has `gamma`, the discount to use, and `start_from(state)` for `init_from`.
        pack_frames: Whether actors should `pack` their samples.
    """

    def __init__(self, run: Run, device: str = "cpu") -> None:
        settings: ImpalaSettings = run.settings
        self._settings, self._metrics, self._upload = settings, run.metrics, uploader(device)
        self.rewards = Rewards(run)
        wanted = not run.local if settings.pack_frames is None else settings.pack_frames
        self.pack_frames = wanted and run.spaces.pixels and not run.spaces.parts
        self._rows = settings.train_batch_size // settings.sample_batch_steps
        self._pending: list[Unroll] = []
        self._replay: deque[Unroll] = deque(
            maxlen=settings.replay_size // settings.train_batch_size
        )

    def prepare(self, data: Unroll | unrolls.Packed) -> Unroll:
        """Unpack what an actor returned. Give this to `SampleStream`, whose threads call it."""
        if not isinstance(data, Unroll):
            data = unrolls.from_rows(data, self._settings.sample_batch_steps)
        return replace(data, obs=self._upload(data.obs))  # type: ignore[arg-type]

    def add(self, sample: Sample) -> None:
        """Take in a sample that `prepare` has unpacked."""
        unroll: Unroll = sample.data
        self._metrics.steps += int(unroll.active.sum())
        unroll.per_row.setdefault("policy_version", np.full(unroll.rows, sample.version))
        self.add_unroll(unroll, sample.actor)

    def add_unroll(self, unroll: Unroll, source: int) -> None:
        """The same, without counting its steps. A source's unrolls continue one another."""
        unroll.extras["scaled_rewards"] = self.rewards.take_in(unroll, source)
        if self._metrics.steps > self._settings.learning_starts:
            self._pending.append(unroll)

    @property
    def ready(self) -> int:
        """The number of whole batches that wait."""
        return sum(each.rows for each in self._pending) // self._rows

    def take(self, updates: int) -> Unroll:
        """Return the batch for the update of this number, and record its policy lag.

        Its `rewards` are scaled, if the run scales them, and its `raw_rewards` are not.
        """
        parts, missing = [], self._rows
        while missing:
            first = self._pending.pop(0)
            if first.rows > missing:
                self._pending.insert(0, first.cut(missing, first.rows))
            parts.append(first.cut(0, min(missing, first.rows)))
            missing -= parts[-1].rows
        batches = [join(parts)]
        if (versions := batches[0].per_row.get("policy_version")) is not None:
            self._metrics.add(policy_lag=updates - versions.mean())
        self._replay.append(batches[0])
        if self._replay:
            rng = np.random.default_rng([self._settings.seed, updates])
            batches.append(self._replay[rng.integers(len(self._replay))])
        batch = join(batches)
        replayed = np.arange(batch.rows) >= self._rows
        extras = batch.extras | {"raw_rewards": batch.rewards}
        rewards, per_row = extras.pop("scaled_rewards"), batch.per_row | {"replayed": replayed}
        return replace(batch, rewards=rewards, extras=extras, per_row=per_row)

    def get_state(self) -> StateDict:
        """Only a deterministic run keeps the replay."""

        def stored(batches: Iterable[Unroll]) -> list[unrolls.Rows]:
            return [unrolls.to_rows(replace(each, obs=to_numpy(each.obs))) for each in batches]

        replay = self._replay if self._settings.deterministic else ()
        return self.rewards.get_state() | {
            "pending": stored(self._pending),
            "replay": stored(replay),
        }

    def set_state(self, state: StateDict) -> None:
        self.rewards.set_state(state)
        self._pending = [self.prepare(rows) for rows in state["pending"]]
        self._replay.extend(self.prepare(rows) for rows in state["replay"])

"""A run's reports to its cluster's monitor page."""

import uuid
from pathlib import Path

from kraal._secrets import hide_secrets
from kraal.remote import _session
from kraal.remote._status import RunStatus, State, describe
from kraal.store.history import iter_history
from kraal.training.metrics import Metrics


class Reporter:
    """Without a cluster there is no page, and the reports go nowhere."""

    def __init__(
        self, folder: Path, recipe: str, env_name: str, total_steps: int, metrics: Metrics
    ) -> None:
        self._id, self._metrics = uuid.uuid4().hex, metrics
        self._status = RunStatus(str(folder.absolute()), recipe, env_name, total_steps)
        if metrics.steps and _session.address_in_use() != "local":  # a resumed run's curve so far
            for row in iter_history(folder, metrics.steps):
                steps = int(row["sample_steps"] or 0)
                self._status.add_score(steps, row.get("mean_episode_rewards"))
        self.report(steps_per_second=0.0)

    def report(self, steps_per_second: float) -> None:
        self._status.add_score(self._metrics.steps, self._metrics.score)
        self._status.steps_per_second = steps_per_second
        self._status.elapsed_s = self._metrics.elapsed_s
        _session.report(self._id, self._status)

    def end(self, state: State, reason: str) -> None:
        self._status.state, self._status.reason = state, hide_secrets(reason)
        self.report(steps_per_second=0.0)

    def end_with(self, error: BaseException) -> None:
        state: State = "failed" if isinstance(error, Exception) else "killed"
        self.end(state, describe(error))

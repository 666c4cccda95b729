"""One record in each tracker, through the tracker's own library. Any call may raise or hang."""

import json
import os
import re
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from filelock import FileLock

if TYPE_CHECKING:
    from mlflow.entities import Run

STEPS, PROJECT, TIMEOUT_S = "sample_steps", "kraal", 15
# The user's own variables override these.
VARIABLES = {
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_INIT_TIMEOUT": str(TIMEOUT_S),
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # the sender tries again
    "MLFLOW_HTTP_REQUEST_TIMEOUT": str(TIMEOUT_S),
}
Rows = Sequence[Mapping[str, float]]


class Service(Protocol):
    """It continues the record with the given id if it can, and else has a new `id`."""

    id: str
    place: str  # where people find the record
    queues: bool  # `send` only queues its rows, which have arrived once `finish` returns
    last_step: int | None  # of the rows that its server had at the start, or None if it cannot say

    def describe(self, settings: Mapping[str, object]) -> None: ...

    def send(self, rows: Rows) -> None: ...

    def finish(self, ending: str) -> None: ...


@contextmanager
def locked(path: str | Path) -> Iterator[None]:
    """Go on unlocked where the system has no locks, since a soft one would outlive a kill."""
    with ExitStack() as held:
        with suppress(NotImplementedError, OSError):
            held.enter_context(FileLock(path, fallback_to_soft=False))
        yield


def _sweep_of(folder: Path) -> str | None:
    return folder.parent.name if (folder.parent / "sweep.json").exists() else None


class WandbService:
    queues = True

    def __init__(self, folder: Path, known_id: str | None, options: Mapping[str, Any]) -> None:
        import wandb

        os.umask(0o077)  # its logs and its offline records hold the server's address as it is
        usual: dict[str, object] = {"project": PROJECT, "name": folder.name, "dir": folder}
        usual = {k: v for k, v in usual.items() if f"WANDB_{k.upper()}" not in os.environ}
        if "WANDB_RUN_GROUP" not in os.environ:
            usual["group"] = _sweep_of(folder)
        chosen = options.get("id") or known_id or os.environ.get("WANDB_RUN_ID")
        # Console capture and metadata would describe this process, and not the run's.
        settings = {"console": "off", "x_disable_meta": True, **options.get("settings", {})}
        own = {"id": chosen or secrets.token_hex(8), "settings": settings}
        arguments: dict[str, Any] = usual | {"resume": "allow", **options} | own
        self._run = wandb.init(**arguments)
        # The library's own step may only rise, and a resumed run goes back to its checkpoint.
        self._run.define_metric("*", step_metric=STEPS)
        self.id, self.place = self._run.id, self._run.url or str(Path(self._run.dir).parent)
        self.last_step: int | None = None
        if not self._run.offline:
            self.last_step = int(self._run.summary.get(STEPS, -1))

    def describe(self, settings: Mapping[str, object]) -> None:
        self._run.config.update(dict(settings), allow_val_change=True)

    def send(self, rows: Rows) -> None:
        for row in rows:
            self._run.log(dict(row))

    def finish(self, ending: str) -> None:
        notes = Path(self._run.settings.log_internal)
        self._run.finish(exit_code=int(ending != "finished"))
        # When the library gives up on a server, it returns as usual, and says so only here.
        if notes.is_file() and b"filestream: fatal error" in notes.read_bytes():
            raise ConnectionError("the server did not take all rows")


class MlflowService:
    queues = False
    last_step: int | None = None

    def __init__(self, folder: Path, known_id: str | None, options: Mapping[str, Any]) -> None:
        import mlflow

        uri = options.get("tracking_uri") or mlflow.get_tracking_uri()
        # Runs that start together would each try to create a new database's tables.
        database = uri.partition("sqlite:///")[2].partition("?")[0]
        with locked(f"{database}.lock") if database else nullcontext():
            self._client = mlflow.MlflowClient(uri)
            run = self._find(known_id) or self._create(folder, options)
        self.id, self._params = run.info.run_id, run.data.params
        self.place = f"run {self.id} at {re.sub('//[^/]*@', '//', uri)}"

    def _find(self, known_id: str | None) -> "Run | None":
        from mlflow.exceptions import MlflowException

        try:
            run = known_id and self._client.get_run(known_id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return run if run and run.info.lifecycle_stage == "active" else None

    def _create(self, folder: Path, options: Mapping[str, Any]) -> "Run":
        name = options.get("experiment") or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        experiment = None if name else os.environ.get("MLFLOW_EXPERIMENT_ID")
        if not experiment:
            found = self._client.get_experiment_by_name(name := name or PROJECT)
            experiment = found.experiment_id if found else self._client.create_experiment(name)
        tags = {"folder": str(folder), "sweep": _sweep_of(folder), **options.get("tags", {})}
        tags = {key: value for key, value in tags.items() if value is not None}
        return self._client.create_run(experiment, tags=tags, run_name=folder.name)

    def describe(self, settings: Mapping[str, object]) -> None:
        """A parameter cannot be changed, so a setting that a resume has changed becomes a tag."""
        from mlflow.entities import Param, RunTag

        texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in settings.items()}
        known = self._params
        params = [Param(key, text) for key, text in texts.items() if key not in known]
        tags = [RunTag(f"resumed.{k}", v) for k, v in texts.items() if known.get(k, v) != v]
        self._client.log_batch(self.id, params=params, tags=tags, synchronous=True)
        self._client.update_run(self.id, status="RUNNING")

    def send(self, rows: Rows) -> None:
        from mlflow.entities import Metric

        now = round(1000 * time.time())
        metrics = [
            Metric(re.sub(r"[^\w\- /]|^/|/$|(?<=/)/", "_", name)[:250], value, now, row[STEPS])
            for row in rows
            for name, value in row.items()
            if name != STEPS
        ]
        self._client.log_batch(self.id, metrics=metrics, synchronous=True)

    def finish(self, ending: str) -> None:
        self._client.set_terminated(self.id, ending.upper())


SERVICES: dict[str, Callable[[Path, str | None, Mapping[str, Any]], Service]] = {
    "wandb": WandbService,
    "mlflow": MlflowService,
}

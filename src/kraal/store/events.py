"""TensorBoard event files, written without any deep-learning framework."""

import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.summary.writer.record_writer import RecordWriter

_last_ns = 0


def _unique_time_ns() -> int:
    """On Windows the clock moves only 64 times a second."""
    global _last_ns
    _last_ns = max(_last_ns + 1, time.time_ns())
    return _last_ns


class EventWriter:
    """Writes in the caller's thread, so that a full disk raises where it can be reported."""

    def __init__(self, folder: str | Path) -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        seconds, nanoseconds = divmod(_unique_time_ns(), 10**9)
        path = Path(folder, f"events.out.tfevents.{seconds}.{nanoseconds:09}")
        self._records = RecordWriter(path.open("xb"))
        self._write(file_version="brain.Event:2")

    def add_scalar(self, tag: str, value: float, step: int) -> None:
        self.add_scalars({tag: value}, step)

    def add_scalars(self, values: Mapping[str, float], step: int) -> None:
        entries = [Summary.Value(tag=tag, simple_value=float(v)) for tag, v in values.items()]
        self._write(step=step, summary=Summary(value=entries))

    def add_histogram(self, tag: str, values: ArrayLike, step: int) -> None:
        flat = np.asarray(values, np.float64).ravel()
        counts, edges = np.histogram(flat, bins=30)
        histogram = HistogramProto(
            min=flat.min(),
            max=flat.max(),
            num=flat.size,
            sum=flat.sum(),
            sum_squares=flat @ flat,
            bucket_limit=edges[1:].tolist(),
            bucket=counts.tolist(),
        )
        self._write(step=step, summary=Summary(value=[Summary.Value(tag=tag, histo=histogram)]))

    def forget_from(self, step: int) -> None:
        """Tell TensorBoard to drop what earlier files hold from `step` on."""
        self._write(step=step, session_log=SessionLog(status=SessionLog.START))

    def flush(self) -> None:
        self._records.flush()

    def close(self) -> None:
        self._records.close()

    def _write(self, **fields: object) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())

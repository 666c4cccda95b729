"""The plain data that crosses between Kraal's parts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Weights = Mapping[str, np.ndarray]  # a network's parameters and buffers, by state-dict key
StateDict = dict[str, Any]  # for a checkpoint: dicts and lists of arrays, bytes and JSON values
Config = Mapping[str, Any]  # settings by name, as files, flags and PARL's programs have them
Report = Mapping[str, Any]  # an actor's finished episodes, and its "seconds" by activity
Row = dict[str, float | None]  # a line of metrics

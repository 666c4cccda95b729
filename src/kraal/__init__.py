"""Kraal: remote classes, and reinforcement learning built on them. Each name loads on first use."""

from typing import TYPE_CHECKING

from kraal import _lazy

_HOMES = {
    **dict.fromkeys(["connect", "disconnect", "remote_class"], "remote"),
    **dict.fromkeys(["Policy", "Result", "Scores", "evaluate", "load_policy", "train"], "api"),
    **dict.fromkeys(["GamePolicy", "MatchScores"], "api"),
    **dict.fromkeys(["RunError", "SettingsError"], "errors"),
    "Progress": "training.callbacks",
    **dict.fromkeys(["Comparison", "compare"], "experiments.comparison"),
    **dict.fromkeys(["Sweep", "sweep"], "experiments.sweeping"),
    "plot": "experiments.figures",
}
__all__ = sorted(_HOMES)
__version__ = "0.2.0"

if TYPE_CHECKING:
    from kraal.api import GamePolicy as GamePolicy
    from kraal.api import MatchScores as MatchScores
    from kraal.api import Policy as Policy
    from kraal.api import Result as Result
    from kraal.api import Scores as Scores
    from kraal.api import evaluate as evaluate
    from kraal.api import load_policy as load_policy
    from kraal.api import train as train
    from kraal.errors import RunError as RunError
    from kraal.errors import SettingsError as SettingsError
    from kraal.experiments.comparison import Comparison as Comparison
    from kraal.experiments.comparison import compare as compare
    from kraal.experiments.figures import plot as plot
    from kraal.experiments.sweeping import Sweep as Sweep
    from kraal.experiments.sweeping import sweep as sweep
    from kraal.remote import connect as connect
    from kraal.remote import disconnect as disconnect
    from kraal.remote import remote_class as remote_class
    from kraal.training.callbacks import Progress as Progress
else:
    __getattr__ = _lazy.attributes(__name__, _HOMES)

"""What every recipe shares: settings, the actor pool, metrics, checkpoints and the run loop."""

from kraal.training.errors import RunError
from kraal.training.loop import main, train
from kraal.training.recipe import Learner, Recipe, Run
from kraal.training.settings import RunSettings, available_cores
from kraal.training.stopwatch import Stopwatch
from kraal.training.stream import SampleStream

__all__ = [
    "Learner",
    "Recipe",
    "Run",
    "RunError",
    "RunSettings",
    "SampleStream",
    "Stopwatch",
    "available_cores",
    "main",
    "train",
]

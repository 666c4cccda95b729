"""What every recipe shares: settings, the actor pool, metrics, checkpoints and the run loop.

Names load on first use, so that an actor does not import the learner's libraries.
"""

from typing import TYPE_CHECKING

from kraal import _lazy
from kraal._cores import available_cores

_HOMES = {
    "ActorSetup": "..collect.setup",
    "Learner": "recipe",
    "Recipe": "recipe",
    "Run": "recipe",
    "RunError": "..errors",
    "RunSettings": "..settings.run",
    "SampleStream": "..collect.stream",
    "Stopwatch": "..collect.stopwatch",
    "main": "loop",
    "train": "loop",
}
__all__ = [*_HOMES, "available_cores"]

if TYPE_CHECKING:
    from kraal.collect.setup import ActorSetup as ActorSetup
    from kraal.collect.stopwatch import Stopwatch as Stopwatch
    from kraal.collect.stream import SampleStream as SampleStream
    from kraal.errors import RunError as RunError
    from kraal.settings.run import RunSettings as RunSettings
    from kraal.training.loop import main as main
    from kraal.training.loop import train as train
    from kraal.training.recipe import Learner as Learner
    from kraal.training.recipe import Recipe as Recipe
    from kraal.training.recipe import Run as Run
else:
    __getattr__ = _lazy.attributes(__name__, _HOMES)

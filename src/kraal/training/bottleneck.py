"""Where a run's time goes, which side holds it back, and what to change."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

ADVICE = {
    "environment": "raise actor_num, on more cores or on machines added with xparl connect",
    "inference": "raise env_num, so that each pass of the network serves more environments",
    "transfer": "raise env_num, so that each message carries more steps",
    "checkpoint": "raise checkpoint_interval_s",
    "evaluation": "raise eval_interval_steps, or lower eval_episodes",
    "callbacks": "let them do their slow work less often",
}
BUSY_CORES_ADVICE = "every core has an actor, so add machines with xparl and then raise actor_num"


def _shares(seconds: Mapping[str, float]) -> dict[str, float]:
    total = sum(seconds.values())
    ranked = sorted(seconds.items(), key=lambda item: -item[1])
    return {activity: spent / total for activity, spent in ranked} if total else {}


@dataclass(frozen=True)
class TimeUse:
    """Wall-clock seconds by activity, on each side."""

    learner: Counter[str] = field(default_factory=Counter)
    actors: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "TimeUse") -> "TimeUse":
        return TimeUse(self.learner + other.learner, self.actors + other.actors)

    def columns(self) -> dict[str, float]:
        sides = {"learner": self.learner, "actor": self.actors}
        return {
            f"{side}_{activity}_share": round(share, 4)
            for side, seconds in sides.items()
            for activity, share in _shares(seconds).items()
        }

    def breakdown(self) -> str:
        sides = {"actors": self.actors, "learner": self.learner}
        return "; ".join(
            f"{side}: " + ", ".join(f"{name} {share:.0%}" for name, share in _shares(spent).items())
            for side, spent in sides.items()
            if spent
        )

    def verdict(self, learner_advice: str, cores_are_full: bool) -> str:
        """Blame the side that waits less, and in it the activity that takes longest."""
        learner, actors = _shares(self.learner), _shares(self.actors)
        if learner.pop("waiting", 0) < actors.pop("waiting", 0):
            side, busiest = "The learner holds", next(iter(learner), "learning")
        else:
            side, busiest = "The actors hold", next(iter(actors), "environment")
        advice = ADVICE.get(busiest, learner_advice)
        if busiest == "environment" and cores_are_full:
            advice = BUSY_CORES_ADVICE
        return f"{side} the run back ({busiest}): {advice}."

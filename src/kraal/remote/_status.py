"""What a training run tells its cluster's monitor page."""

from collections.abc import Mapping

from kraal.remote import _current


def report(run_name: str, figures: Mapping[str, object]) -> None:
    """Leave a run's latest figures for the page. It neither blocks nor raises.

    The page shows recipe, env_name, steps, total_steps, steps_per_second and score.
    """
    if (engine := _current.engine) is not None:
        engine.report(run_name, dict(figures))

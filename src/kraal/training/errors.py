"""Failures that a run reports as a message, without a traceback of its own."""


class RunError(Exception):
    """The run cannot start or go on. The text gives the cause and the remedy."""


class SettingsError(RunError):
    """One or more settings are wrong. Nothing has been started or written."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n  ".join(["The settings cannot be used:", *problems]))


class ActorsFailedError(RunError):
    """Replacing actors does not help. The learner is sound, so a checkpoint is still written."""

import contextlib
import subprocess
import sys

from kraal.store.history import read_history
from tests.cluster.support import ROOT, wait_until


def flags(**settings):
    return [f"--{key}={value}" for key, value in settings.items()]


@contextlib.contextmanager
def started(module, log, **settings):
    """Run a training module in a process group of its own, with its output appended to `log`."""
    command = [sys.executable, "-m", module, *flags(**settings)]
    with (
        log.open("a") as output,
        subprocess.Popen(
            command, cwd=ROOT, stdout=output, stderr=output, start_new_session=True
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def while_running(process, log, condition):
    """Wait for `condition`, and fail with the log if the process ends first."""

    def holds():
        assert process.poll() is None, log.read_text()
        return condition()

    return wait_until(holds, seconds=200, pause=0.01)


def steps_logged(run):
    return [row["sample_steps"] for row in read_history(run)]


def saved_steps(run):
    """The step of the newest checkpoint, or 0."""
    return max((int(path.stem[5:]) for path in run.glob("checkpoints/step-*")), default=0)

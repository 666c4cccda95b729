import os
import subprocess
import sys
import textwrap

import pytest

elsewhere = pytest.mark.skipif(sys.platform == "linux", reason="the other tests cover Linux")
on_windows = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")

TINY = {"actor_num": 1, "env_num": 4, "sample_batch_steps": 16, "train_batch_size": 64}
TINY |= {"master_address": "local"}


def start(folder, source, *arguments):
    """Run a script with no __main__ guard, on a console of its own that is not UTF-8."""
    (folder / "script.py").write_text(textwrap.dedent(source), "utf-8")
    apart = {"start_new_session": True}
    if sys.platform == "win32":
        apart = {"creationflags": subprocess.CREATE_NO_WINDOW}
    return subprocess.Popen(
        [sys.executable, "script.py", *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="cp1252",
        **apart,
    )


def finish(process, status=0):
    try:
        output = process.communicate(timeout=120)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    return output

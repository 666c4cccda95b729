"""The logger, the curves and the CSV file."""

import csv
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from parl.utils import CSVLogger
from tests.parl_api.support import run


def test_logger(tmp_path):
    (tmp_path / "log.log").write_text("an earlier run")
    source = """\
        from parl.utils import logger
        logger.debug("%s folder", logger.get_dir())
        logger.set_dir(".")
        open("checkpoint", "w").close()
        logger.set_level(logger.WARNING)
        logger.info("hidden")
        for name in ("warn", "warning", "error", "critical"):
            getattr(logger, name)(name)
        try:
            1 / 0
        except ZeroDivisionError:
            logger.exception("failed")
        logger.set_dir("a/b")
        logger.setLevel(logger.INFO)
        logger.info(logger.get_dir())
    """
    printed = run(tmp_path, source)
    assert re.match(r"\[[\d-]+ [\d:]+ MainThread @main.py:2\] DEBUG None folder\n", printed)
    first, second = ((tmp_path / name).read_text() for name in ("log.log", "a/b/log.log"))
    assert printed.endswith(first + second) and "hidden" not in printed
    assert first.count("MainThread") == 5 and "ZeroDivisionError" in first
    assert second.endswith("INFO a/b\n")
    assert (tmp_path / "checkpoint").exists() and (tmp_path / "main.py").exists()
    assert [path.read_text() for path in tmp_path.glob("log.log.*")] == ["an earlier run"]


def test_debug_variable_sends_the_log_to_a_file(tmp_path):
    assert run(tmp_path, "from parl.utils import logger; logger.info('hello')", DEBUG="") == ""
    assert "hello" in (tmp_path / "parl_debug.log").read_text()


def test_auto_set_dir(tmp_path):
    source = """
        import io, pathlib, sys
        from parl.utils import logger
        folder = logger.auto_set_dir()
        assert folder == logger.get_dir() == "train_log/main"
        kept = pathlib.Path(folder, "model")
        kept.touch()
        assert logger.auto_set_dir("k") == folder
        assert len({folder, logger.auto_set_dir("n"), logger.auto_set_dir("n")}) == 3
        for action in ("x", None):  # nobody is there to answer the prompt
            try:
                logger.auto_set_dir(action)
            except OSError:
                print("refused")
        assert kept.exists()
        sys.stdin = io.StringIO("d")
        assert logger.auto_set_dir() == folder and not kept.exists()
    """
    assert run(tmp_path, source).count("refused") == 2


def test_curves_survive_a_crash_and_follow_the_logger(tmp_path):
    source = """
        import os
        import numpy as np
        from parl.utils import logger, summary, tensorboard, visualdl
        summary.add_scalar("score", 1.5, 10)
        summary.close()
        tensorboard.add_scalar("score", scalar_value=np.float32([2]), global_step=np.int64(20))
        logger.set_dir("elsewhere")
        visualdl.add_histogram(tag="weights", values=np.arange(5), step=30)
        os._exit(0)
    """
    run(tmp_path, source)
    first, second = (
        EventAccumulator(str(tmp_path / name)).Reload() for name in ("train_log/main", "elsewhere")
    )
    assert [(event.step, event.value) for event in first.Scalars("score")] == [(10, 1.5), (20, 2)]
    [event] = second.Histograms("weights")
    assert (event.step, event.histogram_value.sum) == (30, 10)


def test_csv_logger(tmp_path):
    path = tmp_path / "results.csv"
    path.write_text("stale")
    log = CSVLogger(str(path))
    log.log_dict({"step": -1, "note": "a,b"})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda step: log.log_dict({"note": "", "step": step}), range(200)))
    with pytest.raises(AssertionError, match="header"):
        log.log_dict({"step": 0})
    log.flush()
    header, first, *rest = csv.reader(path.read_text().splitlines())
    log.close()
    assert (header, first) == (["step", "note"], ["-1", "a,b"])
    assert sorted(int(step) for step, _ in rest) == list(range(200))

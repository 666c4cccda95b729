"""The recorder can pin today's format."""

import pytest

from kraal.recipes import find_recipe
from kraal.store.migrations import FORMAT_VERSION
from kraal.training.resolve import resolve
from tests.release import record, support

OF_THE_APPLICATION = (*support.EDITS, "impala-paddle")


@pytest.mark.parametrize("name", [name for name in record.RUNS if name not in OF_THE_APPLICATION])
def test_the_flags_of_each_run_are_valid(name):
    recipe = find_recipe(name.partition("-")[0])
    assert resolve(recipe, f"{record.ALL} {record.RUNS[name]}".split()).settings.hidden_size == 4


@pytest.mark.slow
def test_a_recorded_run_passes_the_checks_of_a_stored_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fixture = tmp_path / "ppo-gru"
    for name in ("recording", "acting", "resuming"):
        (tmp_path / name).mkdir()
    record.record_run(fixture, tmp_path / "recording")
    support.check_acting(fixture, tmp_path / "acting")
    support.check_resume(fixture, tmp_path / "resuming")
    assert support.description(tmp_path / "acting/ppo-gru")["format_version"] == FORMAT_VERSION

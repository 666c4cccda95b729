import pytest

from kraal import remote


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A working folder whose name has a space and two other scripts."""
    folder = tmp_path / "my runs Ж 学"
    folder.mkdir()
    monkeypatch.chdir(folder)
    yield folder
    remote.disconnect()

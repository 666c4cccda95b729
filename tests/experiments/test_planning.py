"""What a sweep checks, draws and stops. Here a trial's process only writes a made-up curve."""

import json
import shlex
import subprocess
from types import SimpleNamespace

import pytest

import kraal
from kraal.experiments import schedule
from kraal.experiments.schedule import Room
from kraal.experiments.trial import Trial
from kraal.recipes import find_recipe
from kraal.store.folder import METRICS, Description, read_description, write_description
from kraal.training.resolve import resolve
from tests.cli.support import kraal as command
from tests.cli.support import succeed

pytestmark = pytest.mark.usefixtures("quick_trials")


class Pretence:
    """Each wait adds a tenth of the run. A gamma of 0.8 scores best."""

    def __init__(self, trial):
        self.trial, self.tenths = trial, 0
        resolved = trial.candidate.resolved
        config = resolved.settings.model_dump(mode="json") | {"seed": trial.seed}
        write_description(trial.folder, Description("ppo", config, resolved.spaces))
        (trial.folder / METRICS).write_text("")

    def wait(self, timeout=None):
        trial = self.trial
        if trial._lifeline.closed:
            return 1
        self.tenths += 1
        score = self.tenths * (1 - abs(trial.settings.gamma - 0.8))
        row = {"sample_steps": self.tenths * trial.total_steps // 10, "mean_episode_rewards": score}
        with (trial.folder / METRICS).open("a") as file:
            print(json.dumps(row), file=file)
        if self.tenths < 10:
            raise subprocess.TimeoutExpired("trial", timeout)
        trial._report.write(b"finished")
        return 0


@pytest.fixture
def quick_trials(monkeypatch, tmp_path):
    start, started = Trial.start, []

    def pretend(trial, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(subprocess, "Popen", lambda *args, **options: Pretence(trial))
            start(trial, *arguments)
        started.append(trial.folder.name)

    monkeypatch.setattr(Trial, "start", pretend)
    monkeypatch.setattr(schedule, "POLL_S", 0)
    monkeypatch.setattr("gc.collect", lambda: 0)
    monkeypatch.chdir(tmp_path)
    return started


def test_grids_multiply_and_a_second_call_trains_only_what_is_new(quick_trials):
    words = ["sweep", "ppo", "--sweep_dir", "out", "--grid", "lr=1e-3, 3e-4", "--grid"]
    succeed(*words, "gamma=0.8,0.9", "--seeds", 1)
    assert len(quick_trials) == len(set(quick_trials)) == 4
    succeed(*words, "gamma=0.80,0.9,0.5", "--seeds", "0,4")
    assert len(quick_trials) == len(set(quick_trials)) == 12
    changed = command(*words, "gamma=0.8", "--epochs", 1)
    assert changed.exit_code == 2
    assert "epochs is 1, and was not given" in changed.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--grid gama=0.9", "Did you mean gamma?"),
        ("--grid gamma=0.9,7", "gamma = '7'"),
        ("--grid gamma=0.9,0.90", "comes twice"),
        ("--grid gamma=", "no values"),
        ("--grid gamma=0.9 --gamma 0.5", "both set and varied"),
        ("--grid seed=1,2", "--seeds"),
        ("--grid env_name=CartPole-v1,Nothing-v0", "Nothing-v0"),
        ("--search lr=0:1:log", "starts above 0"),
        ("--search gamma=0.5:2", "gamma = 2"),
        ("--seeds 0", "give a count"),
        ("--seeds 9000 --grid gamma=0.9,0.99", "over 10,000 trials"),
    ],
)
def test_settings_are_checked_before_anything_is_made(tmp_path, words, cause):
    result = command("sweep", "ppo", "--sweep_dir", "out", *words.split())
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("recipe", "file", "key"),
    [("sac", "policy_lr = 0.5", "policy_lr"), ("impala", "lr_scheduler = [[0, 0.5]]", "lr")],
)
def test_shorthand_in_a_grid_overrides_the_config_file(tmp_path, recipe, file, key):
    (tmp_path / "a.toml").write_text(f'env_name = "Pendulum-v1"\n{file}')
    env = "CartPole-v1" if recipe == "impala" else None
    result = kraal.sweep(recipe, env, grid={"lr": "1e-3"}, seeds=1, config="a.toml")
    config = read_description(result.runs[0]).config
    assert (result.best, config[key]) == ({"lr": 1e-3}, 1e-3)
    again = resolve(find_recipe(recipe), shlex.split(result.command)[3:]).settings
    assert again.model_dump(mode="json") == config


def test_a_search_homes_in_stops_poor_trials_and_continues(quick_trials):
    space = {"gamma": (0.1, 1.0), "epochs": (1, 8), "hidden_size": [8, 16]}
    options = {"search": space, "sweep_dir": "out", "parallel": 2}
    first = kraal.sweep("ppo", trials=10, **options)
    result = kraal.sweep("ppo", trials=24, **options)
    assert len(quick_trials) == len(set(quick_trials)) == 24
    assert set(first.runs) <= set(result.runs)
    assert result.best["gamma"] == pytest.approx(0.8, abs=0.04)
    assert len(result.pruned) >= 5
    assert set(kraal.compare(result).skipped) == set(result.pruned)
    for folder in result.pruned:
        config = read_description(folder).config
        assert abs(config["gamma"] - 0.8) > abs(result.best["gamma"] - 0.8)
        assert len((folder / METRICS).read_text().splitlines()) < 10


@pytest.mark.parametrize(
    ("room", "actors", "threads", "expected"),
    [
        (Room("local", 1, 0, None), 1, 1, 1),
        (Room("local", 2, 0, None), 2, 1, 2),
        (Room("local", 8, 0, None), 1, 1, 8),
        (Room("local", 8, 0, None), 1, 4, 2),
        (Room("local", 8, 0, None), 20, 1, 1),
        (Room("local", 2, 0, 5), 20, 1, 5),
        (Room("head:8010", 8, 12, None), 4, 1, 3),
        (Room("head:8010", 2, 99, None), 4, 1, 2),
    ],
)
def test_trials_fill_the_cores_or_the_slots(room, actors, threads, expected):
    run = SimpleNamespace(actor_num=actors, learner_threads=threads)
    assert max(count for count in range(1, 20) if room.holds([run] * count)) == expected

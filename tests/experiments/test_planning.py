"""What a sweep checks, draws and stops. Here a trial's process only writes a made-up curve."""

import io
import json
import re
import shlex
import subprocess
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import pytest
from torch.optim import AdamW

import kraal
from kraal.experiments import gpus, schedule, sweeping
from kraal.experiments.schedule import Room
from kraal.experiments.trial import Trial
from kraal.recipes import find_recipe
from kraal.store.folder import (
    METRICS,
    Description,
    read_description,
    write_description,
    write_ending,
)
from kraal.training.footprint import Need
from kraal.training.resolve import resolve
from tests.cli.support import kraal as command
from tests.cli.support import succeed

pytestmark = pytest.mark.usefixtures("quick_trials")


class Pretence:
    """Each wait adds a tenth of the run. A gamma of 0.8 scores best."""

    def __init__(self, trial):
        self.trial, self.tenths, self.stdin = trial, 0, io.BytesIO()
        resolved = trial.candidate.resolved
        config = resolved.settings.model_dump(mode="json") | {"seed": trial.seed}
        write_description(
            trial.folder,
            Description("ppo", config, resolved.spaces, fingerprint=resolved.fingerprint),
        )
        (trial.folder / METRICS).write_text("")

    def wait(self, timeout=None):
        trial = self.trial
        if trial._lifeline.closed:
            return 1
        self.tenths += 1
        score = self.tenths * (1 - abs(trial.settings.gamma - 0.8))
        row = {"sample_steps": self.tenths * trial.total_steps // 10, "mean_episode_rewards": score}
        if not trial.folder.name.startswith(("trial=000", "trial=002")):
            row["solved_at"] = score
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
            patch.setattr("kraal.experiments.trial.Child", lambda *args, **options: Pretence(trial))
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
        ("--grid soap_beta2=0.9,0.99 --optimizer adam", "would have no effect"),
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


@pytest.mark.slow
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


def test_a_search_goes_on_past_trials_with_no_score():
    options = {"search": {"gamma": (0.1, 1.0)}, "trials": 4, "sweep_dir": "out", "parallel": 1}
    with pytest.raises(kraal.RunError, match="Did you mean solved_at"):
        kraal.sweep("ppo", metric="solved", **options)
    result = kraal.sweep("ppo", metric="solved_at", **options | {"trials": 5})
    assert len(result.runs) + len(result.pruned) == 5
    assert len(result.comparison.skipped) == 2


def test_choices_that_differ_in_an_unused_setting_are_trained_once():
    grid = {"optimizer": ["adam", "soap"], "soap_beta2": [0.9, 0.99]}
    assert len(kraal.sweep("ppo", grid=grid, seeds=1).runs) == 3


def test_an_extended_sweep_keeps_the_schedule_of_its_first_trials():
    kraal.sweep("ppo", grid={"gamma": [0.8]}, seeds=1, sweep_dir="out")
    more = {"grid": {"gamma": [0.8, 0.9]}, "seeds": 2, "sweep_dir": "out"}
    first = read_description(Path("out/gamma=0.8,seed=0")).config
    result = kraal.sweep("ppo", total_steps=3 * first["total_steps"], **more)
    assert [row["label"] for row in result.rows] == ["gamma=0.8", "gamma=0.9"]
    for folder in result.runs:
        config = read_description(folder).config
        assert config["total_steps"] == 3 * first["total_steps"]
        assert config["lr_decay_steps"] == first["lr_decay_steps"]
    assert f"--lr_decay_steps {first['lr_decay_steps']}" in result.command
    with pytest.raises(kraal.RunError, match="It may only rise"):
        kraal.sweep("ppo", **more)


def test_a_sweep_of_the_first_format_goes_on():
    Path("out").mkdir()
    given = {"env_name": "CartPole-v1", "lstm": True, "lr_scheduler": [[0, 0.5]], "warmup_steps": 9}
    old = {"format_version": 1, "recipe": "impala", "settings": given, "search": {}, "drawn": []}
    Path("out/sweep.json").write_text(json.dumps(old))
    same = {"lstm": True, "lr": 0.5, "learning_starts": 9}
    assert kraal.sweep("impala", "CartPole-v1", seeds=1, sweep_dir="out", **same).runs


def test_a_schedule_over_the_whole_run_starts_anew_for_more_steps():
    for total_steps in (1000, 2000):
        kraal.sweep("ppo", lr=falling, seeds=1, total_steps=total_steps, sweep_dir="out")
    assert kraal.compare("out")[0]["steps"] == 2000
    assert kraal.compare("out/.shorter")[0]["steps"] == 1000


def test_a_trial_that_owes_its_last_evaluation_is_continued(quick_trials):
    (folder,) = kraal.sweep("ppo", seeds=1, sweep_dir="out").runs
    write_ending(folder, "SIGTERM was received", finished=False)
    kraal.sweep("ppo", seeds=1, sweep_dir="out")
    assert quick_trials == ["seed=0", "seed=0"]


@pytest.mark.parametrize("more", [{"seeds": [1]}, {"grid": {"gamma": [0.9]}}])
def test_a_sweep_refuses_to_mix_two_fingerprints(more):
    def task(limit):
        return partial(gymnasium.make, "CartPole-v1", max_episode_steps=limit)

    options = {"seeds": 1, "grid": {"gamma": [0.8]}, "sweep_dir": "out"}
    kraal.sweep("ppo", task(5), **options)
    with pytest.raises(kraal.RunError, match="does not mix"):
        kraal.sweep("ppo", task(9), **options | more)
    assert kraal.sweep("ppo", task(5), **options | more).runs


def falling(done):
    return 1e-3 * (1 - done) + 1e-5


@pytest.mark.parametrize(
    ("recipe", "key", "choices"),
    [
        ("ppo", "lr", [falling, lambda done: 1e-3, lambda done: 1e-4, 0.01]),
        ("sac", "lr", [falling, lambda done: 1e-3, lambda done: 1e-4]),
        ("ppo", "optimizer", ["adam", partial(AdamW, eps=0.1), partial(AdamW, eps=0.2), AdamW]),
    ],
)
def test_code_may_be_the_choices_of_a_grid(quick_trials, recipe, key, choices):
    for _ in range(2):
        result = kraal.sweep(recipe, grid={key: choices}, seeds=1, sweep_dir="out")
    assert len(quick_trials) == len({row["label"] for row in result.rows}) == len(choices)
    assert result.best[key] in choices
    assert "0x" not in f"{result.command}{quick_trials}"


def test_code_by_name_is_searched_beside_ranges_of_scheduled_settings():
    search = ["lr=1e-4:1e-2:log", "entropy_bonus=0:1", "clip_ratio=0.1:0.3"]
    search += ["optimizer=torch.optim:AdamW,torch.optim:SGD", "core=gru,none"]
    words = [word for each in search for word in ("--search", each)]
    shown = succeed("sweep", "ppo", *words, "--trials", 2, "--algorithm", "kraal.algorithms:Ppo")
    again = resolve(find_recipe("ppo"), shlex.split(shown.stdout.splitlines()[-1])[3:]).settings
    assert set(again.code) == {"optimizer", "algorithm"}
    assert 1e-4 <= again.lr <= 1e-2
    assert 0 < again.entropy_bonus < 1


def test_no_file_of_a_sweep_that_others_read_has_its_secret(tmp_path, capsys):
    def task(url, password):
        return gymnasium.make("CartPole-v1")

    grid = {"env_kwargs.url": ["ftp://me:hunter1@a", "ftp://me:hunter1@b"]}
    kraal.sweep("ppo", task, grid=grid, env_kwargs={"password": "hunter2"}, seeds=1)
    shown = [capsys.readouterr().out, *map(str, tmp_path.rglob("*"))]
    shown += [p.read_text() for p in tmp_path.rglob("*") if p.is_file() and p.stat().st_mode & 0o44]
    assert "hunter" not in "".join(shown)


def on_gpu(gigabytes, device="auto", learner_num=1):
    need = Need((gigabytes * 1e9 - gpus.CONTEXT_BYTES) / gpus.MARGIN, "", (), "device")
    settings = SimpleNamespace(device=device, learner_num=learner_num)
    return SimpleNamespace(device="cuda", settings=settings, needs=[need])


def test_gpus_are_shared_out_by_their_memory():
    shares, run, first = gpus.GpuShares([gpus.Card("4", 9e9), gpus.Card("7", 22e9)]), on_gpu(8), []
    while shares.fit(run):
        first.append(shares.take(Path(str(len(first))), run)["CUDA_VISIBLE_DEVICES"])
    assert first == ["7,4", "7,4", "4,7"]
    assert shares.fit(on_gpu(5))
    assert not shares.fit(on_gpu(5, "cuda:0"))
    assert not shares.fit(on_gpu(5, learner_num=2))
    shares.give_back(Path("2"))
    assert shares.fit(on_gpu(99))  # an idle GPU takes any one trial
    assert shares.take(Path("named"), on_gpu(2, "cuda:1")) == {}


def test_a_sweep_waits_for_room_on_its_gpu(monkeypatch, capsys):
    monkeypatch.setattr("kraal.training.resolve._find_device", lambda check, settings: "cuda")
    monkeypatch.setattr("kraal.training.resolve.require_room", lambda *arguments: None)
    monkeypatch.setattr(sweeping, "find_cards", lambda: [gpus.Card("0", 2.5e9)])
    monkeypatch.setattr(schedule, "available_cores", lambda: 64)
    kraal.sweep("ppo", seeds=3)
    events = re.findall("^(Started|Finished)", capsys.readouterr().out, re.MULTILINE)
    assert events[:3] == ["Started", "Started", "Finished"]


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

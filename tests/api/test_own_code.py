"""The user's code: captured once, told apart, never shared, and never named by a stranger."""

import functools
import importlib
import json
import os
import shutil
import sys
import threading
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

import kraal
from kraal.capture import Copier, fingerprint
from kraal.envs import EnvOptions, describe, make_envs
from kraal.store.folder import read_description, read_policy
from kraal.store.history import read_history
from tests.api import tasks
from tests.cli.support import python

PLANT = """
import abc, dataclasses, enum, functools, logging, os, pathlib, threading, typing
import gymnasium, numpy as np
import plant_prices

PAY, BUILT, PID, LOCK, started = 1.0, [], os.getpid(), threading.Lock(), False

class Meter:
    def __init__(self):
        self.lock, self.fee = threading.Lock(), 0.0
    def read(self):
        return self.fee

METER = Meter()

class Fuel(enum.Enum):
    COAL = 1

class Spot(typing.NamedTuple):
    x: int = 0

@dataclasses.dataclass(frozen=True, slots=True)
class Plan(abc.ABC):
    fuel: Fuel = Fuel.COAL
    spots: list = dataclasses.field(default_factory=lambda: [Spot()])

PLAN, RNG, LOG = Plan(), np.random.default_rng(), logging.getLogger(__name__)
FILE, UNSET = pathlib.Path(__file__), object()

@functools.cache
def is_sound(unset=UNSET):
    return unset is UNSET and PLAN == Plan() and FILE == pathlib.Path(__file__) and LOG and RNG

def bonus():
    return 0.0

class Plant(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    extra = 0.0

    def __init__(self, tip=0.0):
        global started
        if not started:
            os.environ["PLANT_STARTED"], started = str(os.getpid()), True
        BUILT.append(self)
        self.tip, self.lock = tip, LOCK

    def reset(self, *, seed=None, options=None):
        assert os.environ["PLANT_STARTED"] == str(os.getpid()) == str(PID) and is_sound()
        return np.zeros(1, "f"), {}

    def step(self, action):
        pay = PAY + bonus() + self.extra + self.tip + plant_prices.TABLE["coal"] + METER.read()
        return np.zeros(1, "f"), pay, True, False, {}
"""
TINY = {"total_steps": 8, "env_num": 2, "sample_batch_steps": 4, "train_batch_size": 8}


@pytest.fixture
def plant(tmp_path, monkeypatch):
    (tmp_path / "plant.py").write_text(PLANT)
    (tmp_path / "plant_prices.py").write_text("TABLE = {'coal': 0.0}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PLANT_STARTED", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield importlib.import_module("plant")
    del sys.modules["plant"], sys.modules["plant_prices"]
    gymnasium.registry.pop("Plant-v0", None)


class Grid(gymnasium.Env):
    """Each step pays for how many steps have been marked in its `marks`."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, marks=None):
        self.marks = np.zeros(1) if marks is None else marks

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, "f"), {}

    def step(self, action):
        self.marks[0] += 1
        return np.zeros(1, "f"), float(self.marks[0]), False, False, {}


def first_rewards(source, count=3, **options):
    with closing(make_envs(EnvOptions("own", env_source=source, **options), count, 0)) as envs:
        return envs.step(np.zeros(count, int)).rewards.tolist()


@pytest.mark.slow
def test_actors_play_a_module_as_the_user_holds_it(train, plant, tmp_path):
    plant.Plant()  # the flag that this sets must stay behind
    plant.PAY, plant.Plant.extra, plant.METER.fee = 2.0, 10.0, 100.0
    plant.plant_prices.TABLE["coal"] = 1000.0
    gymnasium.register("Plant-v0", "plant:Plant", kwargs={"tip": 0.5})
    (tmp_path / "plant.py").write_text(PLANT.replace("return 0.0", "return 5e4"))
    version = 0
    result = train("ppo", lambda: gymnasium.make(f"Plant-v{version}"), real=True, **TINY)
    assert result.score == kraal.evaluate(result.policy, episodes=1).mean == 1112.5


@pytest.mark.slow
def test_an_actor_that_starts_later_gets_the_code_of_the_start(train, plant, tmp_path):
    def break_everything(progress):
        if (tmp_path / "plant_prices.py").exists():
            (tmp_path / "plant_prices.py").unlink()
            (tmp_path / "plant.py").write_text("def half_written(")
            plant.PAY = 9.0
            for member in progress._run.pool.members:
                member._actor.kill()

    settings = TINY | {"total_steps": 80, "callbacks": break_everything}
    result = train("ppo", "plant:Plant", real=True, **settings)
    assert result.metrics[-1]["actor_restarts"] == 1 and result.score == 1


@pytest.mark.slow
def test_a_patched_constant_of_an_installed_environment_reaches_actors(train, monkeypatch):
    from gymnasium.envs.toy_text import frozen_lake

    monkeypatch.setitem(frozen_lake.MAPS, "4x4", ["GGG", "GSG", "GGG"])
    assert train("ppo", "FrozenLake-v1", real=True, **TINY).score == 1


def test_a_module_that_no_longer_compiles_is_refused_by_name(train, plant, tmp_path):
    (tmp_path / "plant.py").write_text("def half_written(")
    with pytest.raises(kraal.SettingsError, match=r"module plant has been edited.*line 1"):
        train("ppo", plant.Plant, **TINY)


def test_a_copy_of_an_ezpickle_keeps_its_changes_and_gets_handles_of_its_own():
    class Simulator(Grid, gymnasium.utils.EzPickle):
        clients = iter(range(100))

        def __init__(self):
            gymnasium.utils.EzPickle.__init__(self)
            self.client, self.lock, self.level = next(self.clients), threading.Lock(), 1

    env = gymnasium.wrappers.TimeLimit(Simulator(), 5)
    env.unwrapped.level = 7
    copier = Copier(env)
    copies = [env.unwrapped, copier().unwrapped, copier().unwrapped]
    assert [each.level for each in copies] == [7, 7, 7]
    assert len({each.client for each in copies}) == 3


def test_copies_share_no_object():
    only, marks, config = Grid(), np.zeros(1), {"marks": [0]}

    class Marked(Grid):
        def __init__(self):
            self.marks = marks

    for source in (
        lambda: only,
        lambda: gymnasium.wrappers.TimeLimit(only, 9),
        functools.cache(lambda: Grid()),
        functools.partial(Grid, marks),
        lambda: Grid(**config),
        Marked,
    ):
        assert first_rewards(source) == [1, 1, 1]
    assert only.marks[0] == marks[0] == config["marks"][0] == 0

    levels = iter(range(3))
    assert first_rewards(lambda: Grid([next(levels)])) == [1, 2, 3]
    with pytest.raises(ValueError, match="read-only"):
        first_rewards(functools.partial(Grid, np.zeros(10**7)))
    only.lock = threading.Lock()
    with pytest.raises(ValueError, match="exists already"):
        first_rewards(lambda: only)


def test_each_copy_stays_in_the_folder_that_it_moved_to(tmp_path, monkeypatch):
    class Moving(Grid):
        def __init__(self, env_index):
            Path(f"{env_index}").mkdir(exist_ok=True)
            os.chdir(f"{env_index}")

        def step(self, action):
            return np.zeros(1, "f"), float(Path.cwd().name), False, False, {}

    monkeypatch.chdir(tmp_path)
    describe(EnvOptions("own", env_source=Moving))
    assert first_rewards(Moving) == [0, 1, 2] and Path.cwd() == tmp_path


def test_max_episode_steps_replaces_the_limit_however_it_was_made(train):
    def make():
        return gymnasium.make("MountainCar-v0", max_episode_steps=3)

    for env in (make, make()):
        result = train("ppo", env, max_episode_steps=5, **TINY | {"total_steps": 16})
        assert result.score == -5


def test_a_fingerprint_tells_tasks_apart():
    def closing_over(marks):  # Grid updates an attribute of this name
        return lambda: Grid(marks)

    long = np.zeros(5000)
    changed = np.where(np.arange(5000) == 2500, 1.0, long)
    pairs = [
        (functools.partial(Grid, [1]), functools.partial(Grid, [9])),
        (closing_over(long), closing_over(changed)),
        (lambda: Grid([1]), lambda: Grid([2])),
        (Grid(long), Grid(changed)),
        (nn.Linear(2, 2), nn.Linear(2, 2)),
        (functools.partial(nn.Linear, 2), functools.partial(nn.Bilinear, 2)),
    ]
    for one, other in pairs:
        assert fingerprint(one) == fingerprint(one) != fingerprint(other)


def test_a_fingerprint_follows_patches_but_not_use_or_a_seed_beside_them(plant):
    arguments = {"tip": 1.0, "seed": 0}

    def make():
        return plant.Plant(arguments["tip"])

    before = fingerprint(make)
    make()
    arguments["seed"] = 1
    assert fingerprint(make) == before
    plant.plant_prices.TABLE["coal"] = 2.0
    assert fingerprint(make) != before


def test_a_fingerprint_is_the_same_in_another_process_and_after_a_comment(plant, tmp_path):
    script = "import plant, kraal.capture as c; print(c.fingerprint([plant.Plant, {'a', 'b'}]))"
    here = fingerprint([plant.Plant, {"b", "a"}])
    (tmp_path / "plant.py").write_text(PLANT.replace("def bonus():", "# None.\ndef bonus():"))
    assert python("-c", script, cwd=tmp_path).stdout.strip() == here


def test_a_run_stores_its_fingerprint_and_resumes_after_an_edit(train, plant):
    runs = [train("ppo", plant.Plant, seed=s, lr=lambda done: 0.1, **TINY) for s in (0, 1)]
    first, second = (read_description(run.folder).fingerprint for run in runs)
    assert first == second and first.keys() == {"env", "lr"}
    plant.PAY = 2.0
    train(resume=runs[0].folder, env=plant.Plant, lr=lambda done: 0.1, total_steps=16)
    assert read_description(runs[0].folder).fingerprint["env"] != first["env"]


@pytest.mark.parametrize("way", ["built", "returned", "inside"])
def test_a_module_that_the_user_holds_is_never_trained(train, way):
    mine = nn.Linear(2, 4)
    before = mine.weight.clone()
    ways = {"built": mine, "returned": lambda _: mine, "inside": lambda _: nn.Sequential(mine)}
    result = train("ppo", tasks.Copy, encoder=ways[way], **TINY)
    assert torch.equal(mine.weight, before) and not mine._forward_pre_hooks
    weights = read_policy(result.folder)
    trained = weights.get("trunk.weight", weights.get("trunk.0.weight"))
    assert 0 < abs(trained - before.detach().numpy()).max() < 0.5


class Waves(nn.Module):
    def __init__(self, space, way="tensor"):
        super().__init__()
        self.way, self.layer, self.scale = way, nn.Linear(4, 4), torch.ones(4)
        self.projection = np.random.rand(2, 4) if way == "array" else torch.randn(2, 4)
        self.listed = [nn.Linear(4, 4)] if way == "listed" else []

    def forward(self, obs):
        features = obs @ torch.as_tensor(self.projection).float()
        if self.way == "running" and self.training:
            self.scale = 0.9 * self.scale + features.detach().abs().mean(0)
        return self.layer(nn.Sequential(*self.listed)(features) / self.scale)


def test_a_random_tensor_of_an_encoder_is_saved(train):
    result = train("ppo", tasks.Copy, encoder=Waves, **TINY)
    assert "trunk.projection" in read_policy(result.folder)
    torch.manual_seed(123)
    loaded = kraal.load_policy(result.folder, encoder=Waves)
    np.testing.assert_equal(loaded.outputs([1, 0]), result.policy.outputs([1, 0]))


def test_a_tensor_that_each_pass_computes_is_not_saved(train):
    result = train(
        "ppo", tasks.Copy, encoder=lambda _: nn.utils.spectral_norm(nn.Linear(2, 4)), **TINY
    )
    assert {"trunk.weight", "trunk.weight_u"} & read_policy(result.folder).keys() == {
        "trunk.weight_u"
    }


@pytest.mark.slow
def test_a_sweeps_trials_play_a_module_as_the_user_holds_it(plant, tmp_path):
    plant.PAY = 7.0
    local = {"master_address": "local", "actor_num": 1, "sweep_dir": tmp_path / "sweep"}
    for _ in range(2):  # the trial's fingerprint is the sweep's own, so it goes on
        (run,) = kraal.sweep("ppo", plant.Plant, seeds=1, **local, **TINY).runs
    assert read_history(run)[-1]["mean_episode_rewards"] == 7


def test_a_built_encoder_must_come_again_with_the_tensors_that_it_had(train):
    mine = Waves(None)
    folder = train("ppo", tasks.Copy, encoder=mine, **TINY).folder
    kraal.load_policy(folder, encoder=mine)
    with pytest.raises(kraal.RunError, match="other values in projection than"):
        kraal.load_policy(folder, encoder=Waves(None))
    with pytest.raises(kraal.RunError, match="other values in projection than"):
        train(resume=folder, env=tasks.Copy, encoder=Waves(None), total_steps=16)


@pytest.mark.parametrize(
    ("way", "name"), [("array", "projection"), ("listed", "listed"), ("running", "scale")]
)
def test_other_values_that_would_not_be_saved_are_refused(train, way, name):
    with pytest.raises(kraal.SettingsError, match=f"would not be saved.*: {name}"):
        train("ppo", tasks.Copy, encoder=functools.partial(Waves, way=way), **TINY)


def edit(folder, **changes):
    content = json.loads((folder / "config.json").read_text())
    content["config"] |= changes
    (folder / "config.json").write_text(json.dumps(content))


@pytest.mark.slow
def test_a_strangers_folder_imports_nothing(train, tmp_path, monkeypatch):
    (tmp_path / "theirs.py").write_text("raise SystemExit('it was imported')")
    monkeypatch.syspath_prepend(tmp_path)
    mine = train("ppo", "tests.api.tasks:Copy", **TINY).folder
    keys = ["env_name", "encoder", "core", "algorithm", "optimizer", "lr", "entropy_bonus"]
    changes = dict.fromkeys(keys, "theirs:f") | {"wrappers": ["theirs:f"]}
    for key, value in changes.items():
        edit(copy := shutil.copytree(mine, tmp_path / key), **{key: value})
        for how in ({"resume": copy}, {"run_dir": copy, "auto_resume": True}):
            with pytest.raises(kraal.SettingsError, match=f"If you trust.*--{key} theirs:f"):
                kraal.train("ppo", **how)
    for key in ("env_name", "wrappers"):
        config = kraal.load_policy(tmp_path / key).config | {"env_name": "CartPole-v1"}
        config[key] = kraal.load_policy(tmp_path / key).config[key]
        with pytest.raises(kraal.RunError, match="If you trust"):
            make_envs(EnvOptions.from_config(config), 1)
    assert train("ppo", tasks.Copy, init_from=tmp_path / "algorithm", **TINY).steps == 8

    edit(mine, master_address="elsewhere.invalid:8010")
    with pytest.raises(kraal.SettingsError, match=r"If you trust.*--master_address"):
        train(resume=mine)


@pytest.mark.slow
def test_ones_own_folder_resumes_when_moved_and_elsewhere_by_its_command(
    train, tmp_path, monkeypatch
):
    names = {"env_name": "tests.api.tasks:Copy", "core": "tests.api.tasks:RunningMean"}
    moved = train("ppo", **names, **TINY).folder.rename(tmp_path / "moved")
    assert train(resume=moved, total_steps=16).steps == 16
    config = kraal.load_policy(moved, core=names["core"]).config
    make_envs(EnvOptions.from_config(config), 1).close()

    monkeypatch.setenv("KRAAL_HOME", str(tmp_path / "another-home"))
    with pytest.raises(kraal.SettingsError, match="signature"):
        train(resume=moved, total_steps=24)
    assert train(resume=moved, total_steps=24, **names).steps == 24
    assert train(resume=moved, total_steps=32).steps == 32

from dataclasses import replace
from pathlib import Path

import pytest

import train
from kraal.errors import SettingsError
from kraal.recipes.impala import application
from kraal.training.resolve import resolve

CARTPOLE = ["--env_name", "CartPole-v1"]


def settings(*argv):
    return resolve(train.RECIPE, [str(word) for word in argv]).settings


def with_config(**added):
    folder = Path(train.__file__).parent
    return application(folder, train.config | added, train.make_learner, train.make_model)


def complaint(*argv):
    with pytest.raises(SettingsError) as caught:
        settings(*argv)
    return str(caught.value)


def test_flags_beat_the_file_which_beats_the_preset_which_beats_the_defaults(tmp_path):
    file = tmp_path / "c.toml"
    file.write_text("gamma = 0.5\nmax_grad_norm = 7")
    got = settings(*CARTPOLE, "--preset=parl", "--config", file, "--gamma", "0.25")
    assert (got.gamma, got.max_grad_norm, got.sample_batch_steps) == (0.25, 7, 50)


def test_defaults_follow_the_environment():
    pong, cartpole = settings(), settings(*CARTPOLE)
    assert (pong.target_reward, cartpole.target_reward) == (18, None)
    assert pong.hidden_size > cartpole.hidden_size
    assert settings("--env-name", "ALE/Pong-v5", "--target-reward", "none").target_reward is None


def test_flags_read_as_meant():
    got = settings(
        *CARTPOLE,
        *("--total-steps", "1e6", "--lstm", "--mean_losses", "False", "--target_reward", "-1e2"),
        *(
            "--lr_decay_steps=1_000",
            "--lr_scheduler",
            "[(0, 1e-3), (2e4, 5e-4)]",
            "--run_dir",
            "12",
        ),
    )
    assert (got.total_steps, got.core, got.mean_losses) == (10**6, "lstm", False)
    assert (got.target_reward, got.lr_decay_steps, got.run_dir) == (-100, 1000, "12")
    assert got.lr == [(0, 1e-3), (20_000, 5e-4)]


FILES = {
    "toml": 'total_steps = {steps}\nmean_losses = {no}\nrun_dir = "mes données/é 1"\n',
    "yaml": "total_steps: {steps}\nmean_losses: {no}\nrun_dir: mes données/é 1\n",
    "json": '{{\n\t"total_steps": {steps},\n\t"mean_losses": {no},\n"run_dir": "mes données/é 1"}}',
}


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"steps": "1e6"},
        {"steps": "1_000_000"},
        {"no": "False"},
        {"encoding": "utf-8-sig"},
        {"encoding": "utf-16"},
        {"newline": "\r\n"},
    ],
    ids=str,
)
def test_ordinary_variations_of_a_file_give_the_same_run(tmp_path, kind, change):
    form = {"steps": "1000000", "no": "false", "encoding": "utf-8", "newline": "\n"} | change
    file = tmp_path / f"ma configuration é.{kind}"
    file.write_text(FILES[kind].format(**form), form["encoding"], newline=form["newline"])
    clean = ["--total_steps=1000000", "--mean_losses=false", "--run_dir=mes données/é 1"]
    assert settings(*CARTPOLE, "--config", file) == settings(*CARTPOLE, *clean)


def test_all_errors_come_together_with_key_value_and_remedy():
    text = complaint(
        *("--env_name", "CartPoel-v1", "--gama", "0.9", "--actor_num", "0", "--seed"),
        *("--total_steps", "1.5", "--train_batch_size", "150", "--preset", "fastest"),
        *("--sample_batch_steps", "20", "--device", "cuda:99", "--gamma", "nan", "stray"),
    )
    for words in (
        "env_name = 'CartPoel-v1': no such environment is registered. Did you mean CartPole-v1?",
        "gama = '0.9': there is no such setting. Did you mean gamma?",
        "actor_num = '0': Input should be greater than or equal to 1",
        "seed = True: It needs a value",
        "total_steps = '1.5'",
        "train_batch_size = 150, sample_batch_steps = 20",
        "such as 160",
        "Choose from: parl",
        "device = 'cuda:99'",
        "gamma = 'nan'",
        "'stray' follows no flag",
    ):
        assert words in text


def test_an_action_space_is_refused_with_a_recipe_that_handles_it():
    with pytest.raises(SettingsError, match="kraal train sac"):
        resolve(replace(train.RECIPE, actions=("discrete",)), ["--env_name", "Pendulum-v1"])


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("big.yaml", "#" * 1_000_001, "over 1 MB"),
        ("twice.yaml", "seed: 1\nseed: 2", "sets seed twice"),
        ("twice.json", '{"env-num": 1, "env_num": 2}', "sets env_num twice"),
        ("list.json", "[1]", "no keys"),
        ("broken.toml", "seed = = 1", "line 1"),
        ("c.ini", "", ".toml, .yaml or .json"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, name, content, words):
    (tmp_path / name).write_text(content)
    assert words in complaint(*CARTPOLE, "--config", tmp_path / name)


def test_a_key_added_to_the_config_becomes_a_flag():
    recipe = with_config(my_bonus=0.5)
    assert resolve(recipe, [*CARTPOLE, "--my-bonus", "2e-1"]).settings.my_bonus == 0.2


@pytest.mark.parametrize(
    ("default", "text", "meant"),
    [
        ([1], "[64, 1e-3]", [64, 0.001]),
        ((1,), "[64, 64]", (64, 64)),
        (None, "[[0, no]]", [[0, False]]),
        (None, "none", None),
        (None, "True", True),
        (None, "1e-3", 0.001),
    ],
)
def test_a_key_added_to_the_config_is_typed_in_yaml(tmp_path, default, text, meant):
    recipe = with_config(mine=default)
    (tmp_path / "c.yaml").write_text(f"mine: {text}")
    assert resolve(recipe, [*CARTPOLE, f"--config={tmp_path}/c.yaml"]).settings.mine == meant

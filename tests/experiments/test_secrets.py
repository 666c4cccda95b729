"""Secrets reach nothing that others read, and printed commands can be pasted."""

import json
import subprocess

import gymnasium
import pytest

import kraal
from kraal._secrets import HIDDEN, hide_secrets, without_secrets
from kraal._system.shell import command
from kraal._text import as_text
from kraal.store.folder import CONFIG, SECRETS
from tests.cli.support import fail, succeed
from tests.experiments.support import TINY, write_run
from tests.inline import inline_engine

KEY = "q7-Zebra_x9"


@pytest.mark.parametrize(
    "kwargs",
    [
        {"api_key": KEY},
        {"dbPassword": KEY},
        {"server": {"access-token": KEY}},
        {"auth": ["me", KEY]},
        {"url": f"postgres://me:{KEY}@host/db"},
        {"url": f"https://host/a?size=3&token={KEY}&b=1"},
        {"headers": {"Authorization": f"Bearer {KEY}"}},
        {"args": ["--size", "3", "--password", KEY]},
        {"key": KEY * 2},
        {"model": f"sk-{KEY * 2}"},
    ],
)
def test_secrets_are_found_in_settings(kwargs):
    hidden = without_secrets(kwargs)
    assert KEY not in str(hidden)
    assert without_secrets(hidden) == hidden


@pytest.mark.parametrize(
    "words",
    [
        ["--api-key", KEY],
        [f"--token={KEY}"],
        ["--password", f"two {KEY}"],
        ["--env_kwargs", json.dumps({"api_key": f'a"{KEY}', "size": 3})],
        ["--env_kwargs", repr({"secret": KEY})],
        [f"redis://:{KEY}@host"],
        [f"password: {KEY}"],
    ],
)
def test_a_command_line_shows_no_secret_on_the_monitor(words):
    line = subprocess.list2cmdline(["train.py", *words, "--seed", "1"])  # as Ray joins them
    assert KEY not in as_text(line)
    assert as_text(line).endswith("--seed 1")


def test_ordinary_settings_and_sentences_stay():
    plain = {"obs_key": "observation", "eos_token": "</s>", "max_token": 5000, "allow_pass": True}
    plain |= {"secret_word": "apple", "url": "http://me@host:80/a", "tokens": ["a"]}
    assert without_secrets(plain) == plain
    for text in (repr(plain | {"max_token": 5}), "It needs a token: copy it. Write --key value"):
        assert hide_secrets(text) == text


def connect(api_key, size=1):
    if not api_key.startswith(KEY):
        raise ValueError(f"the server refuses {api_key}")
    return gymnasium.make("CartPole-v1")


@pytest.mark.slow
def test_only_the_owner_of_a_run_has_its_secret(tmp_path, capsys):
    run, name = tmp_path / "run", f"{__name__}:connect"
    with inline_engine():
        kraal.train("ppo", name, env_kwargs={"api_key": KEY}, run_dir=run, total_steps=64, **TINY)
        holders = [p for p in run.rglob("*") if p.is_file() and KEY.encode() in p.read_bytes()]
        assert [(path.name, path.stat().st_mode & 0o077) for path in holders] == [(SECRETS, 0)]
        assert kraal.train(env=name, resume=run, total_steps=128).steps == 128
        assert kraal.evaluate(run, name, episodes=1).mean > 0
        for kwargs in ({"api_key": KEY, "size": 2}, {"api_key": "expired-one"}):
            with pytest.raises(kraal.RunError, match=HIDDEN) as refusal:
                kraal.train(env=name, resume=run, env_kwargs=kwargs)
            assert kwargs["api_key"] not in str(refusal.value)

        (run / SECRETS).unlink()  # as another user sees the folder
        with pytest.raises(kraal.RunError, match="Give env_kwargs again"):
            kraal.evaluate(run, name, episodes=1)
        renewed = {"api_key": f"{KEY}2"}
        assert kraal.train(env=name, resume=run, env_kwargs=renewed, total_steps=192).steps == 192
    assert KEY not in str(capsys.readouterr())


@pytest.mark.parametrize("word", ["my  run $HOME", "it's\n\x1b[2J1\\é!", "\udcff"])
def test_a_shell_reads_a_printed_word_back(word):
    line = command("printf", "%s", word)
    assert line.isprintable()
    printed = subprocess.check_output(["bash", "-c", line])
    assert printed.decode(errors="surrogateescape") == word


def test_paths_stay_text_in_what_commands_print(tmp_path):
    run = write_run(tmp_path / "a  b\x1b]0;x\x07", 1)
    shown = succeed("compare", run, "--csv", run / "a.csv").stdout
    (run / CONFIG).unlink()
    shown += fail("eval", run)
    assert shown.count(r"a  b\x1b]0;x\x07") == 2

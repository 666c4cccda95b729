import json
from collections import Counter

import numpy as np
import pytest

from kraal.envs import Spaces
from kraal.store import folder
from kraal.store.checkpoints import Checkpoints, read_best_policy
from kraal.store.history import History, read_history
from kraal.store.storage import DamagedFileError, load_state, save_state
from kraal.training import RunError
from kraal.training.bottleneck import TimeUse


def test_state_comes_back_exactly(tmp_path):
    state = {
        "arrays": [np.arange(6).reshape(2, 3).T, np.zeros((0, 4), np.uint8), np.array(2.5)],
        "mask": np.array([True, False]),
        "blob": b"\x00\xff",
        "rng": np.random.default_rng(1).bit_generator.state,
        "plain": [None, 0.1, "é"],
    }
    save_state(tmp_path / "s", state)
    np.testing.assert_equal(load_state(tmp_path / "s"), state)
    assert load_state(tmp_path / "s")["arrays"][2].shape == ()


def test_every_changed_byte_is_noticed_or_harmless(tmp_path):
    state, path = {"w": np.arange(3, dtype=np.float32), "n": 12}, tmp_path / "s"
    save_state(path, state)
    sound = path.read_bytes()
    for index in range(len(sound)):
        path.write_bytes(sound[:index] + bytes([sound[index] ^ 1]) + sound[index + 1 :])
        with pytest.raises(DamagedFileError):
            load_state(path)


def saved(run, scores):
    checkpoints = Checkpoints(run, keep=2)
    for steps, score in enumerate(scores, 1):
        checkpoints.save(steps, score, {"n": steps}, {"w": np.array([steps], float)})
    return sorted((run / "checkpoints").glob("step-*"))


def test_the_last_few_and_the_best_are_kept(tmp_path):
    assert [load_state(path)["n"] for path in saved(tmp_path, [None, 9, 3, 4, 5])] == [4, 5]
    resumed = Checkpoints(tmp_path, keep=2)
    assert resumed.load("ppo")["n"] == 5
    resumed.save(6, 8, {}, {"w": np.array([6.0])})
    assert (read_best_policy(tmp_path)["w"], folder.read_policy(tmp_path)["w"]) == (2, 6)


def test_a_damaged_checkpoint_falls_back_and_says_so(tmp_path, caplog):
    older, newest = saved(tmp_path, [None, None])
    newest.write_bytes(newest.read_bytes()[:-3])
    assert Checkpoints(tmp_path, keep=2).load("ppo")["n"] == 1
    assert f"{newest} is damaged" in caplog.text
    older.write_bytes(b"")
    with pytest.raises(RunError, match="no sound checkpoint"):
        Checkpoints(tmp_path, keep=2).load("ppo")


def test_history_goes_on_from_the_checkpoint(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    def write(start, steps):
        history = History(tmp_path, start)
        for each in steps:
            history.append({"sample_steps": each, "kl": start, "lr": None})
        history.close()

    write(0, [10, 20, 30])
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"sample_steps": 4')
    write(20, [20, 25, 35])
    assert [row["sample_steps"] for row in read_history(tmp_path)] == [10, 20, 25, 35]
    assert '"sample_steps": 30' in (tmp_path / "metrics.undone.jsonl").read_text()
    events = EventAccumulator(str(tmp_path)).Reload()
    assert [event.step for event in events.Scalars("kl")] == [10, 20, 25, 35]


def test_the_description_is_strict_json_and_a_newer_format_is_refused(tmp_path):
    description = folder.Description("sac", {"seed": 1}, Spaces((3,), 1, (-np.inf,), (2.0,)))
    folder.write_description(tmp_path, description)
    assert folder.read_description(tmp_path) == description
    content = json.loads((tmp_path / "config.json").read_text(), parse_constant=pytest.fail)
    (tmp_path / "config.json").write_text(json.dumps(content | {"format_version": 99}))
    with pytest.raises(RunError, match="Upgrade"):
        folder.read_description(tmp_path)


def test_the_side_that_waits_less_is_blamed():
    slow_learner = TimeUse(Counter(learning=9, waiting=1), Counter(environment=2, waiting=8))
    assert slow_learner.verdict("X", False) == "The learner holds the run back (learning): X."
    slow_actors = TimeUse(Counter(learning=2, waiting=8), Counter(inference=9, environment=1))
    assert "actors hold the run back (inference): raise env_num" in slow_actors.verdict("X", False)

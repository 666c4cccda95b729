"""Ape-X's replay in checkpoints, and its policy as ONNX."""

import numpy as np
import pytest
import torch

from kraal.errors import RunError
from kraal.pathfinding import export, replay
from kraal.pathfinding.curriculum import Level
from kraal.pathfinding.policy import QPolicy
from kraal.pathfinding.recipe import RECIPE
from kraal.store.history import read_history
from kraal.store.storage import load_state, save_state
from kraal.training import train
from tests.apex.support import SMALL_DHC, System, make_settings
from tests.apex.test_runs import TINY, flags, more_updates, newest, scripted
from tests.inline import inline_engine


@pytest.mark.parametrize("changes", [{}, SMALL_DHC | {"priority_alpha": 0}], ids=["dense", "conv"])
def test_a_stored_replay_gives_the_same_batches(changes, tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "PAGE_BYTES", 8000)
    system = System(**changes | {"replay_episodes": 12, "max_episode_steps": 12})
    roomy = system.settings.model_copy(update={"max_episode_steps": 99})  # so slots keep order
    first, second = replay.Replay(roomy, [0]), replay.Replay(roomy, [0])
    episodes = system.episodes([Level(3, 8), Level(1, 6)], 20)
    first.add(episodes)
    ids = first.sample().ids
    first.update(ids, ids + 0.5)

    pages, place = [], [0, None]
    while (reply := first.page(*place))[0] is not None:
        pages, place = [*pages, reply[0]], reply[1:]
    assert len(pages) > 1
    save_state(tmp_path / "replay", pages)
    for page in load_state(tmp_path / "replay"):
        second.add_page(page, episodes[0].frames.dtype)

    assert second.get_metrics() == first.get_metrics()
    first._rng, second._rng = np.random.default_rng(1), np.random.default_rng(1)
    before, after = first.sample(), second.sample()
    np.testing.assert_equal(after[:6], before[:6])
    np.testing.assert_allclose(after.weights, before.weights, rtol=1e-6)


@pytest.mark.slow
def test_a_resume_goes_on_with_the_replay_and_a_lost_one_costs_no_checkpoint(tmp_path):
    def fill(apex, run):
        while apex._replay.stored < 3000:
            yield

    def learn_and_lose_it(apex, run):
        steps = run.metrics.steps
        yield from more_updates(apex, 1)
        assert run.metrics.steps - steps < 1000  # a refill would take 2,000
        assert apex._replay.actor.instance.get_metrics()["replay_transitions"] >= 3000
        apex._replay.actor.kill()

    settings = TINY | {"learning_starts": 2000}
    with inline_engine():
        train(scripted(fill), flags(**settings, run_dir=tmp_path))
        updates = newest(tmp_path)["learning"]["updates"]
        train(scripted(learn_and_lose_it), flags(resume=tmp_path))
        assert newest(tmp_path)["learning"]["updates"] == updates + 1
        assert newest(tmp_path)["replay"]["priorities"] == {}
        train(RECIPE, flags(resume=tmp_path, total_steps=newest_steps(tmp_path) + 1))


def newest_steps(folder):
    return read_history(folder)[-1]["sample_steps"]


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{}, SMALL_DHC], ids=["dense", "conv"])
def test_one_graph_plays_like_the_policy_for_any_team(changes, tmp_path):
    torch.manual_seed(0)
    policy = QPolicy(make_settings(**changes))
    assert policy.export(tmp_path / "team.onnx") < 1e-5
    graph = (tmp_path / "team.onnx").read_bytes()
    assert max(export.differences(graph, policy, steps=40)) < 1e-5  # past every mark of progress
    next(policy.network.parameters()).mul_(2)
    with pytest.raises(RunError, match="differs from the policy's"):
        max(export.differences(graph, policy))


@pytest.mark.slow
def test_the_replay_is_on_disk_once_and_gives_way_to_checkpoints(tmp_path, monkeypatch, capsys):
    def files():
        return {path.name: path.stat().st_ino for path in tmp_path.glob("checkpoints/replay/*")}

    def save_as_it_turns_over(apex, run):
        seen = []
        for _ in range(8):
            stored = apex._replay.stored
            while apex._replay.stored == stored:
                yield
            apex.get_state()
            seen.append(files())
        assert not seen[0].keys() & seen[-1].keys()  # evicted episodes are deleted
        assert seen[-2].items() & seen[-1].items()  # and the others are not written again

    def check_priorities(apex, run):
        while apex._replay._restoring:
            yield
        restored = apex._replay.actor.instance.priorities()[1]
        saved = np.concatenate(list(newest(tmp_path)["replay"]["priorities"].values()))
        assert np.isin(saved.astype("f").round(4), restored.astype("f").round(4)).mean() > 0.3

    monkeypatch.setattr(replay, "PAGE_BYTES", 20_000)
    with inline_engine():
        train(scripted(save_as_it_turns_over), flags(**TINY, replay_episodes=80, run_dir=tmp_path))
        train(scripted(check_priorities), flags(resume=tmp_path))
        monkeypatch.setattr("kraal.store.replay_files.SPARE_BYTES", 10**18)
        steps = train(
            scripted(lambda apex, run: more_updates(apex, 1)), flags(resume=tmp_path)
        ).steps
    assert "No space left" in "".join(capsys.readouterr())
    assert not files()
    assert (tmp_path / "checkpoints" / f"step-{steps:012}.safetensors").exists()

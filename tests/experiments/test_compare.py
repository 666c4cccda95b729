import csv
import itertools
import json
import math
import random
import statistics
import tarfile
import tracemalloc
from collections import Counter
from pathlib import Path

import pytest

import kraal
from kraal.store.folder import CONFIG, METRICS
from tests.cli.support import fail, succeed
from tests.experiments.support import write_run, write_seeds

RELEASE = Path(__file__).parents[1] / "fixtures" / "run-format-1"


def trimmed_mean(scores):
    cut = int(0.25 * len(scores))
    return statistics.fmean(sorted(scores)[cut : len(scores) - cut])


def exact_bootstrap(scores):
    """Every resample's interquartile mean, and its chance. Nothing is drawn at random."""
    n, chances = len(scores), Counter()
    for sample in itertools.combinations_with_replacement(scores, n):
        orders = math.factorial(n) / math.prod(map(math.factorial, Counter(sample).values()))
        chances[trimmed_mean(sample)] += orders / n**n
    return chances


@pytest.mark.parametrize("seeds", [2, 3, 5, 8, 9])
def test_the_interval_agrees_with_an_exact_bootstrap(tmp_path, seeds):
    draw = random.Random(seeds)
    scores = [draw.lognormvariate(0, 1.5) for _ in range(seeds)]
    (row,) = kraal.compare(write_seeds(tmp_path, scores))
    assert row["iqm"] == pytest.approx(trimmed_mean(scores))
    chances = exact_bootstrap(scores)
    for end, share in ((row["low"], 0.025), (row["high"], 0.975)):
        below = sum(chance for mean, chance in chances.items() if mean < end - 1e-9)
        up_to = sum(chance for mean, chance in chances.items() if mean <= end + 1e-9)
        assert below - 0.004 <= share <= up_to + 0.004


def test_groups_are_named_by_what_differs_and_ranked(tmp_path):
    write_seeds(tmp_path / "slow", [1, 2, 3, 4, 100], lr=0.1)
    write_seeds(tmp_path / "fast", [50, 51, 52, 53, 54], lr=0.5)
    write_run(tmp_path / "more", 55, lr=0.5, seed=9, checkpoint_interval_s=1)
    fast, slow = kraal.compare(tmp_path)
    assert (fast["label"], fast["lr"], fast["seeds"]) == ("lr=0.5", 0.5, [0, 1, 2, 3, 4, 9])
    assert (fast["iqm"], slow["iqm"]) == (52.5, 3)
    assert [row["lr"] for row in kraal.compare(tmp_path, metric="loss")] == [0.1, 0.5]
    assert kraal.compare(tmp_path, metric="loss", minimise=True)[0]["lr"] == 0.5


@pytest.mark.parametrize(
    ("others", "verdict"),
    [([2, 3, 4, 5, 6], "may be chance"), ([11, 12, 13, 14, 15], "not overlap"), ([9], "too few")],
)
def test_it_says_whether_the_seeds_can_tell(tmp_path, others, verdict):
    write_seeds(tmp_path / "a", [1, 2, 3, 4, 5])
    write_seeds(tmp_path / "b", others, lr=2)
    (note,) = kraal.compare(tmp_path).notes
    assert verdict in note
    assert note in succeed("compare", tmp_path).stdout


def test_a_run_that_misses_the_target_counts_as_the_slowest(tmp_path):
    write_seeds(tmp_path, [{10: 5, 90: 1}, {10: 0, 40: 6, 90: 9}, {90: 2}])
    (row,) = kraal.compare(tmp_path, target=5)
    assert (row["reached"], row["steps_to_target"], row["seconds_to_target"]) == (2, 40, 4)
    (row,) = kraal.compare(tmp_path, target=9)
    assert (row["reached"], row["steps_to_target"]) == (1, None)


def test_runs_that_stop_at_their_target_are_ranked_by_steps(tmp_path):
    write_seeds(tmp_path / "late", [{900: 499}, {800: 490}], target_reward=475)
    write_seeds(tmp_path / "soon", [{100: 476}, {200: 477}], target_reward=475, lr=2)
    assert [row["steps_to_target"] for row in kraal.compare(tmp_path)] == [150, 850]


def test_missing_and_half_written_runs_are_named_and_skipped(tmp_path):
    good, killed, empty, torn = write_seeds(tmp_path, [{10: 1, 20: 2}] * 4, total_steps=20)
    (killed / METRICS).write_bytes((killed / METRICS).read_bytes()[:-9])
    (empty / METRICS).unlink()
    (torn / CONFIG).write_bytes((torn / CONFIG).read_bytes()[:40])
    bad = [killed, empty, torn, tmp_path / "absent"]
    comparison = kraal.compare(good, *bad)
    assert (comparison[0]["folders"], set(comparison.skipped)) == ([str(good)], set(bad))
    shown = succeed("compare", good, *bad).stdout
    assert all(f"Skipped {folder}: " in shown for folder in bad)
    assert kraal.compare(tmp_path, unfinished=True)[0]["scores"] == [2, 1]
    assert "absent: It does not exist" in fail("compare", tmp_path / "absent")


def test_a_run_that_was_stopped_is_skipped_and_one_that_a_callback_ended_counts(tmp_path):
    def write(name, steps, finished, **config):
        ended = {"ended": {"reason": name, "finished": finished}}
        return write_run(tmp_path / name, {steps: 1}, described=ended, total_steps=90, **config)

    ended_early = write("callback", 10, finished=True, seed=0)
    stopped = [write("SIGTERM", 10, False, seed=1), write("owes games", 90, False, seed=2)]
    killed = write_run(tmp_path / "killed", {90: 1}, total_steps=90, eval_interval_steps=5)
    comparison = kraal.compare(tmp_path)
    assert [row["folders"] for row in comparison] == [[str(ended_early)]]
    assert set(comparison.skipped) == {*stopped, killed}
    assert "stopped at step 10 of 90: SIGTERM" in comparison.skipped[stopped[0]]


def test_runs_of_different_code_under_one_name_are_told_apart(tmp_path):
    for seed, (digest, score) in enumerate([("aaaaaaaa", 1), ("bbbbbbbb", 9), ("aaaaaaaa", 3)]):
        fingerprint = {"fingerprint": {"env": digest, "encoder": "same"}}
        write_run(tmp_path / str(seed), score, described=fingerprint, seed=seed)
    found = [(row["label"], row["iqm"]) for row in kraal.compare(tmp_path)]
    assert found == [("env_fingerprint=bbbbbb", 9), ("env_fingerprint=aaaaaa", 2)]
    old = write_run(tmp_path / "old", 5, seed=7)  # with no fingerprint, as in earlier formats
    assert [row["seeds"] for row in kraal.compare(tmp_path / "0", old)] == [[0, 7]]


def test_a_setting_that_had_no_effect_is_not_shown(tmp_path):
    write_run(tmp_path / "a", 1, optimizer="adam", soap_beta2=0.5, env_dim=42, seed=0)
    write_run(tmp_path / "b", 1, optimizer="adam", soap_beta2=0.6, env_dim=84, seed=1)
    write_run(tmp_path / "c", 3, optimizer="soap", soap_beta2=0.7, env_dim=42, seed=0)
    write_run(tmp_path / "d", 2, optimizer="soap", soap_beta2=0.8, env_dim=42, seed=0)
    assert [(row["label"], row["runs"]) for row in kraal.compare(tmp_path)] == [
        ("optimizer=soap, soap_beta2=0.7", 1),
        ("optimizer=soap, soap_beta2=0.8", 1),
        ("optimizer=adam", 2),
    ]


def test_secrets_set_groups_apart_without_being_shown(tmp_path):
    for i in range(2):
        write_run(tmp_path / str(i), i, env_kwargs={"secret": f"hunter{i}"})
    comparison = kraal.compare(tmp_path)
    assert len({row["label"] for row in comparison}) == 2
    assert "hunter" not in f"{comparison}{comparison.rows}"


def test_memory_follows_the_keys_that_are_compared(tmp_path):
    run = write_run(tmp_path / "run", 1)
    row = {"mean_episode_rewards": 1.5} | {f"figure_{i}": i / 7 for i in range(30)}
    lines = (json.dumps(row | {"sample_steps": steps}) + "\n" for steps in range(5000))
    (run / METRICS).write_text("".join(lines))
    kraal.compare(run)  # for its imports
    tracemalloc.start()
    try:
        assert kraal.compare(run, target=1)[0]["steps"] == 4999
        assert tracemalloc.get_traced_memory()[1] < 100 * 5000
    finally:
        tracemalloc.stop()


def test_text_stays_text_in_a_spreadsheet_and_a_terminal(tmp_path):
    texts = ["=1+1", "@A1", "-x", 'é,"\n\x1b[2J[red]']
    for i, text in enumerate(texts):
        write_run(tmp_path / str(i), -i - 0.5, preset=text, lr=-i)
    shown = succeed("compare", tmp_path, "--csv", tmp_path / "a.csv").stdout
    assert r'é,"\n\x1b[2J[red]' in shown
    with (tmp_path / "a.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["preset"] for row in rows] == ["'=1+1", "'@A1", "'-x", texts[3]]
    assert (rows[1]["iqm"], rows[1]["lr"]) == ("-1.5", "-1")


def test_every_run_of_the_release_is_compared(tmp_path):
    archives = sorted(RELEASE.glob("*.tar.xz"))
    for archive in archives:
        with tarfile.open(archive) as tar:
            tar.extractall(tmp_path / archive.name.partition(".")[0], filter="data")
    comparison = kraal.compare(tmp_path, metric="steps_per_second")
    assert not comparison.skipped
    assert sum(row["runs"] for row in comparison) == len(archives)
    assert len({row["label"] for row in comparison}) == len(comparison)


def test_runs_in_which_no_episode_has_ended_are_not_ranked(tmp_path):
    write_seeds(tmp_path, [None, None])
    comparison = kraal.compare(tmp_path)
    assert (comparison.rows, len(comparison.skipped)) == ([], 2)
    assert "no episode has ended" in str(comparison)

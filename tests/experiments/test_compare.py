import csv
import itertools
import math
import random
import statistics
import tarfile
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

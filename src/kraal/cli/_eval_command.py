"""`kraal eval`, which plays games or path finding as the run's recipe asks."""

import json
import statistics
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

import kraal
from kraal import recipes
from kraal.cli import _options
from kraal.cli._options import UserPath, number
from kraal.experiments.text import printable

if TYPE_CHECKING:
    from kraal.envs.pathfinding import Contest

GAME_FLAGS = (
    "sample",
    "epsilon",
    "app",
    "encoder",
    "core",
    "env_name",
    "env_kwargs",
    "wrappers",
    "save_episodes",
    "opponent",
)
PATH_FLAGS = ("size", "agents", "density", "map_file", "scen_file", "contest", "baseline")


class Result(NamedTuple):
    report: dict[str, object]
    text: str
    recorded: str  # what a video of the first episode shows


@click.command("eval")
@_options.run_dir
@number("--episodes", low=1, help="Whole games to play.  [default: 10; apex: 200, or 1 with --map]")
@number("--seed", low=0, default=0, help="Seeds the games and any sampled actions.")
@click.option("--sample", is_flag=True, help="Draw actions as in training, not greedily.")
@click.option(
    "--epsilon",
    type=click.FloatRange(0, 1),
    metavar="P",
    help="The chance of a random discrete action.  [default: 0; Atari: 0.001]",
)
@_options.best
@number(
    "--max-steps",
    "--max_steps",
    low=1,
    help="Cut longer games short.  [default: 30000, or a longer time limit; apex: 256]",
)
@click.option(
    "--video", type=UserPath(), metavar="FILE", help="Record the first game: .gif or .mp4."
)
@number("--fps", low=1, high=50, help="Steps a second in the video.  [default: 30; apex: 8]")
@click.option("--save-episodes", "--save_episodes", metavar="ID", help="Write a Minari dataset.")
@_options.code(
    "--opponent", metavar="WHO", help="In a game: random, a run folder or module:function."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@_options.app
@_options.encoder
@_options.core
@_options.code("--env-name", "--env_name", metavar="ID", help="Play this environment instead.")
@_options.env_kwargs
@_options.wrappers
@click.option(
    "--size",
    type=_options.Size(),
    default="40",
    metavar="N|HxW",
    help="apex: the random maps' size.",
)
@number("--agents", low=1, default=8, help="apex: the size of the team.")
@click.option(
    "--density",
    type=click.FloatRange(0, 1, max_open=True),
    default=0.3,
    metavar="P",
    help="apex: the random maps' share of obstacles.",
)
@click.option("--map", "map_file", type=UserPath(), metavar="FILE", help="apex: a Moving AI map.")
@click.option(
    "--scen", "scen_file", type=UserPath(), metavar="FILE", help="apex: its starts and goals."
)
@click.option(
    "--contest",
    type=click.Choice(["random", "lowest_index"]),
    default="random",
    help="apex: who wins a cell that several agents move into.",
)
@click.option("--baseline", is_flag=True, help="apex: also score agents that follow the heuristic.")
def evaluate(as_json: bool, **flags: Any) -> None:
    """Play whole games with a run's policy, and report the true scores.

    For an apex run, report the success rate and mean steps on unseen maps.
    """
    from kraal._stored import describe_run

    # What an environment prints must not end up in the report.
    with _options.one_line_errors(), redirect_stdout(sys.stderr):
        recipe = describe_run(flags["run_dir"]).recipe
        paths = recipe == recipes.PATH_FINDING
        unfit = GAME_FLAGS if paths else PATH_FLAGS
        _refuse(unfit, f"a run of {recipe}, which does{'' if paths else ' no'} path finding")
        given = {k: v for k, v in flags.items() if k not in unfit and v is not None}
        result = _find_paths(**given) if paths else _play_games(**given)
    if as_json:
        click.echo(json.dumps(result.report))
    else:
        _options.echo(result.text)
    if flags["video"] is not None:
        click.echo(f"Wrote {printable(flags['video'])}, {result.recorded}.", err=as_json)


def _play_games(
    *,
    run_dir: Path,
    seed: int,
    sample: bool,
    best: bool,
    episodes: int = 10,
    max_steps: int | None = None,
    video: Path | None = None,
    fps: int = 30,
    app: Path | None = None,
    encoder: str | None = None,
    core: str | None = None,
    epsilon: float | None = None,
    env_name: str | None = None,
    env_kwargs: dict[str, object] | None = None,
    wrappers: str | None = None,
    save_episodes: str | None = None,
    opponent: str | None = None,
) -> Result:
    from kraal.policies import video as _video

    with _video.recording(video, fps) as recording:
        if recording is not None:
            _video.render_without_display()

        import torch

        from kraal.api import play_any
        from kraal.policies.evaluation import Games, usual_epsilon

        torch.set_num_threads(1)  # one observation at a time gives more threads nothing to do
        policy = kraal.load_policy(run_dir, app, best, encoder=encoder, core=core)
        if app is not None:
            sys.path.insert(0, str(app.resolve()))
        named = {"env": env_name, "env_kwargs": env_kwargs, "wrappers": _options.names(wrappers)}
        options = policy._env({key: value for key, value in named.items() if value is not None})
        epsilon = usual_epsilon(policy) if epsilon is None else epsilon
        games = Games(episodes, seed, sample, max_steps, epsilon)
        scores = play_any(policy, options, games, recording, save_episodes, opponent)

    report = {"env_name": options.env_name, "seed": seed, "sample": sample, "best": best}
    report |= {"epsilon": epsilon} | scores.as_dict()
    return Result(report, _as_text(report), f"a game that scored {scores.scores[0]:g}")


def _as_text(report: dict[str, Any]) -> str:
    count = report["episodes"]
    spread = "" if report["std"] is None else f" (standard deviation {report['std']:.2f})"
    random = f" with epsilon {report['epsilon']:g}" if report["epsilon"] else ""
    episodes = "1 episode" if count == 1 else f"{count} episodes"
    lines = [
        f"{report['env_name']}: {episodes}, "
        f"{'sampled' if report['sample'] else 'greedy'} actions{random}, "
        f"the {'best' if report['best'] else 'newest'} policy",
        f"Mean score: {report['mean']:.2f}{spread}",
        ", ".join(f"{key} {report[key]:.2f}" for key in ("min", "median", "max")).capitalize(),
        f"Mean length: {statistics.fmean(report['steps']):,.0f} steps",
    ]
    lines += [f"{key}: {report[key]:.3g}" for key in report if key.startswith("mean_info_")]
    if interval := report.get("interval"):
        lines.append(f"95% interval of the mean: {interval[0]:.2f} to {interval[1]:.2f}")
    if len(report.get("by_policy", ())) > 1:
        lines += [f"Mean score of {name}: {each:.2f}" for name, each in report["by_policy"].items()]
    if "wins" in report:
        low, high = report["win_interval"]
        counts = {"In all": [report[key] for key in ("wins", "draws", "losses")]}
        counts |= {f"As {seat}": each for seat, each in report["by_seat"].items()}
        lines += [f"{who}: {w} won, {d} drawn, {lost} lost" for who, (w, d, lost) in counts.items()]
        lines.append(f"95% interval of the share of wins: {low:.1%} to {high:.1%}")
    if report["cut_short"]:
        lines.append(
            f"{report['cut_short']} of {count} had not ended after {max(report['steps']):,} steps, "
            "and count with the score so far. --max-steps sets that limit."
        )
    return "\n".join(lines)


def _find_paths(
    *,
    run_dir: Path,
    seed: int,
    best: bool,
    size: tuple[int, int],
    agents: int,
    density: float,
    contest: "Contest",
    baseline: bool,
    map_file: Path | None = None,
    scen_file: Path | None = None,
    episodes: int | None = None,
    max_steps: int = 256,
    video: Path | None = None,
    fps: int = 8,
) -> Result:
    from kraal.envs.pathfinding import HeuristicPolicy
    from kraal.pathfinding import evaluation
    from kraal.policies import video as _video

    source: evaluation.RandomMaps | evaluation.Files = evaluation.RandomMaps(*size, density)
    if map_file or scen_file:
        if not (map_file and scen_file and _typed(["agents"])):
            raise click.UsageError("Give --map FILE, --scen FILE and --agents N together.")
        _refuse(["size", "density"], "a map from a file")
        source, episodes = evaluation.Files(map_file, scen_file), episodes or 1
    trial = evaluation.Trial(source, agents, episodes or 200, seed, max_steps, contest)

    with _video.recording(video, fps) as recording:
        try:
            first = next(iter(trial.instances()))  # bad input fails before PyTorch loads

            policy = kraal.load_policy(run_dir, best=best)
            score = trial.play(policy, trial.instances(), record=recording is not None)
            report = trial.facts() | {"best": best} | evaluation.summarise(score)
            scores = {"Best policy" if best else "Newest policy": score}
            if baseline:
                followers = trial.play(HeuristicPolicy(seed), trial.instances())
                report["baseline"] = evaluation.summarise(followers)
                scores["Heuristic baseline"] = followers
        except ValueError as error:
            raise click.ClickException(printable(error)) from error
        if recording is not None:
            evaluation.animate(recording, first, score.paths[0], fps)

    outcome = "solved in" if score.solved[0] else "unsolved after"
    return Result(report, evaluation.as_text(trial, scores), f"{outcome} {score.steps[0]} steps")


def _typed(names: Sequence[str]) -> list[str]:
    """Those of the named flags that are on the command line, as they are spelt there."""
    context = click.get_current_context()
    return [
        flag.opts[0]
        for flag in context.command.params
        if flag.name in names
        and context.get_parameter_source(flag.name) is click.core.ParameterSource.COMMANDLINE
    ]


def _refuse(names: Sequence[str], setting: str) -> None:
    if typed := _typed(names):
        them = "them" if len(typed) > 1 else "it"
        raise click.UsageError(
            f"{', '.join(typed)} cannot be used with {setting}. Leave {them} out."
        )
